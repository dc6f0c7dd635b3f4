"""Build the depth network's training arrays from posed images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.networks.depth.batches import SOURCE_COUNT, TrainingSet
from critcam_ros.networks.depth.posed_images import PosedImage, resize_to_bgr
from critcam_ros.networks.depth.triangulation import (
    TriangulatedDepths,
    make_depth_rays,
    select_sources,
    triangulate_flow,
)
from critcam_ros.pipelines.progress import show_progress

INPUT_PIXEL_COUNT = 20_000
INPUT_SIDE_MULTIPLE_PX = 16
PROJECTION_TABLE_SIZE = 64
ANCHOR_SIGMA_FLOOR = 0.05  # relative; it stands for the errors of the poses
MAX_ANCHOR_SIGMA = 0.5  # relative
MIN_ANCHORED_FRACTION = 0.02  # of a target's pixels


def compute_input_size(width: int, height: int) -> tuple[int, int]:
    """Return the network's input (width, height) for images of this size."""
    scale = math.sqrt(INPUT_PIXEL_COUNT / (width * height)) / INPUT_SIDE_MULTIPLE_PX
    input_width, input_height = (INPUT_SIDE_MULTIPLE_PX * max(round(side * scale), 2) for side in (width, height))
    return input_width, input_height


def build_training_set(images: Sequence[PosedImage], input_size: tuple[int, int] | None = None) -> TrainingSet:
    """Return the training set at `input_size` (default: by the first image). Raises InputError if it has no target."""
    input_size = input_size or compute_input_size(images[0].camera.width, images[0].camera.height)
    size = input_size[0] // 2, input_size[1] // 2
    targets = []
    for index, target in enumerate(show_progress(images, "triangulating", unit="frame")):
        source_indices = select_sources(images, index)
        anchors = triangulate_flow(target, [images[source_index] for source_index in source_indices])
        log_depths, weights = _resize_anchors(anchors, target.median_depth, size)
        if not source_indices or np.mean(weights > 0) < MIN_ANCHORED_FRACTION:
            continue
        source_indices = _select_synthesis_sources(images, target, source_indices)
        transforms = np.array([np.c_[target.compute_transform_to(images[other])] for other in source_indices])
        transforms[..., 3] /= target.median_depth
        static_mask = cv2.resize(target.static_mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.99
        targets.append((index, source_indices, transforms.astype(np.float32), log_depths, weights, static_mask))
    if not targets:
        raise InputError(
            f"none of {len(images)} keyframes overlaps another with a baseline; "
            "expected a camera that translates, as rotation gives no depth"
        )
    rgb_images = np.array([resize_to_bgr(image.image, input_size)[..., ::-1].transpose(2, 0, 1) for image in images])
    camera_arrays = [_make_camera_arrays(image.camera.stretched(*size)) for image in images]
    return TrainingSet(
        rgb_images, *map(np.array, zip(*camera_arrays, strict=True)), *map(np.array, zip(*targets, strict=True))
    )


def _resize_anchors(
    anchors: TriangulatedDepths, median_depth: float, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (height, width) log depths, in median depths, and their weights from 0 to 1."""
    sigmas = anchors.relative_sigmas
    weights = np.where(sigmas < MAX_ANCHOR_SIGMA, ANCHOR_SIGMA_FLOOR / np.hypot(sigmas, ANCHOR_SIGMA_FLOOR), 0)
    weighted_log_depths, weights = (
        cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for values in (weights * np.log(anchors.depths / median_depth), weights)
    )
    return weighted_log_depths / np.maximum(weights, 1e-6), weights


def _select_synthesis_sources(images: Sequence[PosedImage], target: PosedImage, indices: Sequence[int]) -> list[int]:
    """Return SOURCE_COUNT of `indices`: the first, and the next on the opposite side, which sees what it occludes."""
    offsets = {index: images[index].centre - target.centre for index in indices}
    others = sorted(indices[1:], key=lambda index: offsets[index] @ offsets[indices[0]] > 0)
    return [indices[0], *others, indices[0]][:SOURCE_COUNT]


@lru_cache(maxsize=8)
def _make_camera_arrays(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.float32]:
    """Return one image's `rays`, `projection_tables` and `table_extents` of a TrainingSet."""
    rays = make_depth_rays(camera)
    coordinates = rays[..., :2] / (1 + np.linalg.norm(rays, axis=2, keepdims=True))
    extent = np.float32(1.1 * np.abs(coordinates).max())
    x, y = np.meshgrid(*[np.linspace(-extent, extent, PROJECTION_TABLE_SIZE)] * 2)
    pixels = camera.project(np.dstack([2 * x, 2 * y, 1 - x * x - y * y]))
    table = np.clip((2 * pixels + 1) / (camera.width, camera.height) - 1, -3, 3).T.reshape(2, *x.shape)
    return rays[..., :2].transpose(2, 0, 1), table.astype(np.float32), extent
