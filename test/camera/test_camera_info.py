"""CameraInfo by REP 104."""

from dataclasses import replace

import numpy as np
import pytest

from critcam_ros import Camera, InputError
from critcam_ros.camera.camera_info import get_info_topic, is_rectified, list_info_topics, parse_camera_info

from support.recordings import MessageFactory

CAMERA = Camera(640, 480, 500, 510, 321, 239, (-0.2, 0.05, 0.001, 0.002, 0))


def make_camera_info(storage_format="mcap", **changes):
    return replace(MessageFactory(storage_format).info(0, CAMERA), **changes)


def test_camera_info_uses_k_and_d_for_raw_and_p_for_rectified_images():
    assert parse_camera_info(make_camera_info()) == parse_camera_info(make_camera_info("ros1")) == CAMERA
    assert parse_camera_info(make_camera_info(), rectified=True) == Camera(640, 480, 450, 459, 321, 239)


def test_camera_info_falls_back_to_p_and_is_uncalibrated_if_all_zero():
    assert parse_camera_info(make_camera_info(k=np.zeros(9))).fx == 450
    assert (
        parse_camera_info(make_camera_info(k=np.zeros(9), p=np.zeros(12), distortion_model="", width=0, height=0))
        is None
    )


def test_camera_info_roi_and_binning_preserve_bearings():
    roi = replace(make_camera_info().roi, x_offset=100, y_offset=40, width=400, height=300)
    binned = parse_camera_info(make_camera_info(roi=roi, binning_x=2, binning_y=2))
    assert (binned.width, binned.height) == (200, 150)
    # Binned pixel (10, 20) is the mean of sensor pixels 120, 121 by 80, 81.
    assert np.allclose(binned.unproject([[10, 20]]), CAMERA.unproject([[120.5, 80.5]]))


def test_camera_info_trims_zero_padding_of_fisheye_coefficients():
    camera = parse_camera_info(make_camera_info(distortion_model="equidistant"))
    assert camera.fisheye and camera.distortion == CAMERA.distortion[:4]


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"distortion_model": "fov"}, "'fov' is not supported"),
        ({"d": np.ones(3)}, "not 3"),
        ({"d": np.ones(14)}, "thin prism"),
        ({"k": CAMERA.matrix.T.ravel()}, "row by row"),
        ({"k": CAMERA.matrix.ravel() * (1, 1, np.nan, 1, 1, 1, 1, 1, 1)}, "finite"),
        ({"k": CAMERA.scaled(3840, 2880).matrix.ravel()}, "far from the centre of the 640x480 image"),
        ({"k": CAMERA.scaled(320, 240).matrix.ravel()}, "far from the centre"),
        ({"k": replace(CAMERA, cx=0.5, cy=0.5).matrix.ravel()}, "far from the centre"),
        ({"d": np.array([-40.0, 0, 0, 0, 0])}, "not invertible"),
        ({"distortion_model": "omni", "d": np.zeros(4)}, "'omni' is not supported"),
        ({"roi": replace(make_camera_info().roi, x_offset=600, width=100)}, "roi"),
    ],
)
def test_invalid_camera_info_raises_error_that_names_cause(changes, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_camera_info(make_camera_info(**changes))


def test_camera_info_accepts_principal_point_moved_by_crop_or_roi():
    assert parse_camera_info(make_camera_info(k=replace(CAMERA, cy=60).matrix.ravel())).cy == 60
    roi = replace(make_camera_info().roi, x_offset=400, y_offset=300, width=200, height=100)
    assert parse_camera_info(make_camera_info(roi=roi)).cx == -79


def test_camera_info_ignores_slight_sensor_tilt():
    coefficients = (*CAMERA.distortion, 0.01, 0.02, 0.03)
    info = make_camera_info(
        distortion_model="rational_polynomial", d=np.array([*coefficients, 0, 0, 0, 0, 0.01, -0.02])
    )
    assert parse_camera_info(info) == replace(CAMERA, distortion=coefficients)


def test_camera_info_accepts_realsense_model_names_and_unknown_model_without_distortion():
    for model in ("Brown Conrady", "Inverse Brown Conrady", "Modified Brown Conrady"):
        assert parse_camera_info(make_camera_info(distortion_model=model)) == CAMERA
    assert parse_camera_info(make_camera_info(distortion_model="Kannala Brandt4")).fisheye
    assert parse_camera_info(make_camera_info(distortion_model="Unknown", d=np.zeros(5))).distortion == ()


def test_list_info_topics_puts_specific_names_before_sibling():
    assert list_info_topics("/rig/left_image_raw/compressed", False) == [
        "/rig/left_image_raw/camera_info",
        "/rig/left_camera_info",
        "/rig/camera_info_raw",
        "/rig/camera_info",
    ]


def test_is_rectified_detects_topic_names_unless_overridden():
    for topic in ("/cam/image_rect", "/infra1/image_rect_raw", "/zed/left/color/rect/image", "/cam/image_undistorted"):
        assert is_rectified(topic) and not is_rectified(topic, "false")
    for topic in ("/cam/image_raw", "/direct/image", "/cam/color_corrected", "/cam/unrectified", ""):
        assert not is_rectified(topic) and is_rectified(topic, "true")


def test_info_topic_is_in_namespace_of_image_topic():
    assert {get_info_topic("/a/b/image_raw"), get_info_topic("/a/b/image_raw/compressed")} == {"/a/b/camera_info"}
    assert (get_info_topic("/image"), get_info_topic("image")) == ("/camera_info", "camera_info")
