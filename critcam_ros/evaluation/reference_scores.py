"""Published criteria for sufficient baseline. Each score increases with the baseline, and is -inf without a model.

`first` and `second` are (n, 2) corresponding points of an ideal pinhole camera, in pixels from its principal point.
"""

from __future__ import annotations

import math

import cv2
import numpy as np

from critcam_ros.ground_truth.correspondences import intersect_rays
from critcam_ros.interrupts import restore_signal_handlers

_CHI_SQUARE_95 = {1: 3.841, 2: 5.991}  # by degrees of freedom; the criteria assume one pixel of noise
_VINS_FOCAL_PX = 460
_ORB_SLAM_MIN_TRIANGULATED = 50


def compute_flow_score(first: np.ndarray, second: np.ndarray, focal_px: float) -> float:
    """Return VINS's mean displacement of the fundamental-matrix inliers, in pixels at its focal length of 460."""
    status = cv2.findFundamentalMat(first, second, cv2.FM_RANSAC, 3.0)[1]
    displacements = second - first
    if status is not None and (status == 1).any():
        displacements = displacements[status[:, 0] == 1]
    return float(np.hypot(*displacements.T).mean() * _VINS_FOCAL_PX / focal_px)


def compute_gric_score(first: np.ndarray, second: np.ndarray, focal_px: float) -> float:
    """Return Torr's GRIC of a homography minus that of a fundamental matrix, per point."""
    homography, fundamental = _estimate_models(first, second)
    if homography is None or fundamental is None:
        return -math.inf
    homography_gric = _compute_gric(_compute_transfer_errors(homography, first, second), 2, 8)
    fundamental_gric = _compute_gric(_compute_epipolar_errors(fundamental, first, second), 3, 7)
    return float(homography_gric - fundamental_gric) / len(first)


def compute_orb_slam_score(first: np.ndarray, second: np.ndarray, focal_px: float) -> float:
    """Return the 51st largest parallax in degrees, if ORB-SLAM2's initialiser finds one unambiguous motion."""
    homography, fundamental = _estimate_models(first, second)
    if homography is None or fundamental is None:
        return -math.inf
    transfer_errors = _compute_transfer_errors(homography, first, second)
    epipolar_errors = _compute_epipolar_errors(fundamental, first, second)
    fits_homography = transfer_errors <= _CHI_SQUARE_95[2]
    fits_fundamental = epipolar_errors <= _CHI_SQUARE_95[1]
    homography_score = (_CHI_SQUARE_95[2] - transfer_errors)[fits_homography].sum()
    fundamental_score = (_CHI_SQUARE_95[2] - epipolar_errors)[fits_fundamental].sum()
    intrinsics = np.diag([focal_px, focal_px, 1.0])
    if homography_score > 0.4 * (homography_score + fundamental_score):
        _, rotations, translations, _ = cv2.decomposeHomographyMat(homography, intrinsics)
        motions = list(zip(rotations, translations, strict=True))
        inlier_mask = fits_homography.all(axis=0)
        max_ambiguity = 0.75
    else:
        *rotations, direction = cv2.decomposeEssentialMat(intrinsics @ fundamental @ intrinsics)
        motions = [(rotation, translation) for rotation in rotations for translation in (direction, -direction)]
        inlier_mask = fits_fundamental.all(axis=0)
        max_ambiguity = 0.7
    parallaxes_by_motion = [
        _compute_parallaxes_rad(first[inlier_mask], second[inlier_mask], focal_px, *motion) for motion in motions
    ]
    best, *others = sorted(parallaxes_by_motion, key=len, reverse=True)
    has_enough_points = len(best) > max(_ORB_SLAM_MIN_TRIANGULATED, 0.9 * inlier_mask.sum())
    if not has_enough_points or not others or len(others[0]) > max_ambiguity * len(best):
        return -math.inf
    return math.degrees(best[_ORB_SLAM_MIN_TRIANGULATED])


def compute_colmap_score(first: np.ndarray, second: np.ndarray, focal_px: float) -> float:
    """Return the median triangulation angle, in degrees, of COLMAP's calibrated two-view geometry."""
    import pycolmap

    restore_signal_handlers()
    camera = pycolmap.Camera(model="SIMPLE_PINHOLE", width=1, height=1, params=[focal_px, 0, 0])
    camera.has_prior_focal_length = True
    options = pycolmap.TwoViewGeometryOptions()
    options.compute_relative_pose = True
    options.detect_watermark = False
    options.ransac.random_seed = 0
    matches = np.arange(len(first), dtype=np.uint32).repeat(2).reshape(-1, 2)
    geometry = pycolmap.estimate_calibrated_two_view_geometry(camera, first, camera, second, matches, options)
    return math.degrees(geometry.tri_angle) if len(geometry.inlier_matches) >= options.min_num_inliers else -math.inf


def _estimate_models(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return a homography, and a fundamental matrix that is refitted to its RANSAC inliers."""
    homography = cv2.findHomography(first, second, cv2.RANSAC, 2.45, maxIters=200)[0]
    status = cv2.findFundamentalMat(first, second, cv2.FM_RANSAC, 1.96, 0.99, 200)[1]
    if homography is None or status is None or (inlier_mask := status[:, 0] == 1).sum() < 8:
        return None, None
    return homography, cv2.findFundamentalMat(first[inlier_mask], second[inlier_mask], cv2.FM_8POINT)[0]


def _compute_gric(squared_errors: np.ndarray, dimension: int, parameter_count: int) -> float:
    """Return the criterion of a model whose variety has `dimension`, from the (2, n) errors in the two images."""
    point_count = squared_errors.shape[1]
    squared_distances = 1 / np.sum(1 / np.maximum(squared_errors, 1e-12), axis=0)  # when both points may move
    robust_cost = np.minimum(squared_distances, 2 * (4 - dimension)).sum()
    return robust_cost + math.log(4) * dimension * point_count + math.log(4 * point_count) * parameter_count


def _compute_parallaxes_rad(
    first: np.ndarray, second: np.ndarray, focal_px: float, rotation: np.ndarray, translation: np.ndarray
) -> np.ndarray:
    """Return the parallaxes, largest first, of the points that pass ORB-SLAM2's cheirality and reprojection checks."""
    first_rays, second_rays = (_make_homogeneous(points / focal_px) for points in (first, second))
    first_ranges, second_ranges, angles_rad, errors_rad = intersect_rays(
        first_rays / np.linalg.norm(first_rays, axis=1, keepdims=True),
        second_rays / np.linalg.norm(second_rays, axis=1, keepdims=True),
        rotation,
        translation.ravel(),
    )
    is_in_front = (np.minimum(first_ranges, second_ranges) > 0) | (np.cos(angles_rad) >= 0.99998)
    return np.sort(angles_rad[is_in_front & (errors_rad * focal_px <= 4)])[::-1]  # two pixels in each image


def _make_homogeneous(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points))])


def _compute_transfer_errors(homography: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (2, n) squared transfer distances in pixels, in the second image and in the first."""
    forward = cv2.perspectiveTransform(first[None], homography)[0] - second
    backward = cv2.perspectiveTransform(second[None], np.linalg.pinv(homography))[0] - first
    return np.array([np.sum(forward**2, axis=1), np.sum(backward**2, axis=1)])


def _compute_epipolar_errors(fundamental: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (2, n) squared distances to the epipolar lines in pixels, in the second image and in the first."""
    lines = np.array([_make_homogeneous(first) @ fundamental.T, _make_homogeneous(second) @ fundamental])
    residuals = np.sum(lines[0] * _make_homogeneous(second), axis=1)
    return residuals**2 / np.maximum(np.sum(lines[..., :2] ** 2, axis=2), 1e-30)
