"""Refit a relative pose to correspondences with predicted depths, which resolve the bas-relief ambiguity."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from critcam_ros.geometry import rotations
from critcam_ros.pose_graph.edges import estimate_inverse_ranges, normalize_rows

ITERATION_COUNT = 6
CAUCHY_SCALE_SIGMAS = 2.0
MAX_INVERSE_RANGE_RATIO = 3.0  # triangulated to predicted, in the Jacobian


class Correspondences(NamedTuple):
    first_bearings: np.ndarray  # (n, 3)
    second_bearings: np.ndarray  # (n, 3)
    inverse_ranges: np.ndarray  # (n,) predicted, along `first_bearings`


class Refit(NamedTuple):
    correction_deg: float  # the angle between the initial and the refitted rotation
    residual_sigmas: float  # the median residual across the epipolar lines


def refit_pose(
    rotation: np.ndarray, translation: np.ndarray, matches: Correspondences, sigma_rad: float, depth_sigma: float
) -> Refit:
    """Return the result of a robust Gauss-Newton minimization of the reprojection error in the second view.

    Args:
        rotation: (3, 3) initial R of x_second = R x_first + t.
        translation: (3,) initial t, in the unit of the ranges; it may be zero.
        sigma_rad: The noise of a bearing.
        depth_sigma: The relative error of a predicted range. It adds to the noise along the epipolar line.
    """
    first_bearings, second_bearings, inverse_ranges = matches
    initial_rotation = rotation
    for _ in range(ITERATION_COUNT):
        rotated = first_bearings @ rotation.T
        points = rotated + inverse_ranges[:, None] * translation
        lengths = np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-6)
        predicted = (points / lengths)[:, None]
        tangents = translation - second_bearings * (second_bearings @ translation)[:, None] + 1e-9
        parallaxes_rad = inverse_ranges[:, None] * np.linalg.norm(tangents, axis=1, keepdims=True) / lengths
        tangents = normalize_rows(tangents)
        across = np.cross(second_bearings, tangents) / sigma_rad
        along = tangents / np.hypot(sigma_rad, depth_sigma * parallaxes_rad)
        whitening = np.stack([across, along], axis=1)
        residuals = (whitening * predicted).sum(axis=2)

        # The epipolar line turns with t, so the residual across it follows the triangulated range.
        triangulated = estimate_inverse_ranges(rotated, second_bearings, translation)
        bounds = inverse_ranges / MAX_INVERSE_RANGE_RATIO, inverse_ranges * MAX_INVERSE_RANGE_RATIO
        factors = np.c_[triangulated.clip(*bounds) if translation.any() else inverse_ranges, inverse_ranges]
        gradients = (whitening - residuals[..., None] * predicted) / lengths[:, None]
        jacobian = np.dstack([np.cross(rotated[:, None], gradients), gradients * factors[..., None]]).reshape(-1, 6)
        weighted_transpose = jacobian.T / (1 + (residuals.ravel() / CAUCHY_SCALE_SIGMAS) ** 2)
        step = -np.linalg.solve(weighted_transpose @ jacobian + np.eye(6), weighted_transpose @ residuals.ravel())
        rotation = rotations.from_vector(step[:3]) @ rotation
        translation = translation + step[3:]
    return Refit(rotations.compute_angle_deg(rotation @ initial_rotation.T), float(np.median(np.abs(residuals[:, 0]))))
