import numpy as np
import pytest

from critcam_ros.geometry.plane_fit import fit_plane
from critcam_ros.geometry.plane_kernels import decompose_homography
from critcam_ros.geometry.rotation_fit import fit_rotation

from support.correspondences import PIXEL_ANGLE_RAD, ROTATION, normalize_vectors, observe_points, sample_points


@pytest.mark.parametrize(("translation", "expected"), [((0.03, 0, 0), (0, 0.03)), ((0, 0, 0.03), (0.03, 0.03))])
def test_plane_fit_bounds_axial_baseline_of_frontoparallel_plane(translation, expected):
    points = sample_points(np.random.default_rng(0), depth_range=(1, 1))
    first, second = observe_points(points, np.eye(3), translation)
    assert fit_plane(first, second, np.eye(3), np.ones(100)).axial_baseline_bounds == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("translation", [(0.05, 0, 0), (0, 0, 0.05), (0.02, -0.03, 0.03)])
def test_plane_fit_recovers_baseline_under_rotation(translation):
    first, second = observe_points(sample_points(np.random.default_rng(5), depth_range=(1, 1)), ROTATION, translation)
    rotation = fit_rotation(first, second, np.ones(100), PIXEL_ANGLE_RAD).rotation
    plane = fit_plane(first, second, rotation, np.ones(100))
    assert plane.baseline == pytest.approx(np.linalg.norm(translation), rel=0.06)
    assert plane.squared_residuals.max() < 1e-10


@pytest.mark.parametrize("seed", range(10))
def test_homography_decomposition_contains_true_pose_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    translation = rng.normal(0, 0.2, 3)
    normal = normalize_vectors(np.append(rng.normal(0, 0.3, 2), 1))
    homography = rng.choice([-1, 1]) * rng.uniform(0.1, 10) * (ROTATION + np.outer(translation, normal))
    poses = decompose_homography(homography, normalize_vectors(sample_points(rng)))
    assert len(poses) <= 2
    assert any(np.allclose(pose[0], ROTATION) and np.allclose(pose[1], translation) for pose in poses)


@pytest.mark.parametrize("homography", [ROTATION, np.zeros((3, 3)), np.full((3, 3), np.nan)])
def test_homography_decomposition_is_empty_without_translation(homography):
    assert decompose_homography(homography, np.eye(3)) == []
