"""The report's map of the camera's path, as SVG path data in a square of 100 units."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from critcam_ros.export.report.page import ProblemRow, select_evenly
from critcam_ros.io.gps import GpsFix

MAX_VERTEX_COUNT = 1500
MAX_LABEL_COUNT = 20
MIN_EXTENT_M = 5.0  # so that the GPS noise of a hover does not fill the map
MIN_EXTENT_DEPTHS = 0.05
METRES_PER_DEGREE = 111_200.0
_DRAWN_FRACTION = 0.82


class MapView(NamedTuple):
    caption: str
    path_data: str
    start: tuple[float, float]
    problem_path_data: str
    labels: list[tuple[int, float, float]]  # a row number of the table of problems, from 1, with its x and y
    scale_length: float  # of the scale bar, in SVG units
    scale_text: str


def make_gps_map(fixes: Mapping[int, GpsFix], problems: Sequence[ProblemRow]) -> MapView:
    """Return the map of at least one fix, by frame number, with north up."""
    frames = sorted(fixes)
    origin = fixes[frames[0]]
    offsets_deg = np.array([(fixes[frame].longitude, fixes[frame].latitude) for frame in frames])
    offsets_deg = (offsets_deg - (origin.longitude, origin.latitude) + 180) % 360 - 180
    positions_m = offsets_deg * METRES_PER_DEGREE * (math.cos(math.radians(origin.latitude)), 1)
    caption = f"GPS, north up, from {origin.latitude:.5f}°, {origin.longitude:.5f}°"
    return make_map(frames, positions_m, problems, caption, is_metric=True)


def make_map(
    frames: Sequence[int], positions: np.ndarray, problems: Sequence[ProblemRow], caption: str, is_metric: bool
) -> MapView:
    """Return the map of ascending `frames` at (n, 2) `positions` seen from above, in metres or median scene depths."""
    extent = max(float(np.ptp(positions, axis=0).max()), MIN_EXTENT_M if is_metric else MIN_EXTENT_DEPTHS)
    units_per_length = 100 * _DRAWN_FRACTION / extent
    centre = (positions.max(axis=0) + positions.min(axis=0)) / 2
    points = (50 + (positions - centre) * (units_per_length, -units_per_length)).round(1)
    problem_paths = []
    labels = []
    for number, row in enumerate(problems, 1):
        if not row.is_harmless and row.last >= frames[0] and row.first <= frames[-1]:
            start = max(np.searchsorted(frames, row.first, "right") - 1, 0)
            range_points = points[start : np.searchsorted(frames, row.last) + 1]
            problem_paths.append(_format_polyline(range_points, MAX_VERTEX_COUNT // len(problems) + 2))
            x, y = range_points[len(range_points) // 2].tolist()
            labels.append((number, x, y))
    scale = _round_down(extent / 3)
    return MapView(
        caption=caption,
        path_data=_format_polyline(points, MAX_VERTEX_COUNT),
        start=tuple(points[0].tolist()),
        problem_path_data="".join(problem_paths),
        labels=labels[:MAX_LABEL_COUNT],
        scale_length=round(scale * units_per_length, 1),
        scale_text=f"{scale:g} m" if is_metric else f"{scale:g} x scene depth",
    )


def project_onto_plane(centres: np.ndarray) -> np.ndarray:
    """Return the (n, 2) coordinates of (n, 3) camera centres in their best-fitting plane.

    The frame is that of `Pose`: x along the first camera's optical axis, and z up in its image.
    """
    centres = centres - centres.mean(axis=0)
    major_axis, _, normal = np.linalg.svd(centres.T @ centres)[2]
    # View from above, or from behind a camera that points down, so that the path is not mirrored.
    normal *= 1 if normal @ np.array([-0.7, 0, 1]) >= 0 else -1
    return centres @ np.array([major_axis, np.cross(normal, major_axis)]).T


def _format_polyline(points: np.ndarray, max_vertex_count: int) -> str:
    """The closing `h0` gives a single point a visible line cap."""
    return "M" + "L".join(f"{x} {y}" for x, y in select_evenly(points.tolist(), max_vertex_count)) + "h0"


def _round_down(length: float) -> float:
    """Return the largest 1, 2 or 5 times a power of ten that does not exceed `length`."""
    power = 10 ** math.floor(math.log10(length))
    return power * max((factor for factor in (2, 5) if factor * power <= length), default=1)
