import cv2
import numpy as np
import pytest

from critcam_ros import Camera, InputError

PINHOLE = Camera(640, 480, 500, 505, 322, 236)
BARREL = Camera(640, 480, 460, 458, 330, 245, (-0.28, 0.07, 2e-4, -1e-4))
RATIONAL = Camera(640, 480, 420, 420, 320, 240, (0.4, -0.1, 1e-3, 5e-4, 0.01, 0.6, -0.08, 0.0))
FISHEYE = Camera(640, 480, 200, 200, 320, 240, (0.01, -0.004, 1e-3, -1e-4), fisheye=True)


def sample_pixels(camera, count=200):
    return np.random.default_rng(0).uniform(0, (camera.width, camera.height), (count, 2))


@pytest.mark.parametrize("camera", [PINHOLE, BARREL, RATIONAL, FISHEYE])
def test_project_inverts_unproject(camera):
    pixels = sample_pixels(camera)
    bearings = camera.unproject(pixels)
    assert np.linalg.norm(bearings, axis=1) == pytest.approx(1)
    assert np.abs(camera.project(bearings) - pixels).max() < 0.02


@pytest.mark.parametrize("camera", [PINHOLE, BARREL, RATIONAL, FISHEYE])
def test_project_matches_opencv(camera):
    points = np.random.default_rng(1).uniform((-1, -0.8, 2), (1, 0.8, 4), (50, 3))
    project = cv2.fisheye.projectPoints if camera.fisheye else cv2.projectPoints
    expected = project(points[None], np.zeros(3), np.zeros(3), camera.matrix, np.array(camera.distortion or [0.0] * 4))
    assert camera.project(points) == pytest.approx(expected[0].reshape(-1, 2), abs=1e-3)


def test_fisheye_unprojects_beyond_90_degrees():
    camera = Camera.from_fov(400, 400, 200)
    assert np.degrees(np.arccos(camera.unproject([[399.5, 199.5]])[0, 2])) == pytest.approx(100)


def test_scaled_camera_preserves_bearings():
    pixels = sample_pixels(BARREL)
    assert BARREL.scaled(320, 240).unproject((pixels + 0.5) / 2 - 0.5) == pytest.approx(
        BARREL.unproject(pixels), abs=1e-4
    )


def test_project_maps_invisible_points_outside_image_with_barrel_distortion():
    camera = Camera(640, 480, 460, 460, 320, 240, (-0.28, 0, 0, 0))
    assert (np.abs(camera.project([[1.85, 0, 1], [0, 0, -1]]) - (320, 240)).max(axis=1) > 640).all()


@pytest.mark.parametrize(
    ("make_camera", "expected_message"),
    [
        (lambda: Camera(640, 480, 0, 500, 320, 240), "positive"),
        (lambda: Camera(640, 480, 4.2, 4.2, 320, 240), "in pixels"),
        (lambda: Camera(640, 480, float("nan"), 500, 320, 240), "finite"),
        (lambda: Camera(640, 480, 500, 500, 320, 240, (0.1,) * 6), "coefficients"),
        (lambda: PINHOLE.scaled(1280, 720), "aspect ratio"),
    ],
)
def test_invalid_camera_raises_error_that_names_cause(make_camera, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_camera()


@pytest.mark.parametrize("camera", [PINHOLE, BARREL, RATIONAL, FISHEYE])
def test_unproject_gives_unit_bearings_far_outside_image_and_accepts_no_pixels(camera):
    pixels = np.random.default_rng(0).normal(0, 5000, (200, 2)).astype(np.float32)
    assert np.linalg.norm(camera.unproject(pixels), axis=1) == pytest.approx(1)
    assert camera.project(camera.unproject(pixels[:0])).shape == (0, 2)
