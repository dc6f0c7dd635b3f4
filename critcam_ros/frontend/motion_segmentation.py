"""Segment tracks into the near scene, the far background and dynamic points, and describe their layout.

A static point lies on its epipolar line and keeps one inverse depth while the baseline grows. A rigid object before
a fixed camera can do both, so the spatial layout of the parallax is measured as well: a scene has a continuum of
depths that reaches the image border, and an object is an island in a background without parallax.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.frontend import layout_kernels, segmentation_kernels
from critcam_ros.frontend.alignment import Matches
from critcam_ros.frontend.segmentation_kernels import remove_negative_bias
from critcam_ros.geometry.two_view import TwoViewGeometry

NOT_MEASURED = -1.0


class HistoryFit(NamedTuple):
    """How well the inverse depths of the current pair explain the tracks in k earlier frames."""

    residuals_rad: np.ndarray  # (n,) the largest of each track; 0 without an earlier observation
    translations: np.ndarray  # (k, 3) from the reference, oldest first, in units of the current baseline


class MotionSegmentation(NamedTuple):
    static_mask: np.ndarray  # (n,)
    inverse_depths: np.ndarray  # (n,) baseline / depth, at least 0
    history: HistoryFit | None


def estimate_scene_baseline(inverse_depths: np.ndarray, static_mask: np.ndarray | None = None) -> float:
    """Return baseline / median depth of the near scene, from the (n,) inverse depths of the static points."""
    return segmentation_kernels.find_scene_median(remove_negative_bias(inverse_depths, static_mask), static_mask)


def gather_history(matches: Matches, corner_count: int, camera: Camera) -> np.ndarray | None:
    """Return the (k, n, 3) bearings of the matched corners in earlier frames, zero where one was not tracked."""
    history = [(earlier.corner_indices, camera.unproject(earlier.second)) for earlier in matches.history]
    return segmentation_kernels.gather_history(matches.corner_indices, corner_count, history) if history else None


def segment_motion(
    first_bearings: np.ndarray, geometry: TwoViewGeometry, history_bearings: np.ndarray | None
) -> MotionSegmentation:
    """Return which tracks are static.

    Args:
        first_bearings: (n, 3) unit vectors in the reference.
        geometry: The relative pose and the points of the reference and the current frame.
        history_bearings: (k, n, 3) in earlier frames since the reference, zero where a track was not observed.
    """
    inverse_depths = geometry.inverse_depths
    static_mask = geometry.inliers
    history = None
    if history_bearings is not None and (
        fit := segmentation_kernels.fit_history(
            first_bearings, inverse_depths, static_mask, history_bearings, geometry.noise_rad
        )
    ):
        history = HistoryFit(*fit)
        static_mask = segmentation_kernels.find_consistent_tracks(
            history.residuals_rad, inverse_depths, static_mask, geometry.noise_rad
        )
    return MotionSegmentation(static_mask, remove_negative_bias(inverse_depths, static_mask), history)


def describe_layout(segmentation: MotionSegmentation, pixels: np.ndarray, pixel_count: int) -> dict[str, float]:
    """Return the features of the static points' depths over their (n, 2) `pixels` in an image of `pixel_count`."""
    return layout_kernels.describe_layout(pixels, segmentation.inverse_depths, segmentation.static_mask, pixel_count)


def describe_hulls(segmentation: MotionSegmentation, matches: Matches, pixel_count: int) -> dict[str, float]:
    """Return the areas of the static points' convex hulls, and the fractions of other points that lie outside."""
    visible_pixels = matches.first if matches.visible_points is None else matches.visible_points
    return layout_kernels.describe_hulls(
        matches.first, segmentation.inverse_depths, segmentation.static_mask, visible_pixels, pixel_count
    )


def describe_history(
    segmentation: MotionSegmentation, geometry: TwoViewGeometry, pixel_angle_rad: float
) -> dict[str, float]:
    """Return the features of the tracks' history; NOT_MEASURED for a pair without one."""
    names = (
        *("history_residual_px", "history_near_residual_px", "history_residual_over_parallax"),
        *("history_first_baseline", "history_last_baseline", "history_straightness"),
    )
    history = segmentation.history
    if history is None:
        return dict.fromkeys(names, NOT_MEASURED)
    median_residual_rad, near_residual_rad, near_inverse_depth = segmentation_kernels.measure_history_residuals(
        history.residuals_rad, segmentation.inverse_depths, geometry.inliers
    )
    first_baseline, last_baseline, path_length = segmentation_kernels.measure_path(
        history.translations, geometry.rotation, geometry.translation
    )
    values = (
        median_residual_rad / pixel_angle_rad,
        near_residual_rad / pixel_angle_rad,
        near_residual_rad / (near_inverse_depth + 1e-6),
        first_baseline,
        last_baseline,
        1 / path_length,
    )
    return dict(zip(names, values, strict=True))
