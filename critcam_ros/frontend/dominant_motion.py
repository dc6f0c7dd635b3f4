"""Find the homography that the tracker follows, and the points that are fixed to the image, such as on-screen text."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.frontend.homography_kernels import estimate_homography
from critcam_ros.frontend.point_kernels import compute_extent, split_outliers

HOMOGRAPHY_THRESHOLD_PX = 2.5
MAX_IMAGE_FIXED_SHIFT_PX = 0.4
MIN_GROUP_SIZE = 7
MAX_CONSTANT_SCALE_CHANGE = 0.035  # relative
MAX_COMPACT_AREA_RATIO = 0.42  # with the patches along its edge, an object on 0.25 of the image has an extent of 0.35


class DominantMotion(NamedTuple):
    homography: np.ndarray  # (3, 3), first view to second
    plane_mask: np.ndarray  # (n,) the inliers of `homography`
    image_fixed_mask: np.ndarray | None = None  # (n,) the points that stay in place while the scene moves


def fit_homography(
    first: np.ndarray, second: np.ndarray, threshold_px: float = HOMOGRAPHY_THRESHOLD_PX
) -> DominantMotion | None:
    """Return the RANSAC homography of (n, 2) pixels; None if there is none, or it mirrors or collapses the image."""
    first = np.ascontiguousarray(first, np.float32)
    fit = estimate_homography(first, np.ascontiguousarray(second, np.float32), None, threshold_px, MIN_GROUP_SIZE)
    return DominantMotion(*fit[:2]) if fit else None


def find_dominant_motion(first: np.ndarray, second: np.ndarray, pixel_count: float) -> DominantMotion | None:
    """Return the scene's motion from (n, 2) float32 matches in an image of `pixel_count` pixels, or None.

    Of the two largest homography groups, the scene is the one that spreads across the image.
    """
    primary_fit = estimate_homography(first, second, None, HOMOGRAPHY_THRESHOLD_PX, MIN_GROUP_SIZE)
    if primary_fit is None:
        return None
    homography, primary_mask, primary_count = primary_fit
    if primary_count > len(first) - MIN_GROUP_SIZE:
        return DominantMotion(homography, primary_mask)
    stationary_mask, image_fixed_mask, outlier_mask, image_fixed_count, outlier_count, is_primary_stationary = (
        split_outliers(first, second, primary_mask, MAX_IMAGE_FIXED_SHIFT_PX)
    )
    primary = DominantMotion(homography, primary_mask, image_fixed_mask if image_fixed_count else None)
    max_compact_extent = MAX_COMPACT_AREA_RATIO * pixel_count
    is_primary_object = (
        3 * outlier_count > primary_count
        and (primary_extent := compute_extent(first, primary_mask)) < max_compact_extent
        and compute_extent(first, outlier_mask) > 1.2 * primary_extent
    )
    if not (is_primary_stationary or is_primary_object):
        return primary
    secondary_fit = estimate_homography(first, second, outlier_mask, HOMOGRAPHY_THRESHOLD_PX, MIN_GROUP_SIZE)
    if secondary_fit is None or secondary_fit[2] < MIN_GROUP_SIZE:
        return primary
    homography, secondary_mask, secondary_count = secondary_fit
    # The primary group is a text overlay or the airframe.
    is_secondary_large = is_primary_stationary and secondary_count > 0.7 * primary_count
    if is_secondary_large and compute_extent(first, secondary_mask) > max_compact_extent:
        return DominantMotion(homography, secondary_mask, stationary_mask)
    # The primary group is a compact object in front of the scene.
    if is_primary_object:
        return DominantMotion(homography, secondary_mask, stationary_mask & ~secondary_mask)
    return primary


def compute_squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) squared distances between (n, 2) and (m, 2) points."""
    return (first[:, :1] - second[:, 0]) ** 2 + (first[:, 1:] - second[:, 1]) ** 2


def has_constant_scale(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether a group of (n, 2) pixels has the same size in both views.

    An object that crosses the view or moves with the camera does. The near scene expands under forward motion.
    """
    first_spread, second_spread = (cv2.norm(cv2.meanStdDev(pixels[:, None])[1]) for pixels in (first, second))
    return abs(second_spread - first_spread) < MAX_CONSTANT_SCALE_CHANGE * first_spread
