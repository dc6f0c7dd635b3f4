import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.export.dataset.nerfstudio import can_describe_cameras
from critcam_ros.export.dataset.undistortion import make_pinhole_camera, undistort_image

BARREL = Camera(160, 120, 120.0, 120.0, 83.0, 57.0, (-0.25, 0.07, 0, 0))
FISHEYE = Camera.from_fov(160, 120, 170)
RATIONAL = Camera(160, 120, 120.0, 120.0, 80.0, 60.0, (0.3, 0.05, 0, 0, 0.03, 0.5, 0.1, 0.02))


@pytest.mark.parametrize("camera", [BARREL, FISHEYE, RATIONAL])
def test_undistorted_image_samples_source_along_pinhole_rays_without_blank_pixels(camera):
    coordinates = np.dstack(np.meshgrid(np.arange(160), np.arange(120))).astype(np.float32)
    expected = camera.project(make_pinhole_camera(camera).unproject(coordinates))
    assert (expected > -0.1).all()
    assert (expected < (159.1, 119.1)).all()
    assert np.abs(undistort_image(coordinates, camera).reshape(-1, 2) - expected).max() < 0.2


def test_transforms_format_excludes_rational_and_mixed_camera_models():
    assert can_describe_cameras([BARREL, Camera.guess(160, 120)])
    assert not can_describe_cameras([BARREL, FISHEYE])
    assert not can_describe_cameras([RATIONAL])
