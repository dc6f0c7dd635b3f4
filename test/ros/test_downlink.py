import cv2
import numpy as np

from critcam_ros.ros.downlink import MIN_WIDTH_PX, encode_jpeg_within_size


def test_jpeg_is_downscaled_to_byte_limit_but_not_below_min_width(frames):
    image = cv2.resize(frames[0], (1280, 960))
    jpegs = [encode_jpeg_within_size(image, max_bytes) for max_bytes in (10**6, 20_000, 100)]
    widths = [cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE).shape[1] for jpeg in jpegs]
    assert len(jpegs[1]) <= 20_000
    assert 1280 == widths[0] > widths[1] > widths[2] == MIN_WIDTH_PX
