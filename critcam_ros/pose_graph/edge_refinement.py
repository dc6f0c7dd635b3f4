"""Solve an edge again with its landmarks. From the gate's few tracks alone, a flat scene often gives the wrong pose."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from critcam_ros.classification.features import NOISE_FLOOR_PX
from critcam_ros.geometry.robust import compute_median
from critcam_ros.geometry.two_view import TwoViewGeometry, refine_two_view, solve_two_view
from critcam_ros.pose_graph.edges import RelativePose, dot_rows, normalize_rows

MIN_LANDMARK_COUNT = 15
LOSS_SCALE_PX = 0.5
# A critical edge gets a translation only with both this parallax and this baseline ratio.
MIN_PARALLAX_PX = 0.5
MIN_BASELINE_RATIO = 0.02


def refine_edge(
    edge: RelativePose, first_landmarks: np.ndarray, second_landmarks: np.ndarray, pixel_angle_rad: float
) -> RelativePose:
    """Return the edge that best fits its matches together with the (n, 3) bearings of its shared landmarks."""
    if len(first_landmarks) < MIN_LANDMARK_COUNT:
        return edge
    first = np.concatenate([first_landmarks, edge.first_bearings])
    second = np.concatenate([second_landmarks, edge.second_bearings])
    hypotheses = []
    if edge.translation is not None:
        noise_floor_rad = NOISE_FLOOR_PX * pixel_angle_rad
        hypotheses.append(refine_two_view(first, second, edge.rotation, edge.translation, noise_floor_rad))
    elif compute_median(np.linalg.norm(first @ edge.rotation.T - second, axis=1)) < MIN_PARALLAX_PX * pixel_angle_rad:
        return edge
    if solved := solve_two_view(first, second, pixel_angle_rad):
        hypotheses.append(solved)
    if not hypotheses:
        return edge
    best = min(hypotheses, key=lambda geometry: _compute_cost(geometry, first, second, pixel_angle_rad))
    if edge.translation is None and compute_median(best.inverse_depths) < MIN_BASELINE_RATIO:
        return edge
    return replace(
        edge,
        rotation=best.rotation,
        translation=best.translation,
        first_bearings=first[best.inliers].astype(np.float32),
        second_bearings=second[best.inliers].astype(np.float32),
    )


def _compute_cost(geometry: TwoViewGeometry, first: np.ndarray, second: np.ndarray, pixel_angle_rad: float) -> float:
    """Return the Cauchy cost of the distances to the epipolar half-lines of the points in front of the cameras."""
    rotated = first @ geometry.rotation.T
    directions = normalize_rows(geometry.translation - (rotated @ geometry.translation)[:, None] * rotated)
    offsets = second - rotated
    squared_errors = dot_rows(offsets, offsets) - dot_rows(offsets, rotated) ** 2
    squared_errors -= np.maximum(dot_rows(offsets, directions), 0) ** 2
    squared_errors = np.maximum(squared_errors, 0)  # the rounding error can exceed a pixel of a long lens
    return float(np.log1p(squared_errors / (LOSS_SCALE_PX * pixel_angle_rad) ** 2).sum())
