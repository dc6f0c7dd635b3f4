"""The capture time, focal length and GPS fix in a photo's EXIF tags, and the gimbal angles in its XMP."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from PIL.TiffImagePlugin import IFDRational

from critcam_ros.camera.model import Camera
from critcam_ros.io.exif import GpsTag, PhotoTag
from critcam_ros.io.files.names import SECOND_NS, parse_fraction_ns
from critcam_ros.io.gps import GpsFix
from critcam_ros.sensors.samples import OrientationSample

FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MM_BY_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}


def parse_capture_time_ns(tags: Mapping[int, Any]) -> int | None:
    """Return the capture time since the Unix epoch. A time without a UTC offset is read as UTC."""
    date_time = get_text(tags, PhotoTag.DATE_TIME_ORIGINAL).replace(":", "-", 2)
    fraction = get_text(tags, PhotoTag.SUB_SEC_TIME_ORIGINAL)
    utc_offset = get_text(tags, PhotoTag.OFFSET_TIME_ORIGINAL)
    if re.fullmatch(r"[+-]\d\d:\d\d", utc_offset):
        date_time += utc_offset
    try:
        capture_time = datetime.fromisoformat(date_time)
    except ValueError:
        return None
    seconds = int(capture_time.replace(tzinfo=capture_time.tzinfo or timezone.utc).timestamp())
    if not 0 <= seconds < 2**32:
        return None
    return seconds * SECOND_NS + (parse_fraction_ns(fraction) if fraction.isdigit() else 0)


def parse_camera(tags: Mapping[int, Any], width: int, height: int) -> Camera | None:
    """Return a pinhole camera with the EXIF focal length, or None if that is absent or implausible."""
    equivalent_mm = _convert_to_float(tags.get(PhotoTag.FOCAL_LENGTH_IN_35_MM_FILM))
    equivalent_focal_px = equivalent_mm / FULL_FRAME_DIAGONAL_MM * math.hypot(width, height)
    sensor_focal_px = _compute_sensor_focal_px(tags, max(width, height))
    # The 35 mm equivalent is rounded, but it stays valid after resizing.
    use_equivalent = equivalent_focal_px > 0 and not abs(sensor_focal_px / equivalent_focal_px - 1) < 0.1
    focal_px = equivalent_focal_px if use_equivalent else sensor_focal_px
    if not 0.2 < focal_px / max(width, height) < 50:
        return None
    return Camera(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2, source="exif")


def _compute_sensor_focal_px(tags: Mapping[int, Any], longer_side_px: int) -> float:
    """Return the focal length from its value in millimetres and the sensor's resolution; NaN if a tag is absent."""
    focal_mm = _convert_to_float(tags.get(PhotoTag.FOCAL_LENGTH))
    pixels_per_unit = _convert_to_float(tags.get(PhotoTag.FOCAL_PLANE_X_RESOLUTION))
    unit_mm = _MM_BY_RESOLUTION_UNIT.get(tags.get(PhotoTag.FOCAL_PLANE_RESOLUTION_UNIT, 2), math.nan)
    focal_px = focal_mm * pixels_per_unit / unit_mm
    # The sensor's resolution applies to the size at which the image was captured.
    captured_side_px = max(
        _convert_to_float(tags.get(tag)) for tag in (PhotoTag.PIXEL_X_DIMENSION, PhotoTag.PIXEL_Y_DIMENSION)
    )
    return focal_px * (longer_side_px / captured_side_px) if captured_side_px > 0 else focal_px


def parse_fix(tags: Mapping[int, Any]) -> GpsFix | None:
    """Return the position in the tags of the GPS directory, or None if they have none."""
    latitude = _parse_angle_deg(tags, GpsTag.LATITUDE, GpsTag.LATITUDE_REF)
    longitude = _parse_angle_deg(tags, GpsTag.LONGITUDE, GpsTag.LONGITUDE_REF)
    altitude = _convert_to_float(tags.get(GpsTag.ALTITUDE))
    is_below_sea_level = tags.get(GpsTag.ALTITUDE_REF) in (b"\x01", 1)
    return GpsFix.from_coordinates(latitude, longitude, -altitude if is_below_sea_level else altitude)


def parse_gimbal_orientation(xmp: bytes, stamp_ns: int) -> OrientationSample | None:
    """Return the orientation in the GimbalYawDegree of DJI and Autel or the CameraYawDegree of Parrot, or None."""
    texts = [find_xmp_value(xmp, rb"(?:Gimbal|Camera)%bDegree" % axis) for axis in (b"Yaw", b"Pitch", b"Roll")]
    try:
        angles_deg = [float(text) for text in texts]
    except ValueError:
        return None
    is_valid = any(angles_deg) and all(abs(angle_deg) <= 360 for angle_deg in angles_deg)  # zeros stand for no data
    return OrientationSample.from_gimbal_angles(stamp_ns, *angles_deg) if is_valid else None


def _parse_angle_deg(tags: Mapping[int, Any], angle_tag: int, hemisphere_tag: int) -> float:
    """Return the signed angle of a (degrees, minutes, seconds) tag; NaN if it is absent or malformed."""
    components = tags.get(angle_tag)
    if not isinstance(components, tuple) or len(components) != 3:
        return math.nan
    angle_deg = sum(_convert_to_float(component) / 60**index for index, component in enumerate(components))
    return -angle_deg if get_text(tags, hemisphere_tag) in ("S", "W") else angle_deg


def _convert_to_float(value: Any) -> float:
    """Return the value of an EXIF integer or rational; NaN for anything else."""
    if isinstance(value, (int, IFDRational)) and value.denominator:
        return int(value.numerator) / int(value.denominator)
    return math.nan


def get_text(tags: Mapping[int, Any], tag: int) -> str:
    """Return a text tag as ASCII without padding; empty if it is absent or of another type."""
    value = tags.get(tag)
    return value.encode("ascii", "replace").decode().strip(" \0") if isinstance(value, str) else ""


def find_xmp_value(xmp: bytes, name_pattern: bytes) -> str:
    """Return the text of a property in any namespace, as an attribute, an element or a list's first item."""
    match = re.search(rb":" + name_pattern + rb"""(?:=["']|>(?:\s*<rdf:\w+>){0,2})([^<"']*)""", xmp)
    return match[1].decode(errors="replace").strip() if match else ""
