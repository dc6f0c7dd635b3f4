"""PNG decoding: the same pixels as from OpenCV, and nothing on stderr."""

import struct
import zlib

import cv2
import numpy as np
import pytest

from critcam_ros import InputError
from critcam_ros.export.metadata_segments import pack_png_chunk
from critcam_ros.io.png import SIGNATURE, PngFile

WIDTH = 13
HEIGHT = 11
GREY_ROWS = bytes((1 + WIDTH) * HEIGHT)
ADAM7_TILE = "16462646" + "7" * 8 + "56" * 4 + "7" * 8 + "36463646" + "7" * 8 + "56" * 4 + "7" * 8


def make_png(compressed, bit_depth=8, colour_type=0, interlace=0, extra_chunks=b""):
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, bit_depth, colour_type, 0, 0, interlace)
    pixel_chunks = pack_png_chunk(b"IDAT", compressed[:5]) + pack_png_chunk(b"IDAT", compressed[5:])
    return SIGNATURE + pack_png_chunk(b"IHDR", header) + extra_chunks + pixel_chunks + pack_png_chunk(b"IEND", b"")


def make_random_rows(bits_per_pixel, interlace):
    rng = np.random.default_rng(0)
    tile = np.array(list(ADAM7_TILE), int).reshape(8, 8) if interlace else np.ones((8, 8), int)
    pass_numbers = np.tile(tile, (2, 2))[:HEIGHT, :WIDTH]
    pixel_counts = [int(count) for number in range(1, 8) for count in (pass_numbers == number).sum(axis=1) if count]
    return b"".join(bytes([rng.integers(5)]) + rng.bytes(-(-count * bits_per_pixel // 8)) for count in pixel_counts)


def decode_png(content):
    return PngFile(memoryview(content)).decode()


@pytest.mark.parametrize("interlace", [0, 1])
@pytest.mark.parametrize(
    ("colour_type", "channel_count", "bit_depths"),
    [(0, 1, (1, 2, 4, 8, 16)), (2, 3, (8, 16)), (3, 1, (1, 2, 4, 8)), (4, 2, (8, 16)), (6, 4, (8, 16))],
)
def test_png_pixels_equal_those_of_opencv(colour_type, channel_count, bit_depths, interlace):
    for bit_depth in bit_depths:
        extra_chunks = pack_png_chunk(b"gAMA", (100_000).to_bytes(4, "big"))
        if colour_type == 3:
            extra_chunks += pack_png_chunk(b"PLTE", np.random.default_rng(1).bytes(3 << bit_depth))
        if colour_type in (0, 2, 3):
            extra_chunks += pack_png_chunk(b"tRNS", bytes(2 * channel_count))
        rows = make_random_rows(bit_depth * channel_count, interlace)
        content = make_png(zlib.compress(rows), bit_depth, colour_type, interlace, extra_chunks)
        expected = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
        pixels = decode_png(content)
        assert pixels.dtype == expected.dtype and np.array_equal(pixels, expected)


@pytest.mark.parametrize("level", [0, 1, 9])
def test_png_whose_last_rows_are_one_deflate_match_is_decoded(level):
    for height in range(1, 40):
        pixels = np.zeros((height, 5), np.uint8)
        content = cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_COMPRESSION, level])[1].tobytes()
        assert np.array_equal(decode_png(content), pixels)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (make_png(zlib.compress(GREY_ROWS))[:-12], "no complete chunk"),
        (make_png(zlib.compress(GREY_ROWS)).replace(b"IDATx", b"IDATy"), "IDAT chunk fails the CRC"),
        (make_png(b"not deflate"), "cannot decode"),
        (make_png(zlib.compress(GREY_ROWS[: 7 * (1 + WIDTH)])), "not enough image data"),
        (make_png(zlib.compress(b"\x05" + GREY_ROWS[1:])), "cannot decode"),
        (make_png(zlib.compress(GREY_ROWS), bit_depth=3), "IHDR"),
        (make_png(zlib.compress(GREY_ROWS), colour_type=3), "no PLTE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_png_raises_and_writes_nothing_to_stderr(content, expected_message, capfd):
    with pytest.raises(InputError, match=expected_message):
        decode_png(content)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "content",
    [
        make_png(zlib.compress(GREY_ROWS + bytes(50))),
        make_png(zlib.compress(GREY_ROWS), extra_chunks=pack_png_chunk(b"gAMA", b"")),
        make_png(
            zlib.compress(b"\x01" * len(GREY_ROWS)), colour_type=3, extra_chunks=pack_png_chunk(b"PLTE", bytes(3))
        ),
    ],
    ids=["excess_rows", "invalid_ancillary_chunk", "index_beyond_palette"],
)
def test_png_with_recoverable_defect_is_decoded_silently(content, capfd):
    pixels = decode_png(content)
    assert pixels.shape[:2] == (HEIGHT, WIDTH) and not pixels.any()
    assert capfd.readouterr().err == ""
