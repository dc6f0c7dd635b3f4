"""Triangulate dense optical flow between posed images. The points anchor the depth network."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import cKDTree

from critcam_ros.camera.model import Camera
from critcam_ros.networks.depth.posed_images import PosedImage
from critcam_ros.pose_graph.view_synthesis import compute_photometric_error

MIN_BASELINE_RATIO = 0.02
MAX_BASELINE_RATIO = 1.0
MAX_SOURCE_COUNT = 5
MIN_AXIAL_COMPONENT = 0.15  # of a unit ray; depth along the optical axis is undefined at 90 degrees from it
MAX_DEPTH_RATIO = 50.0  # to the median depth
MAX_EPIPOLAR_ERROR_PX = 1.0
MAX_PHOTOMETRIC_ERROR = 0.2
FLOW_SIGMA_PX = 0.3
INTENSITY_SIGMA = 0.01  # of an image with values 0 to 1
POINT_RELATIVE_SIGMA = 0.02  # of the depth of a known point
INTERPOLATION_STEP_PX = 6
INTERPOLATION_NEIGHBOUR_COUNT = 7
_WINDOW_SIZE_PX = (7, 7)
_PRIOR_WINDOW_SIZE_PX = (15, 15)


class TriangulatedDepths(NamedTuple):
    """(height, width) float32 maps."""

    depths: np.ndarray  # along the optical axis, in the unit of the poses
    relative_sigmas: np.ndarray  # of `depths`; infinite where no source gave a match


@lru_cache(maxsize=8)
def make_depth_rays(camera: Camera) -> np.ndarray:
    """Return each pixel's point at depth 1, as (height, width, 3) float32; 0 where the depth is undefined."""
    rays = camera.unproject(np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height))))
    rays = np.where(rays[:, 2:] > MIN_AXIAL_COMPONENT, rays / np.maximum(rays[:, 2:], MIN_AXIAL_COMPONENT), 0)
    return rays.astype(np.float32).reshape(camera.height, camera.width, 3)


def project_points(camera: Camera, points: np.ndarray) -> np.ndarray:
    """Return the (height, width, 2) float32 pixels of (height, width, 3) points, as a map for cv2.remap."""
    pixels = np.clip(camera.project(points), -1e4, 1e4).reshape(*points.shape[:2], 2)
    return np.ascontiguousarray(pixels, np.float32)


def compute_flow_coordinates(first: np.ndarray, second: np.ndarray, refinement_iteration_count: int) -> np.ndarray:
    """Return where each pixel of the uint8 grey image `first` lies in `second`, as (height, width, 2) float32."""
    flow_estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow_estimator.setFinestScale(0)
    flow_estimator.setVariationalRefinementIterations(refinement_iteration_count)
    coordinates = flow_estimator.calc(first, second, None)
    coordinates += np.indices(first.shape, np.float32)[::-1].transpose(1, 2, 0)
    return coordinates


def _interpolate_samples(pixels: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a float32 map of `shape` from (n,) values at (n, 2) pixels: the smoothed median of the nearest ones."""
    axes = [np.arange(INTERPOLATION_STEP_PX / 2, length, INTERPOLATION_STEP_PX) for length in shape[::-1]]
    ranks = range(1, min(INTERPOLATION_NEIGHBOUR_COUNT, len(values)) + 1)
    indices = cKDTree(pixels).query(np.dstack(np.meshgrid(*axes)), list(ranks))[1]
    return cv2.resize(cv2.blur(np.median(values[indices], axis=2).astype(np.float32), (3, 3)), shape[::-1])


def select_sources(images: Sequence[PosedImage], target_index: int) -> list[int]:
    """Return up to MAX_SOURCE_COUNT neighbours that have a baseline to the target, by increasing baseline."""
    target = images[target_index]
    ratios = {
        index: float(np.linalg.norm(images[index].centre - target.centre)) / target.median_depth
        for index in target.neighbour_indices
    }
    indices = sorted(
        (index for index, ratio in ratios.items() if MIN_BASELINE_RATIO <= ratio <= MAX_BASELINE_RATIO),
        key=ratios.__getitem__,
    )
    ranks = np.linspace(0, len(indices) - 1, min(len(indices), MAX_SOURCE_COUNT))
    return [indices[round(rank)] for rank in ranks]


def triangulate_flow(target: PosedImage, sources: Sequence[PosedImage]) -> TriangulatedDepths:
    """Return the target's depths, fused by inverse variance over `sources`, which are ordered by increasing baseline.

    Each source is warped by the depths so far, so that the flow only has to find the residual.
    """
    shape = target.static_mask.shape
    prior = np.full(shape, 1 / target.median_depth, np.float32)
    min_inverse_depth = 1 / (MAX_DEPTH_RATIO * target.median_depth)
    information_sum = np.zeros(shape, np.float32)
    weighted_sum = np.zeros(shape, np.float32)
    if len(target.points):
        pixels = target.camera.project(target.points)
        point_inverse_depths = 1 / target.points[:, 2]
        prior = _interpolate_samples(pixels, point_inverse_depths, shape)
        columns, rows = np.clip(np.rint(pixels), 0, np.array(shape[::-1]) - 1).astype(int).T
        information_sum[rows, columns] = (POINT_RELATIVE_SIGMA * point_inverse_depths) ** -2
        weighted_sum[rows, columns] = information_sum[rows, columns] * point_inverse_depths
    for source in sources:
        inverse_depths, information = _measure_inverse_depths(target, source, prior)
        information_sum += information
        weighted_sum += information * inverse_depths
        prior = np.maximum(_fill_gaps(weighted_sum, information_sum, prior), min_inverse_depth)
    is_matched = information_sum > 0
    information_sum[~is_matched] = 1
    depths = 1 / np.maximum(weighted_sum / information_sum, min_inverse_depth)
    return TriangulatedDepths(depths, np.where(is_matched, depths / np.sqrt(information_sum), np.float32(np.inf)))


def _fill_gaps(weighted_sum: np.ndarray, information_sum: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the local weighted means of the inverse depths, which tend to `prior` far from any match."""
    prior_information = 1 / np.median(prior) ** 2
    numerator = cv2.blur(weighted_sum, _PRIOR_WINDOW_SIZE_PX) + prior_information * prior
    return numerator / (np.maximum(cv2.blur(information_sum, _PRIOR_WINDOW_SIZE_PX), 0) + prior_information)


def _measure_inverse_depths(target: PosedImage, source: PosedImage, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (height, width) inverse depths from one source and their inverse variances; 0 for no match."""
    rotation, translation = (part.astype(np.float32) for part in target.compute_transform_to(source))
    rays = make_depth_rays(target.camera)
    rotated_rays = cv2.transform(rays, rotation)
    prior_pixels = project_points(source.camera, rotated_rays + prior[..., None] * translation)
    target_grey = cv2.cvtColor(target.image, cv2.COLOR_BGR2GRAY)
    source_pixels, photometric_errors = _match_pixels(target_grey, source, prior_pixels)

    # In the source's plane z = 1, the match lies on the epipolar line at (a_xy + q t_xy) / (a_z + q t_z).
    observed = cv2.remap(make_depth_rays(source.camera), source_pixels, None, cv2.INTER_LINEAR)
    slopes = translation[:2] - observed[..., :2] * translation[2]
    offsets = observed[..., :2] * rotated_rays[..., 2:] - rotated_rays[..., :2]
    slope_norms = np.maximum(np.hypot(slopes[..., 0], slopes[..., 1]), 1e-9)
    inverse_depths = (slopes[..., 0] * offsets[..., 0] + slopes[..., 1] * offsets[..., 1]) / slope_norms**2
    epipolar_errors = np.abs(slopes[..., 0] * offsets[..., 1] - slopes[..., 1] * offsets[..., 0]) / slope_norms
    depth_ratios = rotated_rays[..., 2] + inverse_depths * translation[2]

    is_matched = target.static_mask & (rays[..., 2] > 0) & (observed[..., 2] > 0.999) & (depth_ratios > 0)
    is_matched &= epipolar_errors * source.camera.focal < MAX_EPIPOLAR_ERROR_PX * depth_ratios
    is_matched &= photometric_errors < MAX_PHOTOMETRIC_ERROR
    is_matched &= cv2.remap(source.static_mask.view(np.uint8), source_pixels, None, cv2.INTER_NEAREST) > 0
    parallax_rates_px = slope_norms * source.camera.focal / np.maximum(depth_ratios, 0.2)
    flow_variances = _compute_flow_variances(target_grey, rays, -translation @ rotation)
    return np.where(is_matched, inverse_depths, 0), np.where(is_matched, parallax_rates_px**2 / flow_variances, 0)


def _match_pixels(
    target_grey: np.ndarray, source: PosedImage, prior_pixels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each target pixel's (height, width, 2) match near `prior_pixels`, and its photometric error."""
    source_grey = cv2.cvtColor(source.image, cv2.COLOR_BGR2GRAY)
    warped = cv2.remap(source_grey, prior_pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    coordinates = compute_flow_coordinates(target_grey, warped, refinement_iteration_count=2)
    source_pixels = cv2.remap(prior_pixels, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    predicted = cv2.remap(source_grey, source_pixels, None, cv2.INTER_LINEAR).astype(np.float32)
    observed = target_grey.astype(np.float32)
    gain = (np.sum(observed, where=predicted > 0) + 1) / (predicted.sum() + 1)
    errors = compute_photometric_error(predicted * np.float32(gain / 255), observed / 255)
    return source_pixels, cv2.blur(errors, (3, 3))


def _compute_flow_variances(grey: np.ndarray, rays: np.ndarray, source_centre: np.ndarray) -> np.ndarray:
    """Return the (height, width) variances in px^2 along the epipolar lines, from the image gradient along them."""
    x = source_centre[0] - rays[..., 0] * source_centre[2]
    y = source_centre[1] - rays[..., 1] * source_centre[2]
    smooth = cv2.GaussianBlur(grey.astype(np.float32) / 255, (3, 3), 0)
    gradients = x * cv2.Sobel(smooth, -1, 1, 0, scale=1 / 8) + y * cv2.Sobel(smooth, -1, 0, 1, scale=1 / 8)
    squared_gradients = cv2.blur(gradients**2 / np.maximum(x * x + y * y, 1e-18), _WINDOW_SIZE_PX)
    return FLOW_SIGMA_PX**2 + INTENSITY_SIGMA**2 / np.maximum(squared_gradients, 1e-9)
