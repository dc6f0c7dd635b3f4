import numpy as np
import pytest

from critcam_ros.frontend.alignment import apply_homography
from critcam_ros.frontend.dominant_motion import find_dominant_motion, fit_homography
from critcam_ros.frontend.point_kernels import compute_extent

HOMOGRAPHY = np.array([[1.1, 0.1, -20], [-0.1, 1.05, 8], [6e-4, -3e-4, 1]])
PIXELS = np.random.default_rng(1).uniform(0, (320, 240), (100, 2)).astype(np.float32)


def test_find_dominant_motion_prefers_widespread_group_to_larger_compact_group():
    first = np.random.default_rng(0).uniform(0, (320, 240), (160, 2)).astype(np.float32)
    first[:90] = first[:90] / 2 + 20
    second = first + np.float32(np.where(np.arange(160)[:, None] < 90, (-8, 3), (12, 0)))
    motion = find_dominant_motion(first, second, 320 * 240)
    assert motion.plane_mask.tolist() == [False] * 90 + [True] * 70
    assert apply_homography(first[90:], motion.homography) == pytest.approx(second[90:], abs=0.01)


@pytest.mark.parametrize("outlier_count", [0, 50])
def test_fit_homography_averages_noise_and_excludes_outliers(outlier_count):
    rng = np.random.default_rng(0)
    expected = apply_homography(PIXELS, HOMOGRAPHY)
    second = expected + rng.normal(0, 0.3, expected.shape)
    second[:outlier_count] += rng.uniform(8, 60, (outlier_count, 2)) * rng.choice((-1, 1), (outlier_count, 2))
    motion = fit_homography(PIXELS, second)
    assert np.array_equal(motion.plane_mask, np.arange(100) >= outlier_count)
    assert np.abs(apply_homography(PIXELS, motion.homography) - expected).mean() < 0.12


@pytest.mark.parametrize(
    "second",
    [PIXELS * (-1, 1), PIXELS * (1, 0), PIXELS / 10, PIXELS * np.nan, PIXELS * 1e30],
    ids=["mirrored", "collinear", "collapsed", "nan", "huge"],
)
def test_fit_homography_returns_none_for_degenerate_matches(second):
    assert fit_homography(PIXELS, second) is None


@pytest.mark.parametrize("count", [3, 7, 60])
def test_compute_extent_is_product_of_trimmed_ranges_of_selected_pixels(count):
    mask = np.arange(100) >= 100 - count
    ordered = np.sort(PIXELS[mask].round(-1), axis=0)
    trim_count = count // 6
    sides = (ordered[-1 - trim_count] - ordered[trim_count]) * (count + 1) / (count - 1 - 2 * trim_count)
    assert compute_extent(PIXELS.round(-1), mask) == pytest.approx(sides.prod())
