"""Random rendered scenarios for training: the motions, lenses and disturbances of ordinary video.

The order of the random draws determines the shipped models.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation import augmentations, dynamic_content, video_effects
from critcam_ros.simulation.sequences import render_sequence

UNKNOWN_LENS_PROBABILITY = 0.45
NOMINAL_FOV_DEG = 70.0
# Renders cycle through these: motions of render_sequence, and the special cases of _sample_motion.
_SCENARIOS = (
    *("yaw", "sideways", "hover", "forward", "yaw", "nadir", "descent", "orbit", "swing", "turn", "swing", "approach"),
    *("planar_survey", "survey", "survey", "turntable", "far_horizon", "far_horizon"),
    *("zoom", "stabilisation", "stabilisation", "blended_frames", "moving_objects", "moving_objects"),
    *("moving_objects", "moving_objects", "moving_objects", "followed_subject", "followed_subject"),
    *("solid_subject", "solid_subject", "approach"),
)


def render_scenario(seed: int, frame_count: int) -> LabelledSequence:
    """Return a rendered video of a random motion, lens and disturbance, with the intrinsics that the gate assumes."""
    rng = np.random.default_rng(seed)
    scenario = _SCENARIOS[seed % len(_SCENARIOS)]
    # With an unknown lens, a planar survey cannot be told from a pan, so the gate must not learn to accept it.
    is_lens_unknown = scenario == "zoom" or (rng.random() < UNKNOWN_LENS_PROBABILITY and scenario != "planar_survey")
    size = [(320, 240), (320, 180), (240, 180), (200, 280)][rng.choice(4, p=[0.25, 0.4, 0.25, 0.1])]
    fov_deg = rng.uniform(15, 35) if scenario == "turntable" else _sample_fov_deg(scenario, is_lens_unknown, rng)
    fov_scale = min(1.0, fov_deg / NOMINAL_FOV_DEG)
    options: dict[str, Any] = {
        "camera": _make_camera(size, fov_deg, rng),
        "speed": rng.uniform(0.005, 0.018) * math.sqrt(fov_scale),
        "yaw_deg": _sample_log_uniform(0.25, 3.5, rng) * fov_scale,
        "shake_deg": _sample_log_uniform(0.01, 0.3, rng) * fov_scale,
    }
    is_handheld = rng.random() < 0.3
    if is_handheld:
        options.update(speed=options["speed"] * rng.uniform(0.2, 0.8), shake_deg=rng.uniform(0.5, 5) * fov_scale)
    motion, overrides = _sample_motion(scenario, fov_scale, rng)
    sequence = render_sequence(motion, seed, frames=frame_count, **(options | overrides))

    if scenario == "far_horizon" or (motion in ("forward", "hover", "yaw") and rng.random() < 0.15):
        if rng.random() < 0.4 and not sequence.truth.camera.fisheye:
            sequence = augmentations.add_far_horizon(sequence, rng.uniform(0.3, 0.6), seed)
        else:
            sequence = dynamic_content.add_clouds(sequence, rng.uniform(0.3, 0.68), rng.uniform(0, 3e-4), seed)
    if scenario in ("moving_objects", "followed_subject"):
        is_translating = motion not in ("hover", "yaw")
        sequence = _add_dynamic_content(sequence, rng, scenario == "followed_subject", is_translating)
    if scenario == "solid_subject":
        sequence = _add_solid_subject(sequence, rng)
    if rng.random() < (0.7 if is_handheld else 0.3):
        sequence = augmentations.add_rolling_shutter(sequence, rng.uniform(0.4, 1))
    if scenario == "zoom" or (is_lens_unknown and rng.random() < 0.08):
        sequence = video_effects.add_zoom(sequence, rng.choice([-1, 1]) * _sample_log_uniform(0.002, 0.02, rng))
    if scenario == "stabilisation":
        sequence = video_effects.add_stabilisation(sequence, rng.uniform(0.015, 0.05), seed)
    if scenario == "blended_frames":
        sequence = video_effects.blend_frames(sequence, rng.uniform(0.3, 1), seed)
    if rng.random() < 0.05:
        is_circular = fov_deg > 100
        sequence = video_effects.add_black_border(
            sequence, rng.uniform(*((0.7, 1) if is_circular else (0.4, 0.8))), is_circular
        )
    if rng.random() < 0.12 and scenario not in ("moving_objects", "followed_subject"):
        sequence = augmentations.add_overlay(sequence, rng.uniform(0.05, 0.13), seed)
    sequence = _degrade_images(sequence, rng)
    return augmentations.remove_calibration(sequence) if is_lens_unknown else _perturb_calibration(sequence, rng)


def render_dominant_object(seed: int, frame_count: int) -> LabelledSequence:
    """Return a video in which a rigid, richly textured object has as many corners as the scene behind it, or more."""
    rng = np.random.default_rng([seed, 8])
    size = [(320, 240), (320, 180), (240, 180)][rng.integers(3)]
    motion = str(rng.choice(["hover", "yaw", "sideways", "forward", "nadir"], p=[0.2, 0.42, 0.16, 0.16, 0.06]))
    options: dict[str, Any] = {
        "camera": _make_camera(size, rng.uniform(35, 95), rng),
        "speed": rng.uniform(0.005, 0.018),
        "yaw_deg": _sample_log_uniform(0.2, 3.0, rng),
        "shake_deg": _sample_log_uniform(0.01, 1.0, rng),
    }
    sequence = render_sequence(motion, seed, frames=frame_count, **options)
    if rng.random() < 0.8:
        sequence = video_effects.fade_regions(sequence, rng.uniform(0.2, 1), rng.uniform(0.03, 0.25), seed)
    area_fraction = rng.uniform(0.15, 0.34)
    speed = _sample_log_uniform(0.003, 0.025, rng)
    if rng.random() < 0.65:
        sequence = augmentations.add_moving_object(sequence, area_fraction, seed, speed)
    else:
        sequence = dynamic_content.add_moving_objects(sequence, 1, area_fraction, speed, seed, True, rng.random() < 0.5)
    is_lens_unknown = rng.random() < 0.3
    return augmentations.remove_calibration(sequence) if is_lens_unknown else _perturb_calibration(sequence, rng)


def render_handheld(seed: int, frame_count: int) -> LabelledSequence:
    """Return a video with large rotations about every axis, a rolling shutter and often a small baseline."""
    rng = np.random.default_rng([seed, 9])
    size = [(320, 240), (320, 180), (240, 180)][rng.integers(3)]
    motion = str(rng.choice(["hover", "sideways", "forward", "descent", "swing"], p=[0.3, 0.2, 0.2, 0.15, 0.15]))
    options: dict[str, Any] = {
        "camera": _make_camera(size, rng.uniform(50, 90), rng),
        "speed": _sample_log_uniform(0.002, 0.016, rng),
        "yaw_deg": rng.uniform(0.2, 2.0),
        "shake_deg": rng.uniform(1, 7),
        "pitch_deg": rng.uniform(20, 65),
        "relief": rng.uniform(0.03, 0.4),
    }
    sequence = render_sequence(motion, seed, frames=frame_count, **options)
    if rng.random() < 0.6:
        sequence = video_effects.fade_regions(sequence, rng.uniform(0.2, 0.7), rng.uniform(0.01, 0.1), seed)
    if rng.random() < 0.35:
        sequence = augmentations.add_far_horizon(sequence, rng.uniform(0.3, 0.6), seed)
    if rng.random() < 0.75:
        sequence = augmentations.add_rolling_shutter(sequence, rng.uniform(0.4, 1))
    if rng.random() < 0.35:
        sequence = augmentations.add_overlay(sequence, rng.uniform(0.05, 0.13), seed)
    sequence = _degrade_images(sequence, rng)
    is_lens_unknown = rng.random() < UNKNOWN_LENS_PROBABILITY
    return augmentations.remove_calibration(sequence) if is_lens_unknown else _perturb_calibration(sequence, rng)


def render_stabilised_survey(seed: int, frame_count: int) -> LabelledSequence:
    """Return a flight over flat ground with a gimbal and a known lens, whose flow is almost exactly uniform."""
    rng = np.random.default_rng([seed, 11])
    width, height = [(320, 240), (320, 180), (240, 180)][rng.integers(3)]
    options: dict[str, Any] = {
        "camera": replace(Camera.from_fov(width, height, rng.uniform(45, 95)), source="calibration"),
        "speed": rng.uniform(0.005, 0.015),
        "shake_deg": _sample_log_uniform(0.001, 0.05, rng),
        "pitch_deg": 90 - _sample_log_uniform(0.01, 1, rng),
        "relief": 0.0,
        "noise": rng.uniform(0, 1.5),
    }
    sequence = render_sequence(str(rng.choice(["nadir", "sideways"])), seed, frames=frame_count, **options)
    return _perturb_calibration(sequence, rng)


def render_wide_angle_pan(seed: int, frame_count: int) -> LabelledSequence:
    """Return a pure rotation through an unknown rectilinear lens, whose edges stretch as a near scene does."""
    rng = np.random.default_rng([seed, 12])
    width, height = [(320, 240), (320, 180)][rng.integers(2)]
    options: dict[str, Any] = {
        "camera": Camera.from_fov(width, height, rng.uniform(110, 155)),
        "yaw_deg": rng.uniform(1, 4),
        "shake_deg": _sample_log_uniform(0.02, 0.5, rng),
        "pitch_deg": rng.uniform(5, 40),
    }
    return augmentations.remove_calibration(render_sequence("yaw", seed, frames=frame_count, **options))


def render_photos(seed: int) -> LabelledSequence:
    """Return consecutive photos with about 60% overlap and inexact intrinsics: a panorama, a walk or a survey."""
    rng = np.random.default_rng([seed, 1])
    size = [(320, 240), (240, 320), (320, 200)][rng.integers(3)]
    fov_deg = rng.uniform(25, 85)
    options: dict[str, Any] = {"camera": _make_camera(size, fov_deg, rng), "frames": 8, "shake_deg": 2.0}
    if rng.random() < 0.25:
        speed = _sample_log_uniform(0.05, 0.35, rng) * fov_deg / NOMINAL_FOV_DEG
        sequence = render_sequence(str(rng.choice(["nadir", "sideways", "orbit"])), seed, speed=speed, **options)
    else:
        tripod_speed = 0.0
        handheld_speed = rng.uniform(0.002, 0.009)
        walking_speed = rng.uniform(0.06, 0.2)
        speed = rng.choice([tripod_speed, handheld_speed, walking_speed], p=[0.42, 0.43, 0.15])
        sequence = render_sequence("swing", seed, speed=speed, yaw_deg=fov_deg * rng.uniform(0.25, 0.55), **options)
    sequence = replace(sequence, listed_pairs=[(index, index + 1, "") for index in range(len(sequence) - 1)])
    sequence = augmentations.remove_distortion_model(sequence)
    sequence = augmentations.perturb_principal_point(sequence, *rng.normal(0, 0.012, 2))
    if rng.random() < 0.3:
        return augmentations.remove_calibration(sequence)
    return augmentations.perturb_focal_length(sequence, rng.uniform(-0.1, 0.1))


def apply_random_augmentations(
    sequence: LabelledSequence, rng: np.random.Generator, is_lens_unknown: bool
) -> LabelledSequence:
    """Return a real sequence with random dynamic content, image degradation and calibration error."""
    content_quantile = rng.random()
    if content_quantile < 0.25:
        seed = int(rng.integers(1 << 30))
        sequence = augmentations.add_moving_object(sequence, rng.uniform(0.12, 0.3), seed, rng.uniform(0.002, 0.012))
    elif content_quantile < 0.4:
        sequence = augmentations.add_overlay(sequence, rng.uniform(0.05, 0.13), int(rng.integers(1 << 30)))
    sequence = _degrade_images(sequence, rng)
    return augmentations.remove_calibration(sequence) if is_lens_unknown else _perturb_calibration(sequence, rng)


def _sample_fov_deg(scenario: str, is_lens_unknown: bool, rng: np.random.Generator) -> float:
    lens_quantile = rng.random()
    is_panning = scenario in ("yaw", "followed_subject", "solid_subject", "zoom", "stabilisation", "moving_objects")
    if lens_quantile < (0.5 if is_lens_unknown and is_panning else 0.13):
        return _sample_log_uniform(9 if is_panning else 20, 45, rng)
    return rng.uniform(100, 160) if lens_quantile > 0.86 else rng.uniform(45, 100)


def _make_camera(size: tuple[int, int], fov_deg: float, rng: np.random.Generator) -> Camera:
    """Return a calibrated camera: a fisheye above 110 degrees, else a pinhole that may have barrel distortion."""
    camera = replace(Camera.from_fov(*size, fov_deg), source="calibration")
    barrel = rng.random() * (rng.random() < 0.5)
    if fov_deg > 110:
        focal = size[0] / math.radians(fov_deg)
        return replace(camera, fx=focal, fy=focal, fisheye=True)
    return replace(camera, distortion=(-0.22 * barrel, 0.06 * barrel, 0.0, 0.0)) if barrel else camera


def _sample_motion(scenario: str, fov_scale: float, rng: np.random.Generator) -> tuple[str, dict[str, Any]]:
    """Return the scenario's motion, and the arguments of render_sequence that it overrides."""
    match scenario:
        case "swing":  # a handheld panorama, or a rotation with a true baseline
            handheld_speed = rng.uniform(2e-4, 8e-4) * fov_scale
            return "swing", {"speed": rng.choice([handheld_speed, rng.uniform(2e-3, 8e-3)], p=[0.55, 0.45])}
        case "planar_survey":  # nadir over a plane: the translation whose flow is closest to that of a rotation
            pitch_deg = rng.uniform(88, 90)
            return "nadir", {"relief": 0.0, "pitch_deg": pitch_deg, "noise": rng.uniform(0, 1.5), "shake_deg": 0.1}
        case "survey":  # nadir over low houses and trees
            options = {"relief": _sample_log_uniform(0.02, 0.2, rng), "speed": rng.uniform(0.012, 0.05)}
            return "nadir", options | {"pitch_deg": rng.uniform(80, 90), "shake_deg": rng.uniform(0.05, 1)}
        case "approach":  # towards a slanted surface, which is close to a zoom
            options = {"pitch_deg": rng.uniform(35, 70), "relief": rng.uniform(0.05, 0.4)}
            return str(rng.choice(["forward", "descent"])), options
        case "blended_frames":
            motion = str(rng.choice(["yaw", "sideways", "forward"], p=[0.8, 0.1, 0.1]))
            return motion, {"yaw_deg": rng.uniform(0.6, 3) * fov_scale}
        case "turntable":  # a telephoto camera fixating a shallow object: a large baseline with little flow
            relief = rng.uniform(0.04, 0.25)
            return "orbit", {"relief": relief, "pitch_deg": rng.uniform(25, 50), "shake_deg": 0.05, "speed": 0.012}
        case "far_horizon":
            motion = str(rng.choice(["forward", "forward", "sideways"]))
            return motion, {"speed": _sample_log_uniform(0.004, 0.04, rng), "shake_deg": 0.1}
        case "zoom" | "stabilisation":
            return str(rng.choice(["hover", "yaw", "yaw", "forward", "sideways"], p=[0.3, 0.3, 0.24, 0.08, 0.08])), {}
        case "moving_objects":
            return str(rng.choice(["hover", "yaw", "sideways", "forward"], p=[0.42, 0.32, 0.13, 0.13])), {}
        case "solid_subject":
            motion = str(rng.choice(["yaw", "hover"], p=[0.7, 0.3]))
            return motion, {"yaw_deg": _sample_log_uniform(0.5, 5, rng) * fov_scale, "pitch_deg": rng.uniform(10, 35)}
        case "followed_subject":
            return str(rng.choice(["yaw", "forward"], p=[0.8, 0.2])), {}
        case _:
            return scenario, {}


def _add_dynamic_content(
    sequence: LabelledSequence, rng: np.random.Generator, is_followed: bool, is_translating: bool
) -> LabelledSequence:
    # An object that hides a translating camera's scene would teach the classifier to accept objects.
    max_area_fraction = 0.28 if is_translating else 0.55
    if not is_translating and rng.random() < 0.3:  # asphalt or a wall, with fewer corners than the objects
        sequence = augmentations.reduce_contrast(sequence, rng.uniform(0.05, 0.2))
    seed = int(rng.integers(1 << 30))
    speed = _sample_log_uniform(0.0007, 0.025, rng)
    content = "subject" if is_followed else rng.choice(["board", "subject", "crowd", "traffic", "waves"])
    match content:
        case "board":
            return augmentations.add_moving_object(sequence, rng.uniform(0.18, 0.32), seed, rng.uniform(0.002, 0.01))
        case "subject":
            is_rigid = rng.random() < 0.4
            area_fraction = rng.uniform(0.15, max_area_fraction)
            speed *= 0.4 if is_followed else 1
            return dynamic_content.add_moving_objects(sequence, 1, area_fraction, speed, seed, is_rigid, is_followed)
        case "waves":
            return dynamic_content.add_waves(sequence, rng.uniform(0.25, 0.65), rng.uniform(0.002, 0.012), seed)
        case _:
            object_count = int(rng.integers(2, 9))
            area_fraction = rng.uniform(0.15, max_area_fraction)
            return dynamic_content.add_moving_objects(
                sequence, object_count, area_fraction, speed, seed, content == "traffic"
            )


def _add_solid_subject(sequence: LabelledSequence, rng: np.random.Generator) -> LabelledSequence:
    seed = int(rng.integers(1 << 30))
    if rng.random() < 0.4:  # a fast pan blurs only the background
        sequence = augmentations.add_motion_blur(sequence, rng.uniform(4, 20), seed)
    options: dict[str, Any] = {
        "speed": _sample_log_uniform(0.003, 0.04, rng),
        "relief": rng.uniform(0.05, 0.3),
        "shake_deg": 0.2,
    }
    camera = _make_camera((sequence.truth.camera.width, sequence.truth.camera.height), rng.uniform(20, 60), rng)
    subject = render_sequence(
        "orbit", seed, frames=len(sequence), camera=camera, pitch_deg=rng.uniform(25, 50), **options
    )
    return dynamic_content.add_solid_subject(sequence, subject, rng.uniform(0.2, 0.6), seed)


def _degrade_images(sequence: LabelledSequence, rng: np.random.Generator) -> LabelledSequence:
    seed = int(rng.integers(1 << 30))
    degradation_quantile = rng.random()
    if degradation_quantile < 0.13:
        return augmentations.add_motion_blur(sequence, rng.uniform(2, 18), seed)
    if degradation_quantile < 0.2:
        return video_effects.blend_frames(sequence, rng.uniform(0.3, 1), seed) if sequence.is_video else sequence
    if degradation_quantile < 0.3:
        return augmentations.add_noise(sequence, rng.uniform(2, 10), seed)
    if degradation_quantile < 0.4:
        return augmentations.compress_jpeg(sequence, rng.uniform(15, 50))
    if degradation_quantile < 0.47:
        return augmentations.reduce_contrast(sequence, rng.uniform(0.15, 0.5))
    return sequence


def _perturb_calibration(sequence: LabelledSequence, rng: np.random.Generator) -> LabelledSequence:
    """Return the sequence with exact intrinsics, or with the errors of an estimate or a stale calibration."""
    if rng.random() < 0.4:
        return sequence
    if rng.random() < 0.5:
        sequence = augmentations.remove_distortion_model(sequence)
    sequence = augmentations.perturb_focal_length(sequence, rng.uniform(-0.13, 0.13))
    assert sequence.camera
    return replace(sequence, camera=replace(sequence.camera, source=str(rng.choice(["calibration", "fov"]))))


def _sample_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
