"""Image sizes from headers."""

import struct
from io import BytesIO

import pytest
from PIL import Image

from critcam_ros import InputError
from critcam_ros.io.exif import ImageTag
from critcam_ros.io.image_headers import read_header
from critcam_ros.io.pixels import CompressedPicture


def encode_image(image_format, **options):
    buffer = BytesIO()
    Image.new("RGB", (301, 47), "teal").save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        ("BMP", {}),
        ("PPM", {}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
        ("WEBP", {"xmp": b"<a/>"}),
        *(("TIFF", {"tiffinfo": {ImageTag.ORIENTATION: orientation}}) for orientation in (1, 3, 6)),
    ],
)
def test_header_size_equals_decoded_size(image_format, options):
    image = CompressedPicture(encode_image(image_format, **options))
    assert image.size == image.decode().shape[1::-1]
    assert sorted(image.size) == [47, 301]


@pytest.mark.parametrize(
    "header",
    [
        b"II*\0" + struct.pack("<IH" + "HHII" * 2 + "I", 8, 2, 256, 4, 1, 30000, 257, 4, 1, 20000, 0),
        b"BM" + bytes(12) + struct.pack("<Iii", 40, 30000, -20000),
        b"P5\n# comment\n30000 20000\n255\n",
    ],
)
def test_oversized_image_is_refused_from_its_header(header):
    with pytest.raises(InputError, match="30000x20000"):
        read_header(memoryview(header))


@pytest.mark.parametrize("header", [b"II*\0", b"BM", b"P6 12", b"RIFF\0\0\0\0WEBPVP8L", b"RIFF\0\0\0\0AVI LIST"])
def test_header_without_size_is_refused(header):
    with pytest.raises(InputError, match="no image size"):
        read_header(memoryview(header))
