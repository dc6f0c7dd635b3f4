"""JPEG parsing and decoding, compared with OpenCV's decoder."""

from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from critcam_ros import InputError
from critcam_ros.io.jpeg import JpegFile

# Neither side is a multiple of a reduction.
PIXELS = cv2.blur(np.random.default_rng(0).integers(0, 256, (77, 101, 4), np.uint8), (3, 3))
GREY_FLAGS_BY_REDUCTION = {
    1: cv2.IMREAD_GRAYSCALE,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


def encode_jpeg(mode, **options):
    file = BytesIO()
    channels = np.ascontiguousarray(PIXELS[..., : len(mode)])
    Image.frombytes(mode, PIXELS.shape[1::-1], channels.tobytes()).save(file, "JPEG", **options)
    return file.getvalue()


def assert_decodes_like_opencv(content):
    file = JpegFile(memoryview(content))
    data = np.frombuffer(content, np.uint8)
    assert np.array_equal(file.decode(), cv2.imdecode(data, cv2.IMREAD_ANYCOLOR))
    for reduction, flags in GREY_FLAGS_BY_REDUCTION.items():
        assert np.array_equal(file.decode_grey(reduction), cv2.imdecode(data, flags))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(("mode", "subsampling"), [("L", -1), ("RGB", 0), ("RGB", 1), ("RGB", 2), ("CMYK", -1)])
def test_jpeg_pixels_equal_those_of_opencv(mode, subsampling, progressive):
    assert_decodes_like_opencv(encode_jpeg(mode, subsampling=subsampling, progressive=progressive))


def test_motion_jpeg_without_huffman_tables_is_decoded():
    content = encode_jpeg("RGB")
    assert_decodes_like_opencv(content[: content.index(b"\xff\xc4")] + content[content.index(b"\xff\xda") :])


@pytest.mark.parametrize("filler", [b"\x12\x34", b"\xff\xff", b"\xff\x00", b"\xff\xd0", b"\xff\x01", b"\xff\xfe\0\0"])
def test_jpeg_with_extraneous_header_bytes_is_decoded_silently(filler, capfd):
    content = encode_jpeg("RGB")
    padded = content.replace(b"\xff\xc0", filler + b"\xff\xc0", 1)
    assert np.array_equal(JpegFile(memoryview(padded)).decode(), JpegFile(memoryview(content)).decode())
    assert capfd.readouterr().err == ""


def test_jpeg_with_end_marker_before_frame_header_raises():
    with pytest.raises(InputError, match="0xFFD9 at byte 2"):
        JpegFile(memoryview(b"\xff\xd8\xff\xd9" + encode_jpeg("L")))
