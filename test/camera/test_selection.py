from dataclasses import replace

import numpy as np
import pytest

from critcam_ros import Camera, InputError
from critcam_ros.camera.selection import CameraSelector, orient_camera
from critcam_ros.io.pixels import apply_orientation

CAMERA = Camera(64, 48, 60, 63, 30, 20, (-0.2, 0.03, 0.01, -0.02, 0))


def test_selector_prefers_file_camera_to_stream_camera_and_scales_it():
    stream_camera = replace(CAMERA, fx=70)
    assert CameraSelector(False, CAMERA).select_camera(stream_camera, (128, 96)) == CAMERA.scaled(128, 96)
    assert CameraSelector(False, None).select_camera(stream_camera, (128, 96)) == stream_camera.scaled(128, 96)
    assert CameraSelector(False, None).select_camera(None, (128, 96)) is None


def test_selector_checks_stream_camera_without_size_against_image():
    camera = replace(CAMERA, width=0, height=0)
    assert CameraSelector(False, None).select_camera(camera, (64, 48)) == CAMERA
    with pytest.raises(InputError, match="far from the centre of the 256x192 image"):
        CameraSelector(False, None).select_camera(camera, (256, 192))


@pytest.mark.parametrize(
    ("image_topic", "camera_name", "expected_focal_px"),
    [("/cam1/image_raw", None, 61), ("/cam1/image_raw/compressed", None, 61), ("/cam1/image_raw", "cam0", 60)],
)
def test_selector_reads_kalibr_camera_by_name_else_by_topic(tmp_path, image_topic, camera_name, expected_focal_px):
    path = tmp_path / "camchain.yaml"
    path.write_text(
        "cam0: {intrinsics: [60, 60, 30, 20], resolution: [64, 48], rostopic: /cam0/image_raw}\n"
        "cam1: {intrinsics: [61, 61, 30, 20], resolution: [64, 48], rostopic: /cam1/image_raw}\n"
    )
    assert CameraSelector.from_settings(image_topic, "auto", path, camera_name).file_camera.fx == expected_focal_px


def unproject_labels(camera, label_image, labels):
    return camera.unproject([np.argwhere(label_image == label)[0, ::-1] for label in labels])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orient_camera_preserves_angles_between_rays(orientation):
    label_image = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)
    labels = np.random.default_rng(0).choice(label_image.ravel(), 10)
    expected = unproject_labels(CAMERA, label_image, labels)
    rays = unproject_labels(orient_camera(CAMERA, orientation), apply_orientation(label_image, orientation), labels)
    assert np.allclose(rays @ rays.T, expected @ expected.T, atol=1e-5)
