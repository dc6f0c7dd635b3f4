import math
from dataclasses import replace

import numpy as np
import pytest

from critcam_ros.geometry import rotations
from critcam_ros.geometry.rotation_fit import fit_intrinsics, fit_rotation

from support.correspondences import (
    CAMERA,
    NOISE_FLOOR_RAD,
    PIXEL_ANGLE_RAD,
    ROTATION,
    normalize_vectors,
    observe_points,
    sample_points,
)


def test_rotation_fit_ignores_moving_third_of_points():
    rng = np.random.default_rng(4)
    first, second = observe_points(sample_points(rng), ROTATION, 0, rng, 0.05)
    second[:33] = normalize_vectors(second[:33] + np.array([2 * PIXEL_ANGLE_RAD, 0, 0]))
    fit = fit_rotation(first, second, np.ones(100), NOISE_FLOOR_RAD)
    assert np.sqrt(np.median(fit.squared_residuals[33:])) < 0.4 * PIXEL_ANGLE_RAD


def fit_planar_scene(
    true_camera=CAMERA, assumed_camera=CAMERA, yaw_rad=0.0, translation=0, readout_rotation_rad=0.0, shear=0.0
):
    """Return the median residual of the intrinsics fit divided by that of the rotation fit, and the intrinsics fit."""
    points = sample_points(np.random.default_rng(6), 100, (1, 1), true_camera)
    views = observe_points(points, rotations.from_vector([0, yaw_rad, 0]), translation)
    pixels = [true_camera.project(bearings) for bearings in views]
    pixels[1][:, 0] += shear * (pixels[1][:, 1] - true_camera.cy)
    first, second = map(assumed_camera.unproject, pixels)
    initial_fit = fit_rotation(first, second, np.ones(100), NOISE_FLOOR_RAD)
    fit = fit_intrinsics(first, second, initial_fit, assumed_camera, readout_rotation_rad, NOISE_FLOOR_RAD)
    return math.sqrt(np.median(fit.squared_residuals) / np.median(initial_fit.squared_residuals)), fit


@pytest.mark.parametrize("factor", [0.2, 0.4, 0.75, 0.9, 1.1, 1.4])
def test_intrinsics_fit_recovers_focal_length_from_pure_rotation(factor):
    assumed_camera = replace(CAMERA, fx=260 * factor, fy=260 * factor, source="guess")
    residual_ratio, fit = fit_planar_scene(assumed_camera=assumed_camera, yaw_rad=0.25)
    assert residual_ratio < 0.1
    assert factor * math.exp(fit.log_focal_ratio) == pytest.approx(1, abs=0.02)


def test_intrinsics_fit_absorbs_unmodelled_distortion():
    residual_ratio, _ = fit_planar_scene(true_camera=replace(CAMERA, distortion=(-0.2, 0.04, 0, 0)), yaw_rad=0.2)
    assert residual_ratio < 0.15


def test_intrinsics_fit_absorbs_shear_only_with_readout_rotation():
    assert fit_planar_scene(readout_rotation_rad=0.06, shear=0.03)[0] < 0.15
    assert fit_planar_scene(readout_rotation_rad=0.0, shear=0.03)[0] > 0.8


@pytest.mark.parametrize("translation", [(0.05, 0, 0), (0, 0, -0.05)])
def test_intrinsics_fit_does_not_absorb_translation_over_plane(translation):
    residual_ratio, _ = fit_planar_scene(translation=translation)
    assert residual_ratio > 0.2


@pytest.mark.parametrize(("zoom", "shift_px"), [(1.06, 0), (1.0, 10), (0.95, -6)])
def test_image_warp_fit_absorbs_zoom_and_shift(zoom, shift_px):
    points = sample_points(np.random.default_rng(6))
    first, second = observe_points(points, rotations.from_vector([0, 0.1, 0]), 0)
    centre = np.array([CAMERA.cx, CAMERA.cy])
    second = CAMERA.unproject(centre + zoom * (CAMERA.project(second) - centre) + shift_px)
    initial_fit = fit_rotation(first, second, np.ones(100), NOISE_FLOOR_RAD)
    fit = fit_intrinsics(first, second, initial_fit, CAMERA, 0.0, NOISE_FLOOR_RAD)
    assert np.median(fit.warp_squared_residuals) < (0.15 * PIXEL_ANGLE_RAD) ** 2
    assert np.median(fit.squared_residuals) > (0.4 * PIXEL_ANGLE_RAD) ** 2
    assert fit.log_zoom == pytest.approx(math.log(zoom), abs=0.01)


@pytest.mark.parametrize("seed", range(10))
def test_nearest_rotation_matches_singular_value_decomposition(seed):
    matrix = np.random.default_rng(seed).normal(size=(3, 3))
    left, _, right = np.linalg.svd(matrix)
    expected = left * (1, 1, np.linalg.det(left @ right)) @ right
    assert rotations.project_to_rotation(matrix) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("angle_rad", [0, 1e-6, 1, math.pi])
def test_rotation_fit_recovers_exact_rotation_of_any_angle(angle_rad):
    rng = np.random.default_rng(0)
    rotation = rotations.from_vector(angle_rad * normalize_vectors(rng.normal(size=3)))
    fit = fit_rotation(*observe_points(sample_points(rng), rotation, 0), np.ones(100, bool), NOISE_FLOOR_RAD)
    assert fit.rotation == pytest.approx(rotation, abs=1e-12)
