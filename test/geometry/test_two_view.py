import math
from itertools import pairwise

import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.geometry import rotations
from critcam_ros.geometry.covariance import NOISE_INFLATION
from critcam_ros.geometry.plane_fit import fit_plane
from critcam_ros.geometry.rotation_fit import fit_rotation
from critcam_ros.geometry.two_view import refine_two_view, solve_two_view
from critcam_ros.geometry.two_view_adjustment import adjust_two_view
from critcam_ros.geometry.two_view_kernels import RectifiedBearings, make_rectifying_frames

from support.correspondences import (
    NOISE_FLOOR_RAD,
    PIXEL_ANGLE_RAD,
    ROTATION,
    normalize_vectors,
    observe_points,
    sample_points,
)


def solve_with_homography(first, second, focal_sigma=0.0):
    weights = np.ones(len(first))
    rotation = fit_rotation(first, second, weights, NOISE_FLOOR_RAD).rotation
    homography = fit_plane(first, second, rotation, weights).homography
    return solve_two_view(first, second, PIXEL_ANGLE_RAD, focal_sigma, homography)


@pytest.mark.parametrize("seed", range(5))
def test_adjustment_normal_matrix_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    translation = rng.normal(0, 0.15, 3)
    first, second = observe_points(sample_points(rng, 12), ROTATION, translation, rng, 2)
    rectified = RectifiedBearings(first, second, make_rectifying_frames(ROTATION, translation))
    adjustment = adjust_two_view(rectified, NOISE_FLOOR_RAD)

    def compute_residuals(step):
        first_rays = first @ (rotations.from_vector([*step[:2], 0]) @ adjustment.frames[0]).T
        second_rays = second @ (rotations.from_vector(step[2:]) @ adjustment.frames[1]).T
        return np.cross(first_rays, second_rays)[:, 2] / np.sqrt(2 - first_rays[:, 2] ** 2 - second_rays[:, 2] ** 2)

    jacobian = np.array([compute_residuals(step) - compute_residuals(-step) for step in 1e-6 * np.eye(5)]) / 2e-6
    expected = (jacobian * adjustment.weights) @ jacobian.T + adjustment.noise_rad**2 * np.eye(5)
    z_scores = compute_residuals(np.zeros(5)) / adjustment.noise_rad
    assert adjustment.weights == pytest.approx((16 / (16 + z_scores**2)) ** 2)
    assert np.linalg.inv(adjustment.inverse_normal_matrix) == pytest.approx(expected, abs=1e-6)


def test_two_view_rejects_bearing_arrays_of_different_lengths():
    first, second = observe_points(sample_points(np.random.default_rng(0)), ROTATION, [0.2, 0, 0])
    with pytest.raises(ValueError, match=r"shape \(50, 3\); expected 300 items"):
        refine_two_view(first, second[:50], ROTATION, np.array([1.0, 0, 0]), NOISE_FLOOR_RAD)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("has_homography", [False, True])
def test_two_view_recovers_pose_and_points_with_outliers(seed, has_homography):
    rng = np.random.default_rng(seed)
    points = sample_points(rng)
    direction = normalize_vectors(rng.normal(size=3))
    first, second = observe_points(points, ROTATION, 0.15 * direction, rng, 0.1)
    second[:20] = normalize_vectors(second[:20] + rng.normal(0, 15 * PIXEL_ANGLE_RAD, (20, 3)))
    if has_homography:
        geometry = solve_with_homography(first, second)
    else:
        geometry = solve_two_view(first, second, PIXEL_ANGLE_RAD)
    assert rotations.compute_angle_deg(geometry.rotation @ ROTATION.T) < 0.2
    assert geometry.translation @ direction > 0.999
    assert geometry.inliers[20:].mean() > 0.93
    assert geometry.inliers[:20].mean() < 0.2
    assert np.median(np.linalg.norm(0.15 * geometry.points - points, axis=1)[20:]) < 0.03


def test_two_view_solves_fisheye_bearings_beyond_90_degrees():
    rng = np.random.default_rng(0)
    points = sample_points(rng, camera=Camera.from_fov(300, 300, 190))
    geometry = solve_with_homography(*observe_points(points, ROTATION, [0, 0.1, 0], rng, 0.1))
    assert (points[:, 2] < 0).any()
    assert geometry.metrics["D"] == pytest.approx(np.median(np.linalg.norm(points, axis=1)) / 0.1, rel=0.05)


@pytest.mark.parametrize("translation", [(0.06, 0, 0), (0.1, 0.2, 0), (0, 0, -0.06), (0.3, 0, 0.1)])
def test_two_view_resolves_planar_pose_ambiguity(translation):
    rng = np.random.default_rng(1)
    points = sample_points(rng, depth_range=(1, 1))
    geometry = solve_with_homography(*observe_points(points, ROTATION, translation, rng, 0.05))
    assert geometry.translation @ normalize_vectors(np.array(translation)) > 0.98


def test_metrics_are_finite_and_monotonic_as_baseline_vanishes():
    rng = np.random.default_rng(2)
    points = sample_points(rng)
    series = [
        solve_with_homography(*observe_points(points, ROTATION, [baseline, 0, 0], rng, 0.1)).metrics
        for baseline in (0.2, 0.05, 0.01, 0)
    ]
    assert np.isfinite([list(metrics.values()) for metrics in series]).all()
    assert all(wide["V"] < narrow["V"] and wide["D"] < narrow["D"] for wide, narrow in pairwise(series))
    assert series[0]["K"] > series[1]["K"] > series[2]["K"]


def test_two_view_puts_points_far_away_for_identical_views():
    bearings = normalize_vectors(sample_points(np.random.default_rng(0)))
    assert solve_with_homography(bearings, bearings).metrics["D"] > 1000


@pytest.mark.parametrize("focal_sigma", [0.0, 0.01])
def test_propagated_covariance_matches_monte_carlo(focal_sigma):
    rng = np.random.default_rng(3)
    points = sample_points(rng, 40)
    translation = np.array([0.2, 0.03, 0.08])
    trials = []
    for _ in range(400):
        focal_factor = math.exp(rng.normal(0, focal_sigma))
        views = observe_points(points, ROTATION, translation, rng, 0.2)
        first, second = (normalize_vectors(bearings * (focal_factor, focal_factor, 1)) for bearings in views)
        trials.append(solve_with_homography(first, second, focal_sigma * NOISE_INFLATION))
    errors = np.array([trial.points for trial in trials]) - points / np.linalg.norm(translation)
    empirical = np.einsum("rni,rnj->nij", errors, errors) / len(trials)
    propagated = np.mean([trial.covariances for trial in trials], axis=0) / NOISE_INFLATION**2
    sigma_ratios = np.sqrt(np.linalg.eigvalsh(empirical) / np.linalg.eigvalsh(propagated))
    assert np.median(sigma_ratios, axis=0) == pytest.approx(1, abs=0.15)
    assert np.mean([trial.noise_rad for trial in trials]) == pytest.approx(0.2 * PIXEL_ANGLE_RAD, rel=0.12)
    assert np.mean([trial.inliers.mean() for trial in trials]) > 0.96


@pytest.mark.parametrize("seed", range(5))
def test_fits_return_for_repeated_and_collinear_points(seed):
    rng = np.random.default_rng(seed)
    points = np.column_stack([rng.integers(0, seed + 1, 30) / 10, np.zeros(30), np.ones(30)])
    geometry = solve_with_homography(*observe_points(points, ROTATION, [0.1, 0, 0]))
    assert geometry is None or np.isfinite(list(geometry.metrics.values())).all()
