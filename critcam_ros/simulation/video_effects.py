"""Augmentations for what cameras and editors do to a video: zoom, stabilisation, frame blending and borders."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation.augmentations import map_frames


def add_zoom(sequence: LabelledSequence, log_rate: float) -> LabelledSequence:
    """Return the sequence under an unreported zoom, which adds `log_rate` a frame to the log focal length."""
    camera = sequence.truth.camera

    def zoom(image: np.ndarray, index: int) -> np.ndarray:
        # The zoom reverses at a factor of 1.6, and starts there if it zooms out.
        limit = math.log(1.6)
        phase = abs(log_rate) * index + limit * (log_rate < 0)
        scale = math.exp(limit - abs(phase % (2 * limit) - limit))
        transform = cv2.getRotationMatrix2D((camera.cx, camera.cy), 0, scale)
        return cv2.warpAffine(image, transform, image.shape[::-1], flags=cv2.INTER_CUBIC)

    return map_frames(sequence, zoom)


def add_stabilisation(sequence: LabelledSequence, max_shift: float, seed: int = 0) -> LabelledSequence:
    """Return the sequence through a crop window that rolls and moves by up to `max_shift` of the image size."""
    rng = np.random.default_rng([seed, 5])
    true_camera = sequence.truth.camera
    image_size = np.array([true_camera.width, true_camera.height])
    scale = 1 / (1 - 3 * max_shift)
    frequencies = rng.uniform(0.05, 0.35, 3)
    phases = rng.uniform(0, math.tau, 3)
    max_roll_deg = rng.uniform(0, 50) * max_shift

    def crop(image: np.ndarray, index: int) -> np.ndarray:
        motion = np.sin(phases + frequencies * index)
        transform = cv2.getRotationMatrix2D((true_camera.cx, true_camera.cy), max_roll_deg * motion[2], scale)
        transform[:, 2] += max_shift * image_size * motion[:2]
        return cv2.warpAffine(image, transform, image.shape[::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)

    camera = sequence.camera and replace(sequence.camera, fx=sequence.camera.fx * scale, fy=sequence.camera.fy * scale)
    truth = replace(sequence.truth, camera=replace(true_camera, fx=true_camera.fx * scale, fy=true_camera.fy * scale))
    return replace(map_frames(sequence, crop), camera=camera, truth=truth)


def blend_frames(sequence: LabelledSequence, probability: float, seed: int = 0) -> LabelledSequence:
    """Return the sequence with frames that are double images of two, as interlacing and rate conversion make them."""

    def iterate_frames() -> Iterator[np.ndarray]:
        rng = np.random.default_rng([seed, 6])
        previous = None
        for image in sequence.frames():
            weight = rng.uniform(0.3, 0.6) * (rng.random() < probability)
            yield image if previous is None else cv2.addWeighted(image, 1 - weight, previous, weight, 0)
            previous = image

    return replace(sequence, frames=iterate_frames)


def add_black_border(sequence: LabelledSequence, width_fraction: float, is_circular: bool) -> LabelledSequence:
    """Return the sequence with only the central `width_fraction` visible: between bars, or in a fisheye's rim."""
    camera = sequence.truth.camera
    rows, columns = np.ogrid[: camera.height, : camera.width]
    distances = np.hypot(columns - (camera.width - 1) / 2, is_circular * (rows - (camera.height - 1) / 2))
    is_visible = distances < width_fraction * camera.width / 2
    return map_frames(sequence, lambda image, _: image * is_visible)


def fade_regions(sequence: LabelledSequence, area_fraction: float, contrast: float, seed: int = 0) -> LabelledSequence:
    """Return the sequence with `area_fraction` of the image blurred and at `contrast`, as a lawn or a wall is."""
    rng = np.random.default_rng([seed, 10])
    camera = sequence.truth.camera
    relief = cv2.resize(rng.normal(size=(3, 3)), (camera.width, camera.height), interpolation=cv2.INTER_CUBIC)
    weights = cv2.blur((relief <= np.quantile(relief, area_fraction)).astype(np.float32), (31, 31))
    blur_sigma_px = rng.uniform(0.5, 3.0)

    def fade_frame(image: np.ndarray, _: int) -> np.ndarray:
        blurred = cv2.GaussianBlur(image, (0, 0), blur_sigma_px)
        faded = cv2.convertScaleAbs(blurred, alpha=contrast, beta=(1 - contrast) * image.mean())
        return cv2.blendLinear(faded, image, weights, 1 - weights)

    return map_frames(sequence, fade_frame)
