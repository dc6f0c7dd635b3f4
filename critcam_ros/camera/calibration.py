"""A calibration as a file or CameraInfo states it, before it is interpreted for raw or rectified images."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from critcam_ros.errors import InputError

# The distortion model names of ROS, Kalibr, EuRoC, ORB-SLAM, VINS and RealSense, in lower case and with `_` for `-`.
FISHEYE_MODELS = ("equidistant", "equi", "fisheye", "kannala_brandt", "kannala_brandt4", "kannalabrandt8")
PINHOLE_MODELS = (
    *("", "none", "pinhole", "plumb_bob", "rational_polynomial", "radtan", "radial_tangential", "rectified"),
    # librealsense projects with the same radial polynomial for all three.
    *("brown_conrady", "modified_brown_conrady", "inverse_brown_conrady"),
)
# Models that differ from a pinhole even if their coefficients are all zero.
_WIDE_ANGLE_MODEL_PATTERN = re.compile(r"fish|equi|kannala|theta|omni|mei|spher|ucm|cylind|pano", re.IGNORECASE)
MAX_IGNORED_COEFFICIENT = 0.05  # of the thin prism terms, and of the sensor tilt in radians
MAX_SKEW_RATIO = 0.01  # skew / fx; a smaller skew is ignored


class Intrinsics(NamedTuple):
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    fisheye: bool = False


@dataclass(frozen=True)
class Calibration:
    """`camera_matrix` is K and `projection_matrix` is P, both row-major. Either may be empty or zero."""

    width: int
    height: int
    camera_matrix: Sequence[float]
    distortion: Sequence[float] = ()
    distortion_model: str = ""
    projection_matrix: Sequence[float] = ()

    def get_intrinsics(self, rectified: bool = False) -> Intrinsics | None:
        """Return the intrinsics of the raw or the rectified images; None if uncalibrated (REP 104)."""
        has_camera_matrix = len(self.camera_matrix) and self.camera_matrix[0]
        has_projection_matrix = len(self.projection_matrix) and self.projection_matrix[0]
        if has_projection_matrix and (rectified or not has_camera_matrix):
            return _parse_camera_matrix([value for index, value in enumerate(self.projection_matrix) if index % 4 < 3])
        if not has_camera_matrix:
            return None
        is_ideal_pinhole = not any(self.distortion) and not _WIDE_ANGLE_MODEL_PATTERN.search(self.distortion_model)
        fisheye = not is_ideal_pinhole and is_fisheye(self.distortion_model)
        intrinsics = _parse_camera_matrix(self.camera_matrix)
        if rectified:
            return intrinsics
        return intrinsics._replace(distortion=self._trim_distortion(fisheye), fisheye=fisheye)

    def _trim_distortion(self, fisheye: bool) -> tuple[float, ...]:
        """Return the coefficients without zero padding, and without slight thin prism and tilt terms."""
        max_count = 4 if fisheye else 8
        has_excess = any(self.distortion[max_count:])
        if not fisheye and len(self.distortion) in (12, 14):
            for value in self.distortion[max_count:]:
                if not abs(value) <= MAX_IGNORED_COEFFICIENT:
                    raise InputError(
                        f"distortion has a thin prism or tilted sensor coefficient of {value:g}; "
                        f"expected at most {MAX_IGNORED_COEFFICIENT:g} in magnitude"
                    )
            has_excess = False
        if not any(self.distortion):
            return ()
        return tuple(self.distortion if has_excess else self.distortion[:max_count])


def is_fisheye(distortion_model: str) -> bool:
    """Return whether a model name denotes a fisheye or a pinhole camera. Any other name raises InputError."""
    name = distortion_model.strip().lower().replace("-", "_").replace(" ", "_")
    if name not in FISHEYE_MODELS + PINHOLE_MODELS:
        raise InputError(
            f"the camera model {distortion_model!r} is not supported; "
            "expected plumb_bob, rational_polynomial or equidistant"
        )
    return name in FISHEYE_MODELS


def _parse_camera_matrix(matrix: Sequence[float]) -> Intrinsics:
    fx, skew, cx, subdiagonal, fy, cy, *last_row = map(float, matrix)
    # Some drivers leave the last element at 0.
    if subdiagonal or last_row not in ([0, 0, 1], [0, 0, 0]) or not abs(skew) <= MAX_SKEW_RATIO * abs(fx):
        elements = " ".join(f"{value:g}" for value in matrix)
        raise InputError(f"the camera matrix is {elements}; expected fx 0 cx 0 fy cy 0 0 1, row by row")
    return Intrinsics(fx, fy, cx, cy)
