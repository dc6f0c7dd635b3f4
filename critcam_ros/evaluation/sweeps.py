"""The disturbances that `critcam characterize` applies, and their levels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.frontend.working_image import MIN_SIDE
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation import augmentations

RENDER_SIZE = (640, 480)


@dataclass(frozen=True)
class Sweep:
    """One disturbance at several levels. Level 0 is the undisturbed clip."""

    unit: str
    levels: Sequence[float]
    nominal_level: float  # the envelope grows from the level nearest to this one
    disturb: Callable[[LabelledSequence, float], LabelledSequence | None]  # None for a level that is out of reach
    make_render_options: Callable[[float], dict[str, Any]] | None = None  # if set, rendered clips are rendered again
    injects_outliers: bool = False  # the level is the fraction of a pair's matches that are displaced
    evaluates_pairs: bool = True
    is_modelled: bool = True  # the covariance's assumptions hold: correct intrinsics and matches, and a rigid scene


def _crop_to_fov(sequence: LabelledSequence, fov_deg: float) -> LabelledSequence | None:
    camera = sequence.truth.camera
    half_angle_rad = math.radians(fov_deg) / 2
    edge_x = camera.project(np.array([math.sin(half_angle_rad), 0, math.cos(half_angle_rad)]))[0, 0]
    width_fraction = (edge_x - camera.cx) * 2 / camera.width
    return augmentations.crop_frames(sequence, width_fraction) if 0 < width_fraction <= 1 else None


def _make_fov_options(fov_deg: float) -> dict[str, Any]:
    return {"camera": replace(Camera.from_fov(*RENDER_SIZE, fov_deg), source="calibration")}


def _downscale_frames(sequence: LabelledSequence, width: float) -> LabelledSequence | None:
    camera = sequence.truth.camera
    is_reachable = width <= camera.width and camera.height * width / camera.width >= MIN_SIDE
    return augmentations.resize_frames(sequence, width) if is_reachable else None


def _subsample_to_speed(sequence: LabelledSequence, speed: float) -> LabelledSequence | None:
    """Drop frames until the median baseline ratio between consecutive ones is about `speed`."""
    ratios = [sequence.truth.compute_baseline_ratio(frame - 1, frame) for frame in range(1, len(sequence))]
    original_speed = float(np.median([ratio for ratio in ratios if ratio > 0] or [math.inf]))
    step = speed / original_speed
    return augmentations.slice_frames(sequence, step=round(step)) if 0.7 < step < len(sequence) / 3 else None


def _make_speed_options(speed: float) -> dict[str, Any]:
    return {"speed": speed, "yaw_deg": 100 * speed, "frames": min(40, round(1 / speed) + 6)}


SWEEPS = {
    "noise": Sweep("sigma, grey levels", (0, 10, 20, 40, 80), 0, augmentations.add_noise),
    "blur": Sweep("sigma, pixels", (0, 2, 4, 8, 16), 0, augmentations.add_defocus),
    "motion-blur": Sweep("maximum blur length, pixels", (0, 8, 16, 24, 32), 0, augmentations.add_motion_blur),
    "exposure": Sweep("stops", (-5, -4, -2, 0, 1, 2), 0, augmentations.shift_exposure),
    "flicker": Sweep("amplitude, stops", (0, 1, 2), 0, augmentations.add_flicker),
    "jpeg": Sweep("quality", (3, 10, 50), 100, augmentations.compress_jpeg),
    "texture": Sweep("relative contrast", (0.03, 0.06, 0.12, 0.5), 1, augmentations.reduce_contrast),
    "resolution": Sweep("width, pixels", (48, 80, 160, 320), 640, _downscale_frames),
    "field-of-view": Sweep("horizontal, degrees", (15, 30, 50, 110, 180), 50, _crop_to_fov, _make_fov_options),
    "speed": Sweep(
        "scene depths per frame",
        (0.02, 0.1, 0.2, 0.4),
        0,
        _subsample_to_speed,
        _make_speed_options,
        evaluates_pairs=False,
    ),
    "outliers": Sweep(
        "outlier ratio",
        (0, 0.1, 0.2, 0.3, 0.4),
        0,
        lambda sequence, _: sequence,
        injects_outliers=True,
        is_modelled=False,
    ),
    "overlay": Sweep("airframe's image fraction", (0, 0.1, 0.25), 0, augmentations.add_overlay, is_modelled=False),
    "moving-object": Sweep(
        "image fraction", (0, 0.1, 0.25, 0.4), 0, augmentations.add_moving_object, is_modelled=False
    ),
    "calibration": Sweep(
        "relative focal length error",
        (-0.3, -0.2, -0.1, 0, 0.1, 0.3),
        0,
        augmentations.perturb_focal_length,
        is_modelled=False,
    ),
    "rolling-shutter": Sweep(
        "readout, frame intervals", (0, 1, 3), 0, augmentations.add_rolling_shutter, is_modelled=False
    ),
}
