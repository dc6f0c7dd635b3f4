"""Pack cameras and points for the report's 3D view, which templates/scene_view.js draws."""

from __future__ import annotations

import base64
from typing import NamedTuple

import numpy as np

from critcam_ros.export.report.page import select_evenly

MAX_POINT_COUNT = 30_000
MAX_CAMERA_COUNT = 400
FRAMED_POINT_QUANTILE = 0.85  # the initial view leaves out the farthest points
FRUSTUM_LENGTH = 0.045  # of the scene's radius
UNITS_PER_RADIUS = 4096  # of the int16 coordinates; also in scene_view.js
_POINT_COLOUR = 170
_FRUSTUM_VERTICES = np.array([[0, 0, 0], [-0.6, -0.4, 1], [0.6, -0.4, 1], [0.6, 0.4, 1], [-0.6, 0.4, 1]])


class SceneView(NamedTuple):
    """Arrays in base64. Coordinates are little-endian int16."""

    frustums: str  # (cameras, 5, 3): the centre and the four corners
    points: str  # (points, 3)
    colours: str  # (points, 3) uint8 RGB


def make_scene_view(
    centres: np.ndarray, orientations: np.ndarray, points: np.ndarray, colours: np.ndarray | None = None
) -> SceneView:
    """Return the view of a model whose z axis is up.

    Args:
        centres: (n, 3) of at least one camera.
        orientations: (n, 3, 3), optical frame to world.
        points: (p, 3).
        colours: (p, 3) uint8 RGB; None for grey.
    """
    colours = np.full(points.shape, _POINT_COLOUR, np.uint8) if colours is None else colours
    point_indices = select_evenly(np.flatnonzero(np.isfinite(points).all(axis=1)), MAX_POINT_COUNT)
    points = points[point_indices]
    framed = centres
    if len(points):
        distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
        framed = np.vstack([centres, points[distances <= np.quantile(distances, FRAMED_POINT_QUANTILE)]])
    origin = (framed.min(axis=0) + framed.max(axis=0)) / 2
    radius = float(np.linalg.norm(framed - origin, axis=1).max()) or 1.0
    camera_indices = select_evenly(range(len(centres)), MAX_CAMERA_COUNT)
    offsets = FRUSTUM_LENGTH * radius * _FRUSTUM_VERTICES @ orientations[camera_indices].transpose(0, 2, 1)
    frustums = (centres[camera_indices, None] + offsets - origin) * (UNITS_PER_RADIUS / radius)
    points = (points - origin) * (UNITS_PER_RADIUS / radius)
    is_in_range = (np.abs(points) < np.iinfo(np.int16).max).all(axis=1)
    arrays = (
        frustums.round().astype("<i2"),
        points[is_in_range].round().astype("<i2"),
        colours[point_indices][is_in_range],
    )
    return SceneView(*(base64.b64encode(array.tobytes()).decode() for array in arrays))
