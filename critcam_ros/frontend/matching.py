"""Match two views without a motion prior: a coarse matcher gives seed matches, and patch alignment densifies them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from critcam_ros.frontend.alignment import MIN_MATCH_COUNT, Matches, PatchAligner, apply_homography, compute_overlap
from critcam_ros.frontend.dominant_motion import compute_squared_distances, fit_homography, has_constant_scale
from critcam_ros.frontend.epipolar_inliers import find_epipolar_inliers
from critcam_ros.frontend.optical_flow import compute_flow
from critcam_ros.frontend.point_kernels import compute_extent
from critcam_ros.frontend.view import View

MIN_TRACKED_RATIO = 0.2
SUFFICIENT_TRACKED_RATIO = 0.6  # at or above it, no costlier seed matcher is tried
MAX_REALIGNMENT_TRACKED_RATIO = 0.8  # above it, densification skips its second pass
MIN_DESCRIPTOR_INLIER_COUNT = 20  # random matches give a fundamental matrix with up to 13 inliers
MIN_DESCRIPTOR_INLIER_RATIO = 0.45
MAX_SIFT_FEATURE_COUNT = 1600  # a lower limit discards the weak features of trees and fields first
EPIPOLAR_THRESHOLD_PX = 1.0
MIN_SCENE_SHIFT_PX = 2.0
# Descriptor matches that stay in view, and cover little of the textured area, may be one object.
MIN_LOCALIZED_OVERLAP = 0.75
MAX_LOCALIZED_EXTENT_RATIO = 0.35
MIN_SEED_COUNT = 8
MAX_DESCRIPTOR_DISTANCE_RATIO = 0.85
MIN_SEED_CORNER_DISTANCE_PX = 5
MIN_NEIGHBOUR_DISTANCE_PX = 2
MAX_NEIGHBOUR_DISTANCE_PX = 40

SeedMatches = tuple[np.ndarray, np.ndarray]  # (n, 2) float32 pixels in the first view and in the second
SeedMatcher = Callable[[View, View], SeedMatches]


class LocalFeatures(NamedTuple):
    points: np.ndarray  # (n, 2) float32 pixels
    descriptors: np.ndarray  # (n, 128) float32 RootSIFT, or (n, 32) uint8 ORB


def extract_features(view: View, feature_type: str = "sift") -> LocalFeatures:
    """Return a view's `sift` features or, at a tenth of the cost, its `orb` features. The view caches them."""
    if feature_type not in view.cache:
        if feature_type == "orb":
            detector = cv2.ORB_create(400, scaleFactor=1.3, nlevels=3, edgeThreshold=12, patchSize=23, fastThreshold=7)
        else:
            detector = cv2.SIFT_create(MAX_SIFT_FEATURE_COUNT, contrastThreshold=0.015)
        view.cache[feature_type] = detect_features(detector, view.image, view.mask)
    return view.cache[feature_type]


def detect_features(detector: cv2.Feature2D, image: np.ndarray, mask: np.ndarray | None) -> LocalFeatures:
    """Return the features of a (height, width) uint8 image where `mask` is nonzero. SIFT is converted to RootSIFT."""
    keypoints, descriptors = detector.detectAndCompute(image, mask)
    if not keypoints:
        descriptors = np.empty((0, detector.descriptorSize()), np.uint8)
    if detector.descriptorType() == cv2.CV_32F:
        descriptors = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-9), dtype=np.float32)
    return LocalFeatures(np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2), descriptors)


def match_by_flow(first: View, second: View) -> SeedMatches:
    """Return seeds from pyramidal optical flow, whose range is about a sixth of the image."""
    first_points = first.corners[::2].copy()
    if not len(first_points) or first.image.shape != second.image.shape:
        return first_points[:0], first_points[:0]
    second_points = compute_flow(first, second, first_points)
    is_tracked = second.contains(second_points, 0)
    return first_points.compress(is_tracked, 0), second_points.compress(is_tracked, 0)


def match_by_orb(first: View, second: View) -> SeedMatches:
    """Return seeds from ORB descriptors."""
    return _match_descriptors(extract_features(first, "orb"), extract_features(second, "orb"))


def match_by_sift(first: View, second: View) -> SeedMatches:
    """Return seeds from RootSIFT descriptors."""
    return _match_descriptors(extract_features(first), extract_features(second))


SEED_MATCHERS = (match_by_flow, match_by_orb, match_by_sift)  # in order of cost


def find_mutual_neighbours(
    query: LocalFeatures, train: LocalFeatures, max_distance_ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) query and train indices of mutual nearest neighbours that pass Lowe's ratio test, best first."""
    if min(len(query.points), len(train.points)) < MIN_SEED_COUNT:
        return np.empty(0, int), np.empty(0, int)
    # For unit vectors this is half the squared distance, which for bits is proportional to the Hamming distance.
    distances = 1 - _convert_to_unit_vectors(query.descriptors) @ _convert_to_unit_vectors(train.descriptors).T
    rows = np.arange(len(distances))
    nearest_indices = distances.argmin(axis=1)
    nearest_distances = distances[rows, nearest_indices]
    is_mutual = nearest_distances <= distances.min(axis=0)[nearest_indices]
    distances[rows, nearest_indices] = 2  # the maximum, so that the minimum is now the second nearest
    ratios = nearest_distances / np.maximum(distances.min(axis=1), 1e-6)
    is_binary = query.descriptors.dtype == np.uint8
    query_indices = (is_mutual & (ratios < (max_distance_ratio if is_binary else max_distance_ratio**2))).nonzero()[0]
    query_indices = query_indices[ratios[query_indices].argsort(kind="stable")]
    return query_indices, nearest_indices[query_indices]


def match_views(first: View, second: View, seed_matchers: Sequence[SeedMatcher] = SEED_MATCHERS) -> Matches | None:
    """Return the best matches, or None. The seed matchers are tried in order until one is sufficient."""
    if not first.is_textured:
        return None
    best = None
    for match_seeds in seed_matchers:
        first_seeds, second_seeds = match_seeds(first, second)
        for _ in range(2):
            best = select_best_matches(best, densify_matches(first, second, first_seeds, second_seeds))
            if best and best.tracked_ratio >= SUFFICIENT_TRACKED_RATIO and len(best) >= 2 * MIN_MATCH_COUNT:
                return best
            # The dominant motion may be that of a text overlay or a textured object, so retry with its outliers.
            if not (motion := fit_homography(first_seeds, second_seeds)):
                break
            first_seeds = first_seeds[~motion.plane_mask]
            second_seeds = second_seeds[~motion.plane_mask]
    if match_by_sift in seed_matchers and len(best or ()) < MIN_DESCRIPTOR_INLIER_COUNT:
        return match_by_epipolar_geometry(first, second) or best
    return best


def match_by_epipolar_geometry(first: View, second: View) -> Matches | None:
    """Return the SIFT matches that agree on a fundamental matrix, or None.

    Over a wide baseline, patches of trees and rough ground change too much to be aligned, but their descriptors match.
    """
    first_points, second_points = match_by_sift(first, second)
    has_moved = np.abs(second_points - first_points).sum(axis=1) > MIN_SCENE_SHIFT_PX  # a caption or a logo has not
    first_points = first_points[has_moved]
    second_points = second_points[has_moved]
    if len(first_points) < MIN_DESCRIPTOR_INLIER_COUNT:
        return None
    is_inlier = find_epipolar_inliers(first_points, second_points, EPIPOLAR_THRESHOLD_PX, 0.999, 500)
    inlier_ratio = float(is_inlier.mean())
    # SIFT gives one keypoint for each dominant orientation, so positions repeat.
    indices = is_inlier.nonzero()[0][np.unique(first_points[is_inlier], axis=0, return_index=True)[1]]
    if len(indices) < MIN_DESCRIPTOR_INLIER_COUNT or inlier_ratio < MIN_DESCRIPTOR_INLIER_RATIO:
        return None
    first_points = first_points[indices]
    second_points = second_points[indices]
    motion = fit_homography(first_points, second_points, first.cell_size_px / 3)
    if motion is None:
        return None
    corner_indices = np.full(len(indices), -1)
    is_localized = (
        compute_overlap(first, second, motion.homography) > MIN_LOCALIZED_OVERLAP
        and compute_extent(first_points) < MAX_LOCALIZED_EXTENT_RATIO * compute_extent(first.corners)
        and has_constant_scale(first_points, second_points)
    )
    return Matches(
        first_points,
        second_points,
        corner_indices,
        inlier_ratio,
        motion.homography,
        motion.plane_mask,
        is_localized=is_localized,
    )


def select_best_matches(*candidates: Matches | None) -> Matches | None:
    """Return the largest candidate that reaches MIN_TRACKED_RATIO and is not localized; the first of equals."""
    best = None
    for matches in candidates:
        if matches is None or matches.tracked_ratio < MIN_TRACKED_RATIO or matches.is_localized:
            continue
        if best is None or len(matches) > len(best):
            best = matches
    return best


def densify_matches(first: View, second: View, first_seeds: np.ndarray, second_seeds: np.ndarray) -> Matches | None:
    """Return the first view's corners and one seed per cell, aligned from (n, 2) float32 seed matches; or None."""
    if len(first_seeds) < MIN_SEED_COUNT or not first.is_textured:
        return None
    motion = fit_homography(first_seeds, second_seeds, first.cell_size_px / 3)
    if motion is None or motion.plane_mask.sum() < MIN_SEED_COUNT - 2:
        return None
    homography = motion.homography
    parallax = second_seeds - apply_homography(first_seeds, homography)
    is_inlier = motion.plane_mask | _find_locally_consistent(first_seeds, parallax)
    first_seeds = first_seeds[is_inlier]
    second_seeds = second_seeds[is_inlier]
    aligner = PatchAligner(first, _select_extra_points(first, first_seeds))
    matches = None
    for _ in range(2):
        parallax = second_seeds - apply_homography(first_seeds, homography)
        nearest_seed_indices = compute_squared_distances(aligner.points, first_seeds).argmin(1)
        initial_points = apply_homography(aligner.points, homography) + parallax[nearest_seed_indices]
        matches = select_best_matches(aligner.align(second, homography, initial_points), matches)
        if matches is None or matches.tracked_ratio > MAX_REALIGNMENT_TRACKED_RATIO:
            break
        first_seeds = matches.first
        second_seeds = matches.second
        homography = matches.homography
    return matches


def _match_descriptors(query: LocalFeatures, train: LocalFeatures) -> SeedMatches:
    query_indices, train_indices = find_mutual_neighbours(query, train, MAX_DESCRIPTOR_DISTANCE_RATIO)
    return query.points[query_indices], train.points[train_indices]


def _convert_to_unit_vectors(descriptors: np.ndarray) -> np.ndarray:
    """Return RootSIFT descriptors unchanged, and 256-bit descriptors with each bit as +-1/16."""
    if descriptors.dtype != np.uint8:
        return descriptors
    return (np.unpackbits(descriptors, axis=1) - np.float32(0.5)) / 8


def _select_extra_points(view: View, seeds: np.ndarray) -> np.ndarray:
    """Return at most one of the (n, 2) seeds per cell, away from the view's corners and borders."""
    is_distinct = compute_squared_distances(seeds, view.corners).min(axis=1) > MIN_SEED_CORNER_DISTANCE_PX**2
    points = seeds[is_distinct & view.contains(seeds)]
    cell_ids = (points // view.cell_size_px) @ (1, 1024)
    return points[np.unique(cell_ids, return_index=True)[1]]


def _find_locally_consistent(points: np.ndarray, parallax: np.ndarray) -> np.ndarray:
    """Return the (n,) mask of points that have two neighbours with a similar (n, 2) offset from the dominant plane."""
    squared_distances = compute_squared_distances(points, points)
    is_neighbour = (squared_distances > MIN_NEIGHBOUR_DISTANCE_PX**2) & (
        squared_distances < MAX_NEIGHBOUR_DISTANCE_PX**2
    )
    # The tolerance is 2 px and a fifth of the distance, added in quadrature.
    is_similar = compute_squared_distances(parallax, parallax) < 4 + squared_distances / 25
    return (is_neighbour & is_similar).sum(axis=1) >= 2
