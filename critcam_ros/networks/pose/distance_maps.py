"""The input of the pose-scoring CNN: for each of two depth scans, its distances to the other under a relative pose."""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial import cKDTree

from critcam_ros.frontend.view import View
from critcam_ros.networks.depth.triangulation import compute_flow_coordinates, make_depth_rays, project_points
from critcam_ros.networks.pose.refit import Correspondences, refit_pose
from critcam_ros.pose_graph.edges import RelativePose, dot_rows, estimate_inverse_ranges, normalize_rows
from critcam_ros.pose_graph.view_synthesis import compute_photometric_error

SCAN_PIXEL_COUNT = 128 * 96
MIN_SCAN_SIDE_PX = 32
MAP_SIDE_PX = 16
GRID_SIDE_PX = 2 * MAP_SIDE_PX  # of the flow's matches
# A channel holds value / (value + scale). The last three are constant over a map.
CHANNEL_SCALES = {
    "distance": 0.05,  # to the nearest point of the other scan, in the point's ranges
    "visibility": 1.0,
    "photometric_error": 0.2,
    "matched_fraction": 0.5,
    "epipolar_error_px": 1.0,  # of the flow's matches
    "sparse_correction_deg": 3.0,  # of a refit to the pose's correspondences
    "dense_correction_deg": 3.0,  # of a refit to those and the flow's matches
    "dense_residual_sigmas": 0.7,
}
MATCH_SIGMA_PX = 0.7
SPARSE_DEPTH_SIGMA = 0.05  # relative
DENSE_DEPTH_SIGMA = 0.1
MAX_DEPTH_CORRECTION_RATIO = 5.0
MAX_MATCH_PHOTOMETRIC_ERROR = 0.15
_WINDOW_SIDE_PX = 5


class Scan:
    """A view's points and intensities at about SCAN_PIXEL_COUNT pixels, from its depth map at any size and scale."""

    def __init__(self, view: View, depths: np.ndarray) -> None:
        scale = math.sqrt(SCAN_PIXEL_COUNT / view.image.size)
        width, height = (max(round(side * scale), MIN_SCAN_SIDE_PX) for side in view.image.shape[::-1])
        self.size = width, height
        self.camera = view.camera.stretched(width, height)
        self.view_focal_px = view.camera.focal
        self.image = cv2.resize(view.image, self.size, interpolation=cv2.INTER_AREA)
        depths = cv2.resize((depths / np.median(depths)).astype(np.float32), self.size)
        self.points = make_depth_rays(self.camera) * depths[..., None]
        self.is_valid = self.points[..., 2] > 0
        if view.mask is not None:
            self.is_valid &= cv2.resize(view.mask, self.size, interpolation=cv2.INTER_AREA) == 255
        corner_responses = cv2.cornerMinEigenVal(self.image, _WINDOW_SIDE_PX)
        self.is_textured = corner_responses > np.median(corner_responses)
        self.tree = cKDTree(self.points.reshape(-1, 3), balanced_tree=False)

    def get_ranges(self, bearings: np.ndarray) -> np.ndarray:
        """Return the (n,) ranges along (n, 3) unit bearings."""
        columns, rows = np.clip(np.rint(self.camera.project(bearings)), 0, np.array(self.size) - 1).astype(int).T
        return np.maximum(np.linalg.norm(self.points[rows, columns], axis=1), 1e-3)


def compute_distance_maps(first: Scan, second: Scan, pose: RelativePose) -> np.ndarray:
    """Return the (2, len(CHANNEL_SCALES), MAP_SIDE_PX, MAP_SIDE_PX) uint8 maps of the first and the second scan.

    The paper has the distance alone. It misses a shift along a plane, and errors below those of the predicted depths.
    """
    inverse_pose = replace(
        pose,
        rotation=pose.rotation.T,
        translation=None if pose.translation is None else -pose.translation @ pose.rotation,
        first_bearings=pose.second_bearings,
        second_bearings=pose.first_bearings,
    )
    values = np.array([_compare_scans(first, second, pose), _compare_scans(second, first, inverse_pose)])
    scales = np.reshape(list(CHANNEL_SCALES.values()), (-1, 1, 1))
    return np.rint(255 * values / (values + scales)).astype(np.uint8)


def _compare_scans(scan: Scan, other: Scan, pose: RelativePose) -> list[np.ndarray]:
    """Return the (MAP_SIDE_PX, MAP_SIDE_PX) values of each channel. `pose` maps from `scan` to `other`."""
    rotation = pose.rotation
    sparse = Correspondences(pose.first_bearings, pose.second_bearings, 1 / scan.get_ranges(pose.first_bearings))
    translation, corrected_points = _fit_scan(scan, pose, sparse.inverse_ranges)
    pixels = project_points(other.camera, corrected_points @ rotation.T + translation)
    is_visible = scan.is_valid & (cv2.remap(other.is_valid.view(np.uint8), pixels, None, cv2.INTER_NEAREST) > 0)
    photometric_errors, matched_pixels, is_matched = _match_by_flow(scan, other, pixels, is_visible)

    grid_mask = _sample_grid(is_matched.view(np.uint8)) > 0
    points = _sample_grid(scan.points)[grid_mask]
    observed = other.camera.unproject(_sample_grid(matched_pixels).reshape(-1, 2))[grid_mask.ravel()]
    flow = Correspondences(normalize_rows(points), observed, 1 / np.linalg.norm(points, axis=1))
    epipolar_errors_rad = np.zeros(grid_mask.shape)
    epipolar_errors_rad[grid_mask] = _compute_epipolar_errors_rad(rotation, translation, flow)

    sigma_rad = MATCH_SIGMA_PX / other.view_focal_px
    dense = Correspondences(*map(np.concatenate, zip(sparse, flow, strict=True)))
    sparse_refit = refit_pose(rotation, translation, sparse, sigma_rad, SPARSE_DEPTH_SIGMA)
    dense_refit = refit_pose(rotation, translation, dense, sigma_rad, DENSE_DEPTH_SIGMA)
    return [
        _measure_distances(scan, other, rotation, translation, sparse),
        _average_cells(is_visible),
        _average_cells(is_visible * photometric_errors.clip(0)),
        _average_cells(grid_mask),
        _average_cells(epipolar_errors_rad * other.view_focal_px) / np.maximum(_average_cells(grid_mask), 1e-6),
        *(np.full((MAP_SIDE_PX, MAP_SIDE_PX), value) for value in (sparse_refit.correction_deg, *dense_refit)),
    ]


def _fit_scan(scan: Scan, pose: RelativePose, inverse_ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3,) translation in the scan's unit, and its points corrected to the triangulated correspondences.

    `inverse_ranges` are the scan's (n,) at those correspondences.
    """
    if pose.translation is None:
        return np.zeros(3), scan.points
    triangulated = estimate_inverse_ranges(
        pose.first_bearings @ pose.rotation.T, pose.second_bearings, pose.translation
    )
    baseline = max(np.median(triangulated / inverse_ranges), 1e-3)
    ratios = (triangulated / (baseline * inverse_ranges)).clip(
        1 / MAX_DEPTH_CORRECTION_RATIO, MAX_DEPTH_CORRECTION_RATIO
    )
    rays = normalize_rows(_average_cells(scan.points).reshape(-1, 3))
    weights = (1.002 - rays @ pose.first_bearings.T) ** -2  # inverse distance weighting
    log_ratios = (weights @ np.log(ratios) / weights.sum(axis=1)).reshape(MAP_SIDE_PX, MAP_SIDE_PX)
    return baseline * pose.translation, scan.points * np.exp(-cv2.resize(log_ratios, scan.size))[..., None]


def _measure_distances(
    scan: Scan, other: Scan, rotation: np.ndarray, translation: np.ndarray, matches: Correspondences
) -> np.ndarray:
    """Return the paper's map: each cell's relative distance to `other`, whose scale is fitted at `matches`."""
    matched_points = matches.first_bearings / matches.inverse_ranges[:, None] @ rotation.T + translation
    scale = 1 / np.median(np.linalg.norm(matched_points, axis=1) / other.get_ranges(matches.second_bearings))
    points = _sample_grid(scan.points, MAP_SIDE_PX)
    distances = other.tree.query(scale * (points @ rotation.T + translation), eps=0.1)[0]
    return distances / (scale * np.linalg.norm(points, axis=2) + 1e-9)


def _match_by_flow(
    scan: Scan, other: Scan, pixels: np.ndarray, is_visible: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Warp `other` by the (height, width, 2) `pixels`, and refine those by optical flow.

    Returns:
        The (height, width) photometric errors of the warp, the refined pixels, and the mask of the reliable ones.
    """

    def remap(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def compute_errors(image: np.ndarray) -> np.ndarray:
        return compute_photometric_error(image / np.float32(255), scan.image / np.float32(255))

    warped = remap(other.image, pixels)
    gain = (scan.image[is_visible].sum() + 1) / (warped[is_visible].sum() + 1)
    warped = np.where(is_visible, cv2.convertScaleAbs(warped, alpha=gain), scan.image)
    coordinates = compute_flow_coordinates(scan.image, warped, refinement_iteration_count=0)
    is_matched = cv2.erode(is_visible.view(np.uint8), np.ones((_WINDOW_SIDE_PX, _WINDOW_SIDE_PX), np.uint8)) > 0
    is_matched &= scan.is_textured & (compute_errors(remap(warped, coordinates)) < MAX_MATCH_PHOTOMETRIC_ERROR)
    return compute_errors(warped), remap(pixels, coordinates), is_matched


def _compute_epipolar_errors_rad(rotation: np.ndarray, translation: np.ndarray, matches: Correspondences) -> np.ndarray:
    """Return the (n,) angles to the epipolar planes or, without a translation, to the rotated bearings."""
    rotated = matches.first_bearings @ rotation.T
    if not translation.any():
        return np.linalg.norm(rotated - matches.second_bearings, axis=1)
    return np.abs(dot_rows(normalize_rows(np.cross(translation, rotated)), matches.second_bearings))


def _sample_grid(values: np.ndarray, side_px: int = GRID_SIDE_PX) -> np.ndarray:
    rows, columns = (((np.arange(side_px) + 0.5) * length / side_px).astype(int) for length in values.shape[:2])
    return values[np.ix_(rows, columns)]


def _average_cells(values: np.ndarray) -> np.ndarray:
    return cv2.resize(values.astype(np.float32), (MAP_SIDE_PX, MAP_SIDE_PX), interpolation=cv2.INTER_AREA)
