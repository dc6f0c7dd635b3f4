"""The EXIF tags that photogrammetry software reads: focal length, capture time and position."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

from PIL.TiffImagePlugin import IFDRational

from critcam_ros.camera.model import Camera
from critcam_ros.export.exif_writer import set_missing_tags, set_tags
from critcam_ros.io.exif import Exif, GpsTag, ImageTag, PhotoTag, decode_values
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.metadata import ImageMetadata

_NOMINAL_SENSOR_SIDE_MM = 36
_RESOLUTION_UNIT_CM = 3
_CALENDAR_STAMPS_NS = range(10**18, 10**19)  # from 2001; smaller stamps count from a boot or the start of a video
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# The IFD0 tags that describe how a TIFF file stores its pixels, and those that hold other metadata blocks.
_STORAGE_TAGS = {
    *range(254, 267),  # NewSubfileType to FillOrder
    273,  # StripOffsets
    *range(277, 282),  # SamplesPerPixel to MaxSampleValue
    284,  # PlanarConfiguration
    317,  # Predictor
    *range(320, 348),  # ColorMap, tiles, SubIFDs and sample formats, to JPEGTables
    *range(512, 531),  # the JPEG fields, to YCbCrSubSampling
    34377,  # Photoshop's image resources
    ImageTag.XMP,
    ImageTag.ICC_PROFILE,
}
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation\s*(?:=\s*["']|>)\s*)[2-8]""")
# DJI's calibration in pixels: single values, and the fx, fy, cx and cy that follow the date in DewarpData.
_XMP_INTRINSICS = re.compile(
    rb"""(:Calibrated(?:FocalLength|OpticalCenter[XY])\s*(?:=\s*["']|>)|:DewarpData\s*(?:=\s*["']|>)[^;<"']*;)"""
    rb"((?:\s*[-+]?\d+(?:\.\d*)?,?){1,4})"
)


@dataclass(frozen=True)
class KeyframeTags:
    """What is known of a keyframe, besides the metadata of its source. `camera` is at the size of the image."""

    camera: Camera | None = None
    fix: GpsFix | None = None
    capture_time: datetime | None = None


def convert_stamp_to_time(stamp_ns: int) -> datetime | None:
    """Return the UTC time of a stamp, or None if the stamp does not count from the Unix epoch."""
    if int(stamp_ns) not in _CALENDAR_STAMPS_NS:
        return None
    return _UNIX_EPOCH + timedelta(microseconds=int(stamp_ns) // 1000)


def make_upright_exif(metadata: ImageMetadata, size: tuple[int, int]) -> Exif:
    """Return the source's valid tags for its re-encoded, upright pixels of (width, height) `size`."""
    exif = Exif(metadata.exif)
    exif.thumbnail = b""
    exif.thumbnail_tags.reset()
    for tag in _STORAGE_TAGS & set(exif.image_tags):
        del exif.image_tags[tag]
    if ImageTag.ORIENTATION in exif.image_tags:
        set_tags(exif.image_tags, {ImageTag.ORIENTATION: 1})
    values = decode_values(exif.photo_tags)
    if metadata.is_transposed:
        _swap_tags(exif, PhotoTag.FOCAL_PLANE_X_RESOLUTION, PhotoTag.FOCAL_PLANE_Y_RESOLUTION)
    # These are the size at capture, to which the focal plane resolution applies, so they are not overwritten.
    captured_width = _get_positive_value(values, PhotoTag.PIXEL_X_DIMENSION)
    captured_height = _get_positive_value(values, PhotoTag.PIXEL_Y_DIMENSION)
    if (captured_width - captured_height) * (size[0] - size[1]) < 0:
        _swap_tags(exif, PhotoTag.PIXEL_X_DIMENSION, PhotoTag.PIXEL_Y_DIMENSION)
    _add_identification_tags(exif)
    return exif


def make_upright_xmp(xmp: bytes) -> bytes:
    """Return the packet with its copy of the EXIF orientation set to 1."""
    return _XMP_ORIENTATION.sub(rb"\g<1>1", xmp)


def scale_focal_plane_tags(exif: Exif, source_size: tuple[int, int], size: tuple[int, int]) -> None:
    """Make the pixel dimensions and the focal plane resolution describe the image after resizing it to `size`."""
    values = decode_values(exif.photo_tags)
    dimension_tags = (PhotoTag.PIXEL_X_DIMENSION, PhotoTag.PIXEL_Y_DIMENSION)
    captured_side_px = max(_get_positive_value(values, tag) for tag in dimension_tags) or max(source_size)
    for tag in (PhotoTag.FOCAL_PLANE_X_RESOLUTION, PhotoTag.FOCAL_PLANE_Y_RESOLUTION):
        if resolution := _get_positive_value(values, tag):
            scaled_resolution = resolution * max(size) / captured_side_px
            set_tags(exif.photo_tags, {tag: IFDRational(round(scaled_resolution * 1000), 1000)})
    set_tags(exif.photo_tags, dict(zip(dimension_tags, size, strict=True)))


def scale_xmp_intrinsics(xmp: bytes, scale: float) -> bytes:
    """Return the packet with its calibration in pixels multiplied by `scale`."""

    def scale_numbers(match: re.Match[bytes]) -> bytes:
        return match[1] + re.sub(rb"\d+(?:\.\d*)?", lambda number: b"%.6f" % (float(number[0]) * scale), match[2])

    return _XMP_INTRINSICS.sub(scale_numbers, xmp)


def add_missing_tags(exif: Exif, tags: KeyframeTags) -> bool:
    """Add those of `tags` for which `exif` has no valid value, and return whether there were any."""
    values = decode_values(exif.photo_tags)
    photo_tags = _make_focal_tags(tags.camera, values)
    if tags.capture_time and not re.match(r"[12]\d{3}", str(values.get(PhotoTag.DATE_TIME_ORIGINAL))):
        photo_tags |= _make_time_tags(tags.capture_time)
    gps_tags = _make_gps_tags(tags.fix) if tags.fix and not _has_position(exif) else {}
    if not (photo_tags or gps_tags):
        return False
    if gps_tags and tags.fix and tags.fix.is_ellipsoidal:
        # GPSAltitudeRef 0 and 1 refer to the ellipsoid from Exif 3.0, and to sea level in earlier versions.
        photo_tags[PhotoTag.EXIF_VERSION] = b"0300"
        gps_tags[GpsTag.VERSION_ID] = bytes((2, 4, 0, 0))
    _add_identification_tags(exif)
    set_tags(exif.photo_tags, photo_tags)
    set_tags(exif.gps_tags, gps_tags)
    return True


def _add_identification_tags(exif: Exif) -> None:
    """OpenDroneMap groups images by make and model, so these must not depend on which other tags are known."""
    set_missing_tags(exif.image_tags, {ImageTag.MAKE: "critcam", ImageTag.MODEL: "frame"})
    set_missing_tags(exif.photo_tags, {PhotoTag.EXIF_VERSION: b"0231"})


def _swap_tags(exif: Exif, first_tag: int, second_tag: int) -> None:
    directory = exif.photo_tags
    if first_tag in directory and second_tag in directory:
        set_tags(directory, {first_tag: directory[second_tag], second_tag: directory[first_tag]})


def _get_positive_value(values: Mapping[int, Any], tag: int) -> float:
    """Return a numeric tag; 0 if it is absent or invalid. Cameras write 0 or 0/0 for a manual lens."""
    value = values.get(tag)
    if isinstance(value, (int, IFDRational)) and value.denominator:
        return max(int(value.numerator) / int(value.denominator), 0.0)
    return max(value, 0.0) if isinstance(value, float) else 0.0


def _has_position(exif: Exif) -> bool:
    """Return whether there are coordinates. A camera without a fix writes zeros."""
    values = decode_values(exif.gps_tags)
    angles = (values.get(tag) for tag in (GpsTag.LATITUDE, GpsTag.LONGITUDE))
    return any(getattr(part, "numerator", part) for angle in angles if isinstance(angle, tuple) for part in angle)


def _make_focal_tags(camera: Camera | None, values: Mapping[int, Any]) -> dict[int, Any]:
    """Return the focal length tags that `values`, the tags of the Exif IFD, lack.

    The 35 mm equivalent is an integer, and readers would prefer it, so it is written only for portrait images. For
    those, OpenDroneMap needs it: it would otherwise take the width for the longer side. It divides the value by 36.
    """
    if camera is None or camera.source == "guess" or not camera.width:
        return {}
    if _get_positive_value(values, PhotoTag.FOCAL_LENGTH_IN_35_MM_FILM):
        return {}
    longer_side_px = max(camera.width, camera.height)
    focal_mm = camera.focal / longer_side_px * _NOMINAL_SENSOR_SIDE_MM
    tags: dict[int, Any] = {}
    if not _get_positive_value(values, PhotoTag.FOCAL_LENGTH):
        pixels_per_cm = IFDRational(int(longer_side_px) * 10, _NOMINAL_SENSOR_SIDE_MM)
        tags = {
            PhotoTag.FOCAL_LENGTH: IFDRational(round(focal_mm * 10_000), 10_000),
            PhotoTag.FOCAL_PLANE_X_RESOLUTION: pixels_per_cm,
            PhotoTag.FOCAL_PLANE_Y_RESOLUTION: pixels_per_cm,
            PhotoTag.FOCAL_PLANE_RESOLUTION_UNIT: _RESOLUTION_UNIT_CM,
            PhotoTag.PIXEL_X_DIMENSION: int(camera.width),
            PhotoTag.PIXEL_Y_DIMENSION: int(camera.height),
        }
    if camera.height > camera.width:
        tags[PhotoTag.FOCAL_LENGTH_IN_35_MM_FILM] = round(focal_mm)
    return tags


def _make_time_tags(capture_time: datetime) -> dict[int, Any]:
    fraction = f"{capture_time.microsecond:06}"
    tags = {
        PhotoTag.DATE_TIME_ORIGINAL: capture_time.strftime("%Y:%m:%d %H:%M:%S"),
        PhotoTag.SUB_SEC_TIME_ORIGINAL: fraction,
        PhotoTag.SUB_SEC_TIME: fraction,  # the one that OpenDroneMap reads
    }
    if utc_offset := capture_time.strftime("%z"):
        tags[PhotoTag.OFFSET_TIME_ORIGINAL] = f"{utc_offset[:3]}:{utc_offset[3:5]}"
    return tags


def _make_gps_tags(fix: GpsFix) -> dict[int, Any]:
    if not (abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180):
        return {}
    tags: dict[int, Any] = {
        GpsTag.VERSION_ID: bytes((2, 3, 0, 0)),
        GpsTag.LATITUDE_REF: "S" if fix.latitude < 0 else "N",
        GpsTag.LATITUDE: _convert_to_sexagesimal(fix.latitude),
        GpsTag.LONGITUDE_REF: "W" if fix.longitude < 0 else "E",
        GpsTag.LONGITUDE: _convert_to_sexagesimal(fix.longitude),
        GpsTag.MAP_DATUM: "WGS-84",
    }
    if fix.altitude is not None and math.fabs(fix.altitude) < 1e6:
        tags[GpsTag.ALTITUDE_REF] = b"\x01" if fix.altitude < 0 else b"\x00"
        tags[GpsTag.ALTITUDE] = IFDRational(round(abs(fix.altitude) * 1000), 1000)
    return tags


def _convert_to_sexagesimal(angle_deg: float) -> tuple[IFDRational, ...]:
    """Return the degrees, minutes and seconds of the absolute angle."""
    minutes, microarcseconds = divmod(round(abs(angle_deg) * 3600e6), 60_000_000)
    return IFDRational(minutes // 60, 1), IFDRational(minutes % 60, 1), IFDRational(microarcseconds, 1_000_000)
