"""GPS, rotation and field of view from the GPMF track and the settings of a GoPro video."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from critcam_ros.io.gps import GpsFix, TimedFix
from critcam_ros.io.telemetry.gpmf import Group, get_number, get_scaled_rows, get_text, iterate_groups
from critcam_ros.io.telemetry.log import TelemetryLog
from critcam_ros.sensors import quaternions

MIN_GYRO_PERIOD_NS = 10_000_000  # faster samples are averaged, which preserves their integral
MAX_DILUTION_OF_PRECISION = 10.0  # a receiver that has just locked reports positions that are far off
RANGE_SIGMA_M = 2.0  # the position's standard deviation is this times the dilution of precision
_MAX_SETTINGS_BYTES = 2**20
_FIX_2D = 2
_FIX_3D = 3
# By VFOV. SuperView and HyperView stretch the image unevenly, which no camera model describes.
_IS_FISHEYE_BY_LENS = {"W": True, "L": False}
_FOV_RANGE_DEG = (10.0, 175.0)

Payload = tuple[int, int, bytes]  # the start and the duration in nanoseconds, and the GPMF data


def parse_gopro_telemetry(payloads: Iterable[Payload], settings: Group) -> TelemetryLog:
    """Return the telemetry in a track's payloads, whose samples are spread evenly over their durations.

    The rotation is the image's orientation if the camera logs it. Otherwise it is the gyro's, unless the settings
    show electronic stabilization, which decouples the image from the gyro.
    """
    log = TelemetryLog()
    gyro_blocks = [log.gyro]
    orientation_blocks = [log.orientations]
    for start_ns, duration_ns, data in sorted(payloads):
        streams = {key: group for group in iterate_groups(data) for key in group}
        fixes = next(filter(any, (parse(streams) for parse in (_parse_gps9, _parse_gps5, _parse_karma_position))), [])
        log.fixes += _spread_fixes(fixes, start_ns, duration_ns)
        gyro_blocks.append(_average_gyro(_add_times(_get_rows(streams, b"GYRO", 3), start_ns, duration_ns)))
        orientation_blocks.append(_add_times(_parse_orientations(streams), start_ns, duration_ns))
    log.orientations = np.concatenate(orientation_blocks)
    if not log.orientations.size and get_text(settings, b"EISE") != "Y":
        log.gyro = np.concatenate(gyro_blocks)
    fov_deg = get_number(settings, b"ZFOV") or 0.0
    lens = get_text(settings, b"VFOV")
    if lens in _IS_FISHEYE_BY_LENS and _FOV_RANGE_DEG[0] < fov_deg < _FOV_RANGE_DEG[1]:
        log.diagonal_fov_deg = fov_deg
        log.is_fisheye = _IS_FISHEYE_BY_LENS[lens]
    return log


def read_settings(path: Path) -> Group:
    """Return the entries in the MP4 box moov/udta/GPMF, which HERO6 and later write; empty if there is none."""
    with path.open("rb") as file:
        end = path.stat().st_size
        for name in (b"moov", b"udta", b"GPMF"):
            end = next((box_end for box_name, box_end in _iterate_boxes(file, end) if box_name == name), 0)
        data = file.read(min(end - file.tell(), _MAX_SETTINGS_BYTES)) if end else b""
    return {key: entry for group in iterate_groups(data) for key, entry in group.items()}


def _iterate_boxes(file: BinaryIO, end: int) -> Iterator[tuple[bytes, int]]:
    """Yield the name and the end offset of each box up to `end`, with `file` positioned at its content."""
    while (start := file.tell()) + 8 <= end:
        size_bytes, name = struct.unpack(">I4s", file.read(8))
        if size_bytes == 1:
            size_bytes = int.from_bytes(file.read(8), "big")
        if not file.tell() <= start + size_bytes <= end:
            return
        yield name, start + size_bytes
        file.seek(start + size_bytes)


def _get_rows(streams: dict[bytes, Group], key: bytes, column_count: int) -> np.ndarray:
    return get_scaled_rows(streams.get(key, {}), key, column_count)


def _add_times(rows: np.ndarray, start_ns: int, duration_ns: int) -> np.ndarray:
    return np.column_stack([np.linspace(start_ns, start_ns + duration_ns, len(rows), endpoint=False), rows])


def _spread_fixes(fixes: list[GpsFix | None], start_ns: int, duration_ns: int) -> list[TimedFix]:
    return [(start_ns + duration_ns * index // len(fixes), fix) for index, fix in enumerate(fixes) if fix]


def _average_gyro(rows: np.ndarray) -> np.ndarray:
    """Return the means of the (time, x, y, z) rows over about MIN_GYRO_PERIOD_NS each."""
    if len(rows) < 2:
        return rows
    block_count = int(np.clip((rows[-1, 0] - rows[0, 0]) // MIN_GYRO_PERIOD_NS + 1, 1, len(rows)))
    boundaries = np.linspace(0, len(rows), block_count + 1).round().astype(int)
    return np.add.reduceat(rows, boundaries[:-1]) / np.diff(boundaries)[:, None]


def _parse_orientations(streams: dict[bytes, Group]) -> np.ndarray:
    """Return the (frame count, 4) quaternions of the stabilized image's optical frame, as x, y, z, w.

    CORI rotates the world into the camera body, and IORI the body into the image. Both are stored as w, x, y, z.
    """
    body_rows, image_rows = (np.roll(_get_rows(streams, key, 4), -1, axis=1).tolist() for key in (b"CORI", b"IORI"))
    if len(body_rows) != len(image_rows):
        return np.empty((0, 4))
    rotations = [quaternions.normalize(product) for product in map(quaternions.multiply, image_rows, body_rows)]
    orientations = [quaternions.invert(rotation) for rotation in rotations if rotation]
    return np.reshape(orientations if len(orientations) == len(rotations) else [], (-1, 4))


def _make_fix(stream: Group, position: list[float], fix_type: float, dilution: float) -> GpsFix | None:
    """Return the fix at (latitude, longitude, altitude), or None if the receiver has no reliable lock."""
    latitude, longitude, altitude = position
    fix = GpsFix.from_coordinates(latitude, longitude, altitude if fix_type >= _FIX_3D else None)
    if not fix or fix_type < _FIX_2D or dilution > MAX_DILUTION_OF_PRECISION:
        return None
    return replace(fix, is_ellipsoidal=get_text(stream, b"GPSA") != "MSLV", sigma_m=dilution * RANGE_SIGMA_M or None)


def _parse_gps5(streams: dict[bytes, Group]) -> list[GpsFix | None]:
    """HERO5 to HERO11: latitude, longitude, altitude and two speeds."""
    stream = streams.get(b"GPS5", {})
    fix_type = get_number(stream, b"GPSF") or 0
    dilution = (get_number(stream, b"GPSP") or 0) / 100
    return [_make_fix(stream, row[:3], fix_type, dilution) for row in _get_rows(streams, b"GPS5", 5).tolist()]


def _parse_gps9(streams: dict[bytes, Group]) -> list[GpsFix | None]:
    """From HERO11: the fields of GPS5, then the day, the second, the dilution of precision and the fix type."""
    return [_make_fix(streams[b"GPS9"], row[:3], row[8], row[7]) for row in _get_rows(streams, b"GPS9", 9).tolist()]


def _parse_karma_position(streams: dict[bytes, Group]) -> list[GpsFix | None]:
    """The Karma drone's estimate, MAVLink's GLOBAL_POSITION_INT: time, latitude, longitude, altitude and five more."""
    return [GpsFix.from_coordinates(*row[1:4]) for row in _get_rows(streams, b"GLPI", 9).tolist()]
