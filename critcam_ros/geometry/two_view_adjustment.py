"""Robust two-view bundle adjustment, with the points eliminated in closed form.

Both cameras' bearings are rotated so that z points along the baseline, from the first camera to the second. A point
then has one azimuth about z, and a polar angle from z in each view. The two polar angles determine its inverse depth,
so only the difference of the azimuths is minimized: one residual per point, and five unknowns.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from critcam_ros.geometry.two_view_kernels import RectifiedBearings

CHI_SQUARE_99 = 6.635  # one degree of freedom


class AdjustmentResult(NamedTuple):
    rotation: np.ndarray  # (3, 3) R of x2 = R x1 + t
    translation: np.ndarray  # (3,) unit t
    frames: np.ndarray  # (2, 3, 3) the rotation from either camera's frame to its rectified frame
    inverse_depths: np.ndarray  # (n,) signed, from the first camera, for a baseline of 1
    inlier_mask: np.ndarray  # (n,) the correspondences that pass the self-consistency test
    weights: np.ndarray  # (n,)
    noise_rad: float  # the standard deviation of one coordinate of a bearing
    inverse_normal_matrix: np.ndarray  # (5, 5); times noise_rad**2, the covariance of the pose


def adjust_two_view(rectified: RectifiedBearings, noise_floor_rad: float) -> AdjustmentResult:
    """Update the pose of `rectified`, and return the result. The noise is at least `noise_floor_rad`."""
    weights, noise_rad, inverse_normal_matrix = rectified.adjust(noise_floor_rad)
    rotation, translation = rectified.compute_pose()
    return AdjustmentResult(
        rotation,
        translation,
        rectified.get_frames(),
        rectified.compute_inverse_depths(),
        rectified.find_inliers(CHI_SQUARE_99 * noise_rad**2),
        weights,
        noise_rad,
        inverse_normal_matrix,
    )
