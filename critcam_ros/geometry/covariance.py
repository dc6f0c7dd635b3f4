"""Two-view triangulation, with first-order propagation of image, pose and focal length errors (Haralick, 1996)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from critcam_ros.geometry.covariance_kernels import propagate_errors
from critcam_ros.geometry.two_view_adjustment import AdjustmentResult
from critcam_ros.geometry.two_view_kernels import RectifiedBearings

# The estimated noise is too low: residuals measure only the error across the epipolar lines, on well-aligned patches.
NOISE_INFLATION = 1.4


class TriangulatedPoints(NamedTuple):
    """Points in polar form. The unit of length is the baseline."""

    distances: np.ndarray  # (n,) from the first camera
    # (n, 3, 3) columns in the first camera's frame: along the first ray, normal to its epipolar plane, and in it
    ray_axes: np.ndarray
    ray_covariances: np.ndarray  # (n, 3, 3) in those axes
    inverse_depth_sigmas: np.ndarray  # (n,)
    inverse_depth_z_scores: np.ndarray  # (n,)


def triangulate_two_view(
    first: np.ndarray, second: np.ndarray, adjustment: AdjustmentResult, focal_sigma: float
) -> TriangulatedPoints:
    """Return the points and their covariances. An inverse depth is at least its sigma, so every point is finite.

    Args:
        first: (n, 3) unit bearings in the first view.
        second: (n, 3) unit bearings in the second view.
        adjustment: The adjustment of these bearings.
        focal_sigma: The standard deviation of the logarithm of the focal length.
    """
    rectified = RectifiedBearings(first, second, adjustment.frames)
    noise_rad = NOISE_INFLATION * adjustment.noise_rad
    return TriangulatedPoints(
        *propagate_errors(rectified, adjustment.weights, adjustment.inverse_normal_matrix, noise_rad, focal_sigma)
    )
