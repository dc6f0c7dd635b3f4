import numpy as np

from critcam_ros.frontend.epipolar_inliers import find_epipolar_inliers


def test_epipolar_inliers_exclude_matches_off_their_epipolar_lines():
    generator = np.random.default_rng(0)
    first = generator.uniform(0, 240, (80, 2)).astype(np.float32)
    second = first.copy()
    second[:, 0] += generator.uniform(5, 30, 80)
    second[:10, 1] += generator.uniform(10, 40, 10)
    assert find_epipolar_inliers(first, second, 1.0, 0.999, 500).tolist() == [False] * 10 + [True] * 70


def test_epipolar_inliers_of_shifted_lattice_are_returned_without_opencv_error():
    generator = np.random.default_rng(0)
    for _ in range(300):
        first = (7 * generator.integers(0, (30, 3), (30, 2))).astype(np.float32)
        second = first + np.float32([5, 0])
        second[:3] += 7 * generator.integers(-3, 3, (3, 2))
        assert find_epipolar_inliers(first, second, 1.0, 0.999, 500).shape == (30,)
