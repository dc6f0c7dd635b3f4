"""Augmentations: each degrades a LabelledSequence in one known way and returns a copy with valid ground truth.

Frames are computed lazily. Equal seeds give equal pixels on every pass over the frames.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.geometry import rotations
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation.textures import make_texture

_FOG_GREY_LEVEL = 150
_SHUTTER_GRID_SIZE = 32  # cells per image side


def map_frames(sequence: LabelledSequence, transform: Callable[[np.ndarray, int], np.ndarray]) -> LabelledSequence:
    """Return the sequence whose frames are `transform(image, frame_index)`."""
    return replace(sequence, frames=lambda: (transform(image, index) for index, image in enumerate(sequence.frames())))


def cache_frames(sequence: LabelledSequence) -> LabelledSequence:
    """Return the sequence with its frames decoded or rendered once and held in memory."""
    images = list(sequence.frames())
    return replace(sequence, frames=images.__iter__)


def slice_frames(
    sequence: LabelledSequence, start: int = 0, stop: int | None = None, step: int = 1
) -> LabelledSequence:
    """Return the frames [start:stop:step], reindexed from 0. A `step` above 1 simulates dropped frames."""
    selection = slice(start, stop, step)
    indices = range(len(sequence))[selection]
    pairs = sequence.listed_pairs and [
        (indices.index(first), indices.index(second), label)
        for first, second, label in sequence.listed_pairs
        if first in indices and second in indices
    ]
    truth = sequence.truth
    return replace(
        sequence,
        stamps_ns=sequence.stamps_ns[selection],
        truth=replace(
            truth,
            centres=truth.centres[selection],
            orientations=truth.orientations[selection],
            depths=truth.depths[selection],
        ),
        frames=lambda: islice(sequence.frames(), start, stop, step),
        listed_pairs=pairs,
    )


def add_noise(sequence: LabelledSequence, sigma: float, seed: int = 0) -> LabelledSequence:
    """Return the sequence with Gaussian noise of `sigma` grey levels."""

    def add_frame_noise(image: np.ndarray, index: int) -> np.ndarray:
        noise = np.random.default_rng([seed, index]).standard_normal(image.shape, np.float32)
        return cv2.addWeighted(image, 1, noise, sigma, 0, dtype=cv2.CV_8U)

    return map_frames(sequence, add_frame_noise)


def add_defocus(sequence: LabelledSequence, sigma_px: float) -> LabelledSequence:
    """Return the sequence with a Gaussian blur of `sigma_px`."""
    return map_frames(sequence, lambda image, _: cv2.GaussianBlur(image, (0, 0), sigma_px)) if sigma_px else sequence


def add_motion_blur(sequence: LabelledSequence, max_length_px: float, seed: int = 0) -> LabelledSequence:
    """Return the sequence with linear motion blur of random length and direction per frame, as from vibration."""
    radius_px = math.ceil(max_length_px / 2) + 1
    kernel_size = 2 * radius_px + 1
    y, x = np.mgrid[-1 : 1 : kernel_size * 1j, -1 : 1 : kernel_size * 1j] * radius_px

    def blur_frame(image: np.ndarray, index: int) -> np.ndarray:
        half_length_px, angle_rad = np.random.default_rng([seed, index]).random(2) * (max_length_px / 2, math.pi)
        tangential_px = x * math.cos(angle_rad) + y * math.sin(angle_rad)
        normal_px = y * math.cos(angle_rad) - x * math.sin(angle_rad)
        kernel = (1 - np.abs(normal_px)).clip(0) * (half_length_px + 1 - np.abs(tangential_px)).clip(0, 1)
        return cv2.filter2D(image, -1, kernel / kernel.sum())

    return map_frames(sequence, blur_frame)


def shift_exposure(sequence: LabelledSequence, stops: float) -> LabelledSequence:
    """Return the sequence with its grey levels multiplied by 2**stops, then clipped and quantized."""
    return map_frames(sequence, lambda image, _: cv2.convertScaleAbs(image, alpha=2**stops))


def add_flicker(sequence: LabelledSequence, amplitude_stops: float, period_frames: float = 23.0) -> LabelledSequence:
    """Return the sequence with a sinusoidally oscillating exposure."""

    def scale_frame(image: np.ndarray, index: int) -> np.ndarray:
        return cv2.convertScaleAbs(image, alpha=2 ** (amplitude_stops * math.sin(math.tau * index / period_frames)))

    return map_frames(sequence, scale_frame)


def reduce_contrast(sequence: LabelledSequence, factor: float, noise_sigma: float = 1.0) -> LabelledSequence:
    """Return the sequence with its contrast times `factor`, as in fog, plus noise of `noise_sigma` grey levels."""
    offset = _FOG_GREY_LEVEL * (1 - factor)
    faded = map_frames(sequence, lambda image, _: cv2.convertScaleAbs(image, alpha=factor, beta=offset))
    return add_noise(faded, noise_sigma)


def compress_jpeg(sequence: LabelledSequence, quality: float) -> LabelledSequence:
    """Return the sequence after JPEG encoding and decoding at `quality`, 0 to 100."""

    def transcode_frame(image: np.ndarray, _: int) -> np.ndarray:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))

    return map_frames(sequence, transcode_frame)


def resize_frames(sequence: LabelledSequence, width_px: float) -> LabelledSequence:
    """Return the sequence with its frames and intrinsics scaled to `width_px`, at the same aspect ratio."""
    true_camera = sequence.truth.camera
    size = (round(width_px), round(true_camera.height * width_px / true_camera.width))
    resized = map_frames(sequence, lambda image, _: cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return map_cameras(resized, lambda camera: camera.scaled(*size))


def crop_frames(sequence: LabelledSequence, side_fraction: float) -> LabelledSequence:
    """Return the central `side_fraction` of the width and height, which narrows the field of view.

    Cropping reduces the overlap, so pairs are resampled; a panorama has no poses to do so and keeps its list.
    """
    true_camera = sequence.truth.camera
    left = round(true_camera.width * (1 - side_fraction) / 2)
    top = round(true_camera.height * (1 - side_fraction) / 2)
    width = true_camera.width - 2 * left
    height = true_camera.height - 2 * top

    def crop_camera(camera: Camera) -> Camera:
        return replace(camera, width=width, height=height, cx=camera.cx - left, cy=camera.cy - top)

    cropped = map_frames(sequence, lambda image, _: image[top : top + height, left : left + width].copy())
    pairs = sequence.listed_pairs if sequence.is_panorama else None
    return replace(map_cameras(cropped, crop_camera), listed_pairs=pairs)


def map_cameras(sequence: LabelledSequence, transform: Callable[[Camera], Camera]) -> LabelledSequence:
    """Return the sequence with `transform` applied to both the assumed and the true intrinsics."""
    truth = replace(sequence.truth, camera=transform(sequence.truth.camera))
    return replace(sequence, camera=sequence.camera and transform(sequence.camera), truth=truth)


def perturb_focal_length(sequence: LabelledSequence, share: float) -> LabelledSequence:
    """Return the sequence with the assumed focal length multiplied by 1 + `share`."""
    camera = _get_assumed_camera(sequence)
    return replace(sequence, camera=replace(camera, fx=camera.fx * (1 + share), fy=camera.fy * (1 + share)))


def perturb_principal_point(sequence: LabelledSequence, offset_x: float, offset_y: float) -> LabelledSequence:
    """Return the sequence with the assumed principal point shifted by the offsets, in focal lengths."""
    camera = _get_assumed_camera(sequence)
    shifted_camera = replace(camera, cx=camera.cx + offset_x * camera.fx, cy=camera.cy + offset_y * camera.fy)
    return replace(sequence, camera=shifted_camera)


def remove_distortion_model(sequence: LabelledSequence) -> LabelledSequence:
    """Return the sequence with no distortion coefficients in the assumed intrinsics."""
    return replace(sequence, camera=replace(_get_assumed_camera(sequence), distortion=()))


def remove_calibration(sequence: LabelledSequence) -> LabelledSequence:
    """Return the sequence with no assumed intrinsics."""
    return replace(sequence, camera=None)


def add_overlay(sequence: LabelledSequence, share: float = 0.1, seed: int = 0) -> LabelledSequence:
    """Return the sequence with on-screen text, a running timecode, and a textured landing gear.

    `share` is the fraction of the image area that the landing gear covers; 0 adds nothing.
    """
    width = sequence.truth.camera.width
    height = sequence.truth.camera.height
    airframe_texture = _make_patch(width, height, seed)
    airframe_mask = np.zeros((height, width), np.uint8)
    left_triangle = np.array([[0, 1], [0, 1 - 1.3 * share**0.5], [share**0.5 / 1.3, 1]])
    right_triangle = (1, 0) + left_triangle * (-1, 1)
    for triangle in (left_triangle, right_triangle):
        cv2.fillConvexPoly(airframe_mask, (triangle * (width, height)).astype(np.int32), (255,))

    def draw_overlay(image: np.ndarray, index: int) -> np.ndarray:
        image = cv2.copyTo(airframe_texture, airframe_mask, image.copy())
        _draw_outlined_text(image, f"REC {index // 30:04}.{index % 30:02}  ALT 12.4m  BAT 87%", 0.08)
        _draw_outlined_text(image, " " * 11 + "GPS 14 HOME", 0.96)
        return image

    return map_frames(sequence, draw_overlay) if share else sequence


def add_moving_object(
    sequence: LabelledSequence, share: float = 0.25, seed: int = 0, speed: float = 0.006
) -> LabelledSequence:
    """Return the sequence with a rigid textured rectangle that oscillates across the image.

    `share` is the fraction of the image area that it covers; 0 adds nothing. `speed` is its peak horizontal
    speed, in image widths per frame.
    """
    width = sequence.truth.camera.width
    height = sequence.truth.camera.height
    object_size_px = np.array([width, height]) * math.sqrt(share)
    object_texture = _make_patch(object_size_px[0], object_size_px[1], seed)
    phases_rad = np.random.default_rng(seed).uniform(0, math.tau, 2)
    amplitudes_px = ((width, height) - object_size_px) / 2

    def draw_object(image: np.ndarray, index: int) -> np.ndarray:
        angles_rad = phases_rad + index * speed * width / max(amplitudes_px[0], 1) * np.array([1, 0.37])
        left, top = amplitudes_px * (1 + np.sin(angles_rad))
        affine = np.array([[1, 0, left], [0, 1, top]])
        return cv2.warpAffine(object_texture, affine, (width, height), image.copy(), borderMode=cv2.BORDER_TRANSPARENT)

    return map_frames(sequence, draw_object) if share else sequence


def add_far_horizon(sequence: LabelledSequence, height_fraction: float = 0.5, seed: int = 0) -> LabelledSequence:
    """Return the sequence with a texture at infinity in the top `height_fraction` of the image.

    The ground-truth depth remains that of the near scene.
    """
    truth = sequence.truth
    camera = truth.camera
    texture = _make_patch(camera.width, camera.height, seed)
    row_count = round(height_fraction * camera.height)

    def draw_horizon(image: np.ndarray, index: int) -> np.ndarray:
        homography = camera.matrix @ truth.compute_relative_pose(0, index)[0] @ np.linalg.inv(camera.matrix)
        horizon = cv2.warpPerspective(texture, homography, (camera.width, row_count), borderMode=cv2.BORDER_REFLECT)
        return np.vstack([horizon, image[row_count:]])

    return map_frames(sequence, draw_horizon)


def add_rolling_shutter(sequence: LabelledSequence, readout_frames: float) -> LabelledSequence:
    """Return the sequence with a readout time of `readout_frames` frame intervals; still images are unchanged.

    The warp follows the true angular velocity and ignores translation.
    """
    camera = sequence.truth.camera
    size = (camera.width, camera.height)

    def warp_frames() -> Iterator[np.ndarray]:
        # The flow is smooth, so it is computed on a grid at the sample positions of cv2.resize.
        cell_centres = (np.arange(_SHUTTER_GRID_SIZE) + 0.5) / _SHUTTER_GRID_SIZE
        grid = np.dstack(np.meshgrid(cell_centres * camera.width - 0.5, cell_centres * camera.height - 0.5))
        grid = grid.reshape(-1, 2)
        rays = camera.unproject(grid)
        row_delays = readout_frames * (grid[:, 1:] / camera.height - 0.5)
        pixels = np.dstack(np.meshgrid(*map(np.arange, size))).astype(np.float32)
        for index, image in enumerate(sequence.frames()):
            previous_index = max(index - 1, 0)
            next_index = min(index + 1, len(sequence) - 1)
            rotation = sequence.truth.compute_relative_pose(next_index, previous_index)[0]
            angular_velocity = rotations.to_vector(rotation) / max(next_index - previous_index, 1)
            flow = camera.project(rays + np.cross(angular_velocity * row_delays, rays)) - camera.project(rays)
            flow = cv2.resize(flow.reshape(_SHUTTER_GRID_SIZE, _SHUTTER_GRID_SIZE, 2).astype(np.float32), size)
            yield cv2.remap(image, pixels + flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    return replace(sequence, frames=warp_frames) if readout_frames and sequence.is_video else sequence


def _get_assumed_camera(sequence: LabelledSequence) -> Camera:
    return sequence.camera or sequence.truth.camera


def _make_patch(width_px: float, height_px: float, seed: int) -> np.ndarray:
    return cv2.resize(make_texture("blocks", 256, seed), (max(round(width_px), 1), max(round(height_px), 1)))


def _draw_outlined_text(image: np.ndarray, text: str, height_fraction: float) -> None:
    height, width = image.shape[:2]
    origin = (width // 20, int(height_fraction * height))
    for grey_level, thickness_divisor in ((0, 110), (255, 300)):
        thickness = max(width // thickness_divisor, 1)
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, width / 700, (grey_level,), thickness, cv2.LINE_AA)
