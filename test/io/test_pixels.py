"""Raw encodings and compressed payloads."""

import io
import tracemalloc
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from critcam_ros import InputError
from critcam_ros.frontend.working_image import make_working_image
from critcam_ros.io.exif import ImageTag
from critcam_ros.io.pixels import CompressedPicture, RawImage, picture_of

WIDTH = 64
HEIGHT = 48
BGR = cv2.resize(np.random.default_rng(0).integers(60, 200, (3, 4, 3), np.uint8), (WIDTH, HEIGHT))
GREY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)


def make_raw_image(samples, encoding, padding=0, big_endian=False):
    rows = np.ascontiguousarray(samples.byteswap() if big_endian else samples).view(np.uint8).reshape(len(samples), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    return RawImage(rows.tobytes(), WIDTH, HEIGHT, rows.shape[1], encoding, big_endian)


def encode_image(pixels, format, orientation=1):
    exif = Image.Exif()
    exif[ImageTag.ORIENTATION] = orientation
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, exif=exif.tobytes(), quality=95, lossless=True)
    return file.getvalue()


def compute_max_error(actual, expected):
    return np.abs(actual.astype(int) - expected).max()


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("encoding", "channels"),
    [("bgr8", [0, 1, 2]), ("rgb8", [2, 1, 0]), ("bgra8", [0, 1, 2, 0]), ("RGBA8", [2, 1, 0, 0])],
)
def test_raw_image_decodes_every_channel_order_to_bgr(encoding, channels, padding):
    image = make_raw_image(BGR[..., channels], encoding, padding)
    assert np.array_equal(image.decode(), BGR)
    assert np.array_equal(make_working_image(image.for_gate()), GREY)


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("padding", [0, 3])
def test_raw_image_decodes_16_bit_samples_in_either_byte_order(padding, big_endian):
    grey_16_bit = GREY.astype(np.uint16) * 16 + 3
    for encoding in ("mono16", "16UC1"):
        assert np.array_equal(make_raw_image(grey_16_bit, encoding, padding, big_endian).for_gate(), grey_16_bit)
    colour = make_raw_image(BGR[..., ::-1].astype(np.uint16) * 16, "rgb16", padding, big_endian)
    assert np.array_equal(colour.decode(), BGR) and compute_max_error(colour.for_gate() / 16, GREY) <= 1


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_pattern_name_starts_at_first_pixel(pattern, bits):
    mosaic = np.empty((HEIGHT, WIDTH), f"u{bits // 8}")
    for index, colour in enumerate(pattern):
        mosaic[index // 2 :: 2, index % 2 :: 2] = BGR[index // 2 :: 2, index % 2 :: 2, "bgr".index(colour)]
    image = make_raw_image(mosaic, f"bayer_{pattern}{bits}", 2)
    assert compute_max_error(image.decode(), BGR) <= 12 and compute_max_error(image.for_gate(), GREY) <= 8
    compressed = CompressedPicture(cv2.imencode(".png", mosaic)[1], f"bayer_{pattern}{bits}; png compressed ")
    assert compute_max_error(compressed.decode(), BGR) <= 12 and compressed.get_original_file() is None


@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize("encoding", ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21"])
def test_yuv_image_gives_luma_to_gate_and_decodes_to_bgr(encoding, padding):
    planes = cv2.cvtColor(BGR, cv2.COLOR_BGR2YUV_I420)
    y = planes[:HEIGHT]
    u, v = planes[HEIGHT:].reshape(2, HEIGHT // 2, WIDTH // 2)
    chroma = np.dstack((v, u) if encoding == "nv21" else (u, v)).reshape(HEIGHT // 2, WIDTH)
    if encoding.startswith("nv"):
        samples = np.vstack((y, chroma))
    else:
        samples = np.dstack((y, chroma.repeat(2, axis=0))[:: 1 if "yuy" in encoding else -1])
    image = make_raw_image(samples, encoding, padding)
    assert np.array_equal(image.for_gate(), y) and compute_max_error(image.decode(), BGR) <= 16


@pytest.mark.parametrize("padding", [0, 4])
def test_nv24_image_gives_luma_to_gate_and_decodes_to_bgr(padding):
    planes = cv2.cvtColor(BGR.repeat(2, axis=0).repeat(2, axis=1), cv2.COLOR_BGR2YUV_I420)
    y = planes[: 2 * HEIGHT : 2, ::2]
    chroma = np.dstack(tuple(planes[2 * HEIGHT :].reshape(2, HEIGHT, WIDTH))).reshape(HEIGHT, -1)
    data = np.pad(y, ((0, 0), (0, padding))).tobytes() + np.pad(chroma, ((0, 0), (0, 2 * padding))).tobytes()
    for step in [WIDTH + padding] if padding else [WIDTH, 3 * WIDTH]:
        image = RawImage(data, WIDTH, HEIGHT, step, "nv24")
        assert np.array_equal(image.for_gate(), y) and compute_max_error(image.decode(), BGR) <= 2


@pytest.mark.parametrize(("luma_index", "wrong_encoding"), [(0, "yuv422"), (1, "yuv422_yuy2")])
def test_packed_yuv_image_with_wrong_byte_order_label_gives_true_luma(luma_index, wrong_encoding):
    luma = cv2.resize(np.random.default_rng(0).integers(16, 235, (12, 16), np.uint8), (WIDTH, HEIGHT))
    chroma = np.tile(np.array([110, 140], np.uint8), (HEIGHT, WIDTH // 2))
    image = make_raw_image(np.dstack((chroma, luma) if luma_index else (luma, chroma)), wrong_encoding)
    assert np.array_equal(image.for_gate(), luma)
    assert np.array_equal(image.decode(), cv2.cvtColor(np.dstack((luma, chroma)), cv2.COLOR_YUV2BGR_YUY2))


def test_packed_yuv_image_keeps_its_label_for_dark_frame_with_chroma_noise():
    luma = np.full((HEIGHT, WIDTH), 18, np.uint8)
    chroma = np.random.default_rng(0).integers(120, 136, luma.shape, np.uint8)
    assert np.array_equal(make_raw_image(np.dstack((luma, chroma)), "yuyv").for_gate(), luma)


@pytest.mark.parametrize(
    ("format", "suffix", "is_swapped"),
    [
        ("rgb8; jpeg compressed rgb8", ".jpg", True),
        ("bgr8; png compressed rgb8", ".png", True),
        ("rgb8; tiff compressed ", ".tiff", True),
        ("bgr8; tiff compressed", ".tiff", False),
        ("rgb8; jpeg compressed bgr8", ".jpg", False),
        ("bayer_rggb8; jpeg compressed bgr8", ".jpg", False),
        ("rgb8", ".jpg", False),
    ],
)
def test_compressed_picture_takes_channel_order_from_transport_format(format, suffix, is_swapped):
    image = CompressedPicture(cv2.imencode(suffix, BGR[..., ::-1] if is_swapped else BGR)[1], format)
    assert compute_max_error(image.decode(), BGR) <= 12
    assert (image.get_original_file() is None) == (is_swapped or suffix == ".tiff")


def test_bayer_image_compressed_as_mono8_is_not_demosaiced_again():
    data = encode_image(GREY, "JPEG")
    image = CompressedPicture(data, "bayer_rggb8; jpeg compressed mono8")
    assert np.array_equal(image.decode(), CompressedPicture(data).decode())
    assert image.get_original_file() == (data, ".jpg")


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"data": bytes(100)}, "100 bytes"),
        ({"step": 10}, "step"),
        ({"width": 0}, "0x48"),
        ({"height": 2**32 - 1}, "per side"),
        ({"encoding": "32FC1"}, "depth"),
        ({"encoding": "h264"}, "'h264' is not supported"),
        ({"encoding": "yuyv", "width": 31}, "even size"),
    ],
)
def test_malformed_image_message_raises_error_naming_the_cause(overrides, expected_message):
    fields = {"data": GREY.tobytes(), "width": WIDTH, "height": HEIGHT, "step": WIDTH, "encoding": "mono8"}
    with pytest.raises(InputError, match=expected_message):
        picture_of(SimpleNamespace(**{**fields, **overrides}, is_bigendian=0))


@pytest.mark.parametrize(
    ("data", "format", "expected_message"),
    [
        (b"", "jpeg", "empty"),
        (b"\0\0\0\1g", "h264", "h264 video"),
        (bytes(12) + encode_image(GREY, "PNG"), "16UC1; compressedDepth png", "compressedDepth"),
        (encode_image(GREY, "JPEG")[:50], "jpeg", "truncated"),
        (encode_image(GREY, "PNG")[:200], "png", "corrupt"),
        (encode_image(GREY, "JPEG").replace(b"\x08\0\x30\0\x40", b"\x08\x7f\xff\x7f\xff"), "jpeg", "at most 268 MP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_payload_raises_error_naming_the_cause(data, format, expected_message):
    with pytest.raises(InputError, match=expected_message):
        CompressedPicture(data, format).for_gate()


def test_jpeg_is_rejected_if_truncated_but_not_if_padded():
    data = encode_image(np.random.default_rng(0).integers(0, 255, (240, 320), np.uint8), "JPEG")
    with pytest.raises(InputError, match="truncated"):
        CompressedPicture(data[: len(data) // 2]).for_gate()
    assert CompressedPicture(data + bytes(1000)).for_gate().shape == (240, 320)


@pytest.mark.parametrize(
    ("size", "expected_size"), [((320, 240), (320, 240)), ((640, 480), (320, 240)), ((1920, 1080), (480, 270))]
)
def test_jpeg_is_decoded_at_reduced_size_for_gate(size, expected_size):
    data = encode_image(cv2.resize(BGR, size)[..., ::-1], "JPEG")
    image = CompressedPicture(data, "bgr8; jpeg compressed bgr8")
    assert image.size == size
    assert image.for_gate().shape[::-1] == expected_size
    assert image.get_original_file() == (data, ".jpg")
    grey = cv2.cvtColor(image.decode(), cv2.COLOR_BGR2GRAY)
    assert compute_max_error(make_working_image(image.for_gate()), make_working_image(grey)) <= 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_compressed_picture_applies_exif_orientation(orientation, format):
    data = encode_image(GREY, format, orientation)
    # Pillow 9 orients a TIFF twice, so the equally lossless PNG is the reference for it.
    reference = encode_image(GREY, "PNG", orientation) if format == "TIFF" else data
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(reference))))
    image = CompressedPicture(data)
    assert image.size == upright.shape[::-1]
    assert compute_max_error(make_working_image(image.for_gate()), upright) <= 1
    assert (image.get_original_file() is not None) == (orientation == 1 and format in ("JPEG", "PNG"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "WEBP", "PPM"])
def test_fuzzed_file_is_decoded_or_raises_one_line_error(format):
    content = np.frombuffer(encode_image(BGR, format, 6), np.uint8)
    rng = np.random.default_rng(1)
    decoded_count = 0
    for _ in range(150):
        data = content.copy()
        data[rng.integers(0, min(len(data), 300), rng.integers(3))] = rng.integers(256)
        try:
            image = CompressedPicture(data)
            assert image.decode().shape[1::-1] == image.size
            decoded_count += 1
        except InputError as error:
            assert len(str(error).splitlines()) == 1
    assert decoded_count


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_fuzzed_jpeg_and_png_write_nothing_to_stderr(format, capfd):
    content = np.frombuffer(encode_image(BGR, format, 6), np.uint8)
    rng = np.random.default_rng(2)
    error_count = 0
    for _ in range(300):
        data = content[: rng.choice([len(content), len(content), rng.integers(len(content))])].copy()
        data[rng.integers(0, len(data), rng.integers(3))] = rng.integers(256)
        try:
            image = CompressedPicture(data)
            image.for_gate()
            image.decode()
        except InputError:
            error_count += 1
    assert 0 < error_count < 300
    assert capfd.readouterr().err == ""


def test_corrupt_exif_count_does_not_affect_memory_or_image():
    data = encode_image(GREY, "JPEG", 6).replace(b"\x01\x12\0\x03\0\0\0\x01", b"\x01\x12\0\x03\x10\0\0\x01")
    tracemalloc.start()
    size = CompressedPicture(data).size
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size == (WIDTH, HEIGHT) and peak_bytes < 10**6


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_compressed_picture_ignores_pillow_pixel_limit(format, monkeypatch):
    data = encode_image(GREY, format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert CompressedPicture(data).for_gate().shape == (HEIGHT, WIDTH)
