import math

import numpy as np
import pytest

from critcam_ros.geometry import rotations
from critcam_ros.geometry.ellipsoids import compute_pair_metrics


def compute_shape_metrics(covariances):
    """Return the (4, n) R, K, V and S of each of (n, 3, 3) covariances."""
    count = len(covariances)
    rows = [compute_pair_metrics(np.ones(count), covariances, 1, mask) for mask in np.eye(count, dtype=bool)]
    return np.array([[row[name] for row in rows] for name in "RKVS"])


def test_shape_metrics_of_sphere_match_closed_form():
    assert compute_shape_metrics(4 * np.eye(3)[None])[:, 0] == pytest.approx([1, 1, 4 / 3 * math.pi * 8, 1])


def test_shape_metrics_of_prolate_spheroid_match_closed_form():
    axes = rotations.from_vector([0.3, 0.5, -0.2])
    covariance = axes @ np.diag([25.0, 1, 1]) @ axes.T
    roundness, alternative_roundness, volume, sphericity = compute_shape_metrics(covariance[None])[:, 0]
    eccentricity = math.sqrt(1 - 1 / 25)
    area = 2 * math.pi * (1 + 5 / eccentricity * math.asin(eccentricity))
    assert (roundness, alternative_roundness, volume) == pytest.approx((1 / 5, 1 / 25, 20 / 3 * math.pi))
    assert sphericity == pytest.approx(math.pi ** (1 / 3) * (6 * volume) ** (2 / 3) / area, rel=0.012)


def test_pair_metrics_are_medians_except_r_mean():
    covariances = np.array([np.diag([major**2, 1.0, 1.0]) for major in (2, 4, 100)])
    metrics = compute_pair_metrics(np.array([3.0, 5, 90]), covariances, noise_rad=2)
    expected = {"R": 1 / 4, "R_mean": (1 / 2 + 1 / 4 + 1 / 100) / 3, "V": 16 / 3 * math.pi / 8, "D": 5}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_shape_metrics_recover_semi_axes_of_rotated_ellipsoids(seed):
    rng = np.random.default_rng(seed)
    semi_axes = np.sort(np.exp(rng.uniform(-2, 2, (50, 3))))
    frames = np.array([rotations.from_vector(vector) for vector in rng.normal(size=(50, 3))])
    metrics = compute_shape_metrics(frames * semi_axes[:, None] ** 2 @ frames.transpose(0, 2, 1))
    minor, middle, major = semi_axes.T
    expected = [minor / major, minor * middle / major**2, 4 / 3 * math.pi * minor * middle * major]
    assert metrics[:3] == pytest.approx(np.array(expected), rel=1e-6)


def test_shape_metrics_keep_relative_precision_for_needle_along_ray():
    roundness, alternative_roundness, _, _ = compute_shape_metrics(np.diag([1.0, 4e-12, 1e-12])[None])[:, 0]
    assert (roundness, alternative_roundness) == pytest.approx((1e-6, 2e-12), rel=1e-6, abs=0)
