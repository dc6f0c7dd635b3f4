import numpy as np
import pytest

from critcam_ros.camera.model import Camera
from critcam_ros.geometry import rotations
from critcam_ros.geometry.self_calibration import (
    FOCAL_LENGTHS,
    REJECTION_CHI_SQUARE,
    evaluate_epipolar_geometry,
    evaluate_rotation,
)
from critcam_ros.geometry.uncalibrated_fit import fit_epipolar_geometry, fit_homography

from support.pixel_matches import make_pixel_matches

CAMERA = Camera.from_fov(320, 240, 60)
FOCAL = CAMERA.focal / 160
TO_PIXELS = np.array([[160, 0, 159.5], [0, 160, 119.5], [0, 0, 1]])


def make_normalized_pair(camera, rotation_vector, translation, **options):
    rng = np.random.default_rng(0)
    pixels, homography = make_pixel_matches(camera, rotation_vector, translation, rng, **options)
    return ((pixels - TO_PIXELS[:2, 2]) / 160).transpose(0, 2, 1), np.linalg.solve(TO_PIXELS, homography @ TO_PIXELS)


def evaluate_moving_camera(rotation_vector, translation):
    points, _ = make_normalized_pair(CAMERA, rotation_vector, translation)
    assumed = np.diag([0.8 * FOCAL, 0.8 * FOCAL, 1])
    homography = assumed @ rotations.from_vector(rotation_vector) @ np.linalg.inv(assumed)
    return evaluate_epipolar_geometry(fit_epipolar_geometry(points, homography, assumed @ translation))


def test_rotation_gives_focal_length_despite_outliers():
    evidence = evaluate_rotation(fit_homography(*make_normalized_pair(CAMERA, (0.05, 0.25, 0), 0)))
    assert evidence.is_informative
    assert FOCAL_LENGTHS[evidence.chi_squares.argmin()] == pytest.approx(FOCAL, rel=0.02)
    assert evidence.radial == pytest.approx(0, abs=0.005)


def test_translation_along_plane_is_uninformative_as_rotation():
    evidence = evaluate_rotation(fit_homography(*make_normalized_pair(CAMERA, (0, 0, 0), (0.2, 0, 0), depth_spread=0)))
    assert not evidence.is_informative


def test_parallax_is_no_rotation():
    assert evaluate_rotation(fit_homography(*make_normalized_pair(CAMERA, (0, 0, 0), (0.1, 0, 0)))) is None


def test_homography_fit_returns_none_for_half_turn():
    assert fit_homography(*make_normalized_pair(CAMERA, (0, 0, np.pi), 0)) is None


def test_general_motion_gives_focal_length_from_wrong_initial_camera():
    evidence = evaluate_moving_camera((0.15, 0.1, 0), (0.1, 0, 0.04))
    assert evidence.is_informative
    assert FOCAL_LENGTHS[evidence.chi_squares.argmin()] == pytest.approx(FOCAL, rel=0.05)


@pytest.mark.parametrize(
    ("rotation_vector", "translation"),
    [((0, 0, 0), (0.1, 0.02, 0.05)), ((0, 0.15, 0), (-np.sin(0.15), 0, 1 - np.cos(0.15)))],
    ids=["translation", "orbit"],
)
def test_degenerate_motion_accepts_wide_range_of_focal_lengths(rotation_vector, translation):
    evidence = evaluate_moving_camera(rotation_vector, translation)
    indices = FOCAL_LENGTHS.searchsorted([0.7 * FOCAL, FOCAL, 1.5 * FOCAL])
    assert evidence.chi_squares[indices].max() < REJECTION_CHI_SQUARE
