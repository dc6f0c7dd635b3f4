"""Relative pose and triangulated points from two sets of bearings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.geometry.covariance import TriangulatedPoints, triangulate_two_view
from critcam_ros.geometry.ellipsoids import compute_pair_metrics
from critcam_ros.geometry.plane_kernels import decompose_homography
from critcam_ros.geometry.two_view_adjustment import AdjustmentResult, adjust_two_view
from critcam_ros.geometry.two_view_kernels import RectifiedBearings, make_rectifying_frames, project_to_image_planes

MIN_POINT_COUNT = 8
MAX_HOMOGRAPHY_POSE_COST_PX2 = 0.2  # above this mean squared error, five-point RANSAC runs as well
_IDENTITY = np.eye(3)
Pose = tuple[np.ndarray, np.ndarray]  # (3, 3) R and (3,) t of x2 = R x1 + t


class _Candidate(NamedTuple):
    cost: float  # rad^2
    rectified: RectifiedBearings
    adjustment: AdjustmentResult


class TwoViewGeometry:
    """An adjusted image pair. The first camera is at the origin and the baseline is 1.

    Triangulation and covariance propagation run on first use.

    Attributes:
        rotation: (3, 3) R of x2 = R x1 + t.
        translation: (3,) unit t.
        noise_rad: The estimated standard deviation of one coordinate of a bearing.
        inliers: (n,) mask of the correspondences that pass the self-consistency test.
        inverse_depths: (n,) inverse distances from the first camera; negative behind the cameras.
    """

    def __init__(self, first: np.ndarray, second: np.ndarray, adjustment: AdjustmentResult, focal_sigma: float) -> None:
        self._first = first
        self._second = second
        self._adjustment = adjustment
        self._focal_sigma = focal_sigma
        self.rotation = adjustment.rotation
        self.translation = adjustment.translation
        self.noise_rad = adjustment.noise_rad
        self.inliers = adjustment.inlier_mask
        self.inverse_depths = adjustment.inverse_depths

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The error ellipsoid metrics of the inliers; see `compute_pair_metrics`."""
        triangulated = self._triangulated
        return compute_pair_metrics(triangulated.distances, triangulated.ray_covariances, self.noise_rad, self.inliers)

    @property
    def inverse_depth_sigmas(self) -> np.ndarray:
        """The (n,) standard deviations of `inverse_depths`."""
        return self._triangulated.inverse_depth_sigmas

    @property
    def inverse_depth_z_scores(self) -> np.ndarray:
        """The (n,) `inverse_depths` divided by their standard deviations."""
        return self._triangulated.inverse_depth_z_scores

    @property
    def points(self) -> np.ndarray:
        """The (n, 3) points in the first camera's frame."""
        axes = self._triangulated.ray_axes
        return axes[:, :, 0] * self._triangulated.distances[:, None]

    @property
    def covariances(self) -> np.ndarray:
        """The (n, 3, 3) covariances of `points`."""
        axes = self._triangulated.ray_axes
        return axes @ self._triangulated.ray_covariances @ axes.transpose(0, 2, 1)

    @cached_property
    def _triangulated(self) -> TriangulatedPoints:
        return triangulate_two_view(self._first, self._second, self._adjustment, self._focal_sigma)


def solve_two_view(
    first: np.ndarray,
    second: np.ndarray,
    pixel_angle_rad: float,
    focal_sigma: float = 0.0,
    homography: np.ndarray | None = None,
    noise_floor_px: float = 0.03,
) -> TwoViewGeometry | None:
    """Return the geometry from five-point RANSAC and adjustment, or None with fewer than MIN_POINT_COUNT inliers.

    Args:
        first: (n, 3) unit bearings in the first view.
        second: (n, 3) unit bearings in the second view.
        pixel_angle_rad: The angle that one pixel subtends.
        focal_sigma: The standard deviation of the logarithm of the focal length, for the covariances.
        homography: (3, 3) between the bearings. A planar scene has two valid poses, and RANSAC returns either at
            random; the homography gives both, and cheirality selects one. If its cost is low, RANSAC is skipped.
        noise_floor_px: The lower bound on the estimated image noise.
    """
    if len(first) < MIN_POINT_COUNT:
        return None
    noise_floor_rad = noise_floor_px * pixel_angle_rad

    def adjust_best_pose(poses: Iterable[Pose]) -> list[_Candidate]:
        """Return the adjustment of the lowest-cost pose in a list, which is empty if `poses` is."""
        hypotheses = [RectifiedBearings(first, second, make_rectifying_frames(*pose)) for pose in poses]
        if not hypotheses:
            return []
        best = min(hypotheses, key=lambda hypothesis: hypothesis.compute_cost(2 * pixel_angle_rad))
        if best.is_reversed():
            best.reverse_baseline()
        adjustment = adjust_two_view(best, noise_floor_rad)
        return [_Candidate(best.compute_cost(pixel_angle_rad), best, adjustment)]

    candidates = [] if homography is None else adjust_best_pose(decompose_homography(homography, first))
    if not candidates or candidates[0].cost > MAX_HOMOGRAPHY_POSE_COST_PX2 * pixel_angle_rad**2:
        candidates += adjust_best_pose(_estimate_five_point_pose(first, second, pixel_angle_rad))
    candidates = candidates or adjust_best_pose([(_IDENTITY, _IDENTITY[0])])  # identical views give no pose
    _, rectified, adjustment = min(candidates, key=lambda candidate: candidate.cost)
    if rectified.is_reversed():
        rectified.reverse_baseline()
        adjustment = adjust_two_view(rectified, noise_floor_rad)
    geometry = TwoViewGeometry(first, second, adjustment, focal_sigma)
    return geometry if np.count_nonzero(geometry.inliers) >= MIN_POINT_COUNT else None


def refine_two_view(
    first: np.ndarray, second: np.ndarray, rotation: np.ndarray, translation: np.ndarray, noise_floor_rad: float
) -> TwoViewGeometry:
    """Return the adjustment of (n, 3) bearings from an initial pose x2 = rotation @ x1 + translation."""
    rectified = RectifiedBearings(first, second, make_rectifying_frames(rotation, translation))
    return TwoViewGeometry(first, second, adjust_two_view(rectified, noise_floor_rad), 0.0)


def _estimate_five_point_pose(first: np.ndarray, second: np.ndarray, threshold_rad: float) -> Iterator[Pose]:
    """Yield RANSAC's pose, if it finds one. The sign of the translation is arbitrary."""
    first_points, second_points, correlation = project_to_image_planes(first, second)
    if len(first_points) < MIN_POINT_COUNT:
        return
    essential, _ = cv2.findEssentialMat(first_points, second_points, _IDENTITY, cv2.USAC_FAST, 0.99, threshold_rad, 100)
    if essential is not None and math.isfinite(cv2.norm(essential)):
        *twisted_pair, translation = cv2.decomposeEssentialMat(essential[:3])
        yield max(twisted_pair, key=lambda rotation: np.vdot(rotation, correlation)), translation.ravel()
