import numpy as np
import pytest

from critcam_ros import Camera
from critcam_ros.camera.camera_info import parse_camera_info
from critcam_ros.io.pixels import picture_of
from critcam_ros.ros.messages import CV_BRIDGE_BYTES_PER_PIXEL, CvBridgeImage, make_camera_info, parse_image_message

from support.node_harness import encode_image, make_header


@pytest.mark.parametrize(("encoding", "bytes_per_pixel"), CV_BRIDGE_BYTES_PER_PIXEL.items())
def test_cv_bridge_image_equals_raw_image(encoding, bytes_per_pixel):
    message = encode_image(np.random.default_rng(0).integers(256, size=(34, 46 * bytes_per_pixel), dtype=np.uint8))
    message.encoding = encoding
    message.width = 46
    image = parse_image_message(message)
    expected = picture_of(message)
    assert isinstance(image, CvBridgeImage)
    assert np.array_equal(image.for_gate(), expected.for_gate())
    assert np.array_equal(image.decode(), expected.decode())


@pytest.mark.parametrize("encoding", ["padded", "big-endian", "yuyv"])
def test_parse_image_message_bypasses_cv_bridge_for_layout_that_it_misreads(frames, encoding):
    assert not isinstance(parse_image_message(encode_image(frames[0], encoding)), CvBridgeImage)


@pytest.mark.parametrize(("coefficient_count", "is_fisheye"), [(5, False), (8, False), (4, True)])
def test_camera_round_trips_through_camera_info(coefficient_count, is_fisheye):
    camera = Camera(640, 480, 400.0, 410.0, 321.0, 238.0, (0.01,) * coefficient_count, is_fisheye)
    assert parse_camera_info(make_camera_info(camera, make_header(0))) == camera
