"""Keyframe files and their EXIF tags."""

import struct
import tracemalloc
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from critcam_ros import Camera
from critcam_ros.export.keyframe_images import encode_keyframe, read_thumbnail
from critcam_ros.export.keyframe_tags import KeyframeTags, convert_stamp_to_time
from critcam_ros.io.exif import GpsTag, ImageTag, PhotoTag
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.pixels import CompressedPicture, RawImage

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PIXELS = cv2.blur(np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8), (5, 5))
JPEG = cv2.imencode(".jpg", PIXELS)[1].tobytes()
PNG = cv2.imencode(".png", PIXELS)[1].tobytes()
JPEG_TABLES_AND_SCAN = JPEG[JPEG.index(b"\xff\xdb") :]
CAMERA = Camera(160, 90, 123.4, 123.4, 79.5, 44.5)
FIX = GpsFix(1, 2)


def make_image(source):
    """Return the EncodedImage of a file's bytes, or of grey or BGR pixels."""
    if isinstance(source, bytes):
        return CompressedPicture(source)
    encoding = ("mono" if source.ndim == 2 else "bgr") + str(8 * source.itemsize)
    return RawImage(source.tobytes(), source.shape[1], source.shape[0], source[0].nbytes, encoding)


def encode_image(source, stamp_ns, camera, fix):
    file = encode_keyframe(make_image(source), KeyframeTags(camera, fix, convert_stamp_to_time(stamp_ns)))
    return file.suffix, file.content


def decode_file(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)


def read_photo_tags(content):
    return read_exif(content).get_ifd(ImageTag.PHOTO_DIRECTORY)


def read_exif(content):
    return Image.open(BytesIO(content)).getexif()


def read_position(content):
    tags = read_exif(content).get_ifd(ImageTag.GPS_DIRECTORY)
    latitude, longitude = (
        float(np.dot(np.array(tags[tag], float), [1, 1 / 60, 1 / 3600])) for tag in (GpsTag.LATITUDE, GpsTag.LONGITUDE)
    )
    altitude = None
    if GpsTag.ALTITUDE in tags:
        altitude = float(tags[GpsTag.ALTITUDE]) * (-1 if tags[GpsTag.ALTITUDE_REF] == b"\x01" else 1)
    return (
        -latitude if tags[GpsTag.LATITUDE_REF] == "S" else latitude,
        -longitude if tags[GpsTag.LONGITUDE_REF] == "W" else longitude,
        altitude,
    )


def make_jpeg_with_exif(block):
    payload = b"Exif\0\0" + block
    return JPEG[:2] + b"\xff\xe1" + struct.pack(">H", 2 + len(payload)) + payload + JPEG[2:]


def make_exif_block(entries, values=b""):
    """Return a TIFF structure whose IFD0 has these (tag, field type, count, value or offset) entries."""
    table = b"".join(struct.pack(">HHII", *entry) for entry in entries)
    return b"MM\0*" + struct.pack(">IH", 8, len(entries)) + table + bytes(4) + values


def make_camera_jpeg(byte_order=">"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ImageTag.MAKE] = "Maker"
    exif[ImageTag.PHOTO_DIRECTORY] = {
        PhotoTag.FOCAL_LENGTH: IFDRational(45, 10),
        PhotoTag.MAKER_NOTE: bytes(range(40)),
        PhotoTag.INTEROPERABILITY_DIRECTORY: {1: "R98"},
    }
    return make_jpeg_with_exif(exif.tobytes().removeprefix(b"Exif\0\0"))


@pytest.mark.parametrize("image", [PIXELS, JPEG, PNG], ids=["pixels", "jpeg", "png"])
@pytest.mark.parametrize("position", [(47.3977419, 8.5455938, 488.1), (-33.99999999999, -70.5, -12.25), (1, 180, None)])
def test_keyframe_gps_tags_round_trip(image, position):
    _, content = encode_image(image, 0, None, GpsFix(*position))
    assert read_position(content) == pytest.approx(position, abs=1e-8)


@pytest.mark.parametrize("image", [PIXELS, JPEG, PIXELS[..., 0].astype(np.uint16)], ids=["pixels", "jpeg", "16_bit"])
def test_colmap_reads_keyframe_focal_length(tmp_path, image):
    pycolmap = pytest.importorskip("pycolmap")
    suffix, content = encode_image(image, 0, CAMERA, None)
    (path := tmp_path / f"keyframe{suffix}").write_bytes(content)
    assert pycolmap.infer_camera_from_image(path).focal_length == pytest.approx(123.4, rel=1e-3)


def test_portrait_keyframe_has_35_mm_equivalent_relative_to_longer_side():
    _, content = encode_image(PIXELS.swapaxes(0, 1), 0, Camera(90, 160, 120, 120, 44.5, 79.5), None)
    tags = read_photo_tags(content)
    assert tags[PhotoTag.FOCAL_LENGTH_IN_35_MM_FILM] / 36 == 120 / 160
    pixels_per_mm = float(tags[PhotoTag.FOCAL_PLANE_X_RESOLUTION]) / 10
    assert float(tags[PhotoTag.FOCAL_LENGTH]) * pixels_per_mm == pytest.approx(120)


@pytest.mark.parametrize("focal_mm", [IFDRational(0, 1), IFDRational(0, 0)], ids=["zero", "undefined"])
def test_keyframe_replaces_placeholder_focal_length_time_and_position(focal_mm):
    exif = Image.Exif()
    exif[ImageTag.PHOTO_DIRECTORY] = {
        PhotoTag.FOCAL_LENGTH: focal_mm,
        PhotoTag.FOCAL_LENGTH_IN_35_MM_FILM: 0,
        PhotoTag.DATE_TIME_ORIGINAL: "0000:00:00 00:00:00",
    }
    exif[ImageTag.GPS_DIRECTORY] = dict.fromkeys((GpsTag.LATITUDE, GpsTag.LONGITUDE), (IFDRational(0, 1),) * 3)
    original = make_jpeg_with_exif(exif.tobytes().removeprefix(b"Exif\0\0"))
    _, content = encode_image(original, 1_700_000_000 * 10**9, CAMERA, FIX)
    tags = read_photo_tags(content)
    assert float(tags[PhotoTag.FOCAL_LENGTH]) == pytest.approx(123.4 / 160 * 36)
    assert tags[PhotoTag.DATE_TIME_ORIGINAL] == "2023:11:14 22:13:20"
    assert read_position(content) == (1, 2, None)


@pytest.mark.parametrize(("is_ellipsoidal", "expected_version"), [(True, b"0300"), (False, b"0231")])
def test_exif_version_states_altitude_reference(is_ellipsoidal, expected_version):
    _, content = encode_image(PIXELS, 0, None, GpsFix(1, 2, -30.5, is_ellipsoidal))
    assert read_photo_tags(content)[PhotoTag.EXIF_VERSION] == expected_version
    assert read_position(content) == (1, 2, -30.5)


def test_keyframe_omits_guessed_focal_length():
    assert encode_image(JPEG, 0, Camera.guess(160, 90), None) == (".jpg", JPEG)


def test_keyframe_is_unchanged_if_no_tag_is_missing():
    assert encode_image(PNG, 0, CAMERA, None) == (".png", PNG)
    assert encode_image(make_camera_jpeg(), 0, CAMERA, None) == (".jpg", make_camera_jpeg())


@pytest.mark.parametrize("byte_order", "<>")
def test_adding_gps_preserves_camera_tags_and_compressed_data(byte_order):
    _, content = encode_image(make_camera_jpeg(byte_order), 0, CAMERA, FIX)
    exif = read_exif(content)
    photo_tags = exif.get_ifd(ImageTag.PHOTO_DIRECTORY)
    assert read_position(content) == (1, 2, None)
    assert exif[ImageTag.MAKE] == "Maker"
    assert photo_tags[PhotoTag.FOCAL_LENGTH] == 4.5
    assert photo_tags[PhotoTag.MAKER_NOTE] == bytes(range(40))
    assert exif.get_ifd(PhotoTag.INTEROPERABILITY_DIRECTORY) == {1: "R98"}
    assert content.count(b"Exif\0\0") == 1 and content.endswith(JPEG_TABLES_AND_SCAN)


def test_adding_gps_preserves_non_ascii_text():
    original = make_camera_jpeg().replace(b"Maker", "Mäke".encode())
    _, content = encode_image(original, 0, CAMERA, FIX)
    assert read_position(content) == (1, 2, None) and "Mäke".encode() in content


def test_adding_gps_preserves_embedded_thumbnail(tmp_path):
    _, original = encode_image(cv2.resize(PIXELS, (1600, 900)), 0, None, None)
    _, content = encode_image(original, 0, None, FIX)
    (path := tmp_path / "keyframe.jpg").write_bytes(content)
    assert read_position(content) == (1, 2, None)
    assert (thumbnail := read_thumbnail(path, 1600)) and thumbnail in original


@pytest.mark.parametrize(
    "block",
    [
        b"MM\0*\xff\xff\xff\xff\0\0",
        b"not a TIFF header",
        make_exif_block([(ImageTag.ORIENTATION, 3, 1 << 26, 8)]),
        make_exif_block([(0xC000 + index, 5, 2000, 8) for index in range(900)], bytes(8000)),
    ],
    ids=["directory_offset", "signature", "value_count", "overlapping_values"],
)
def test_jpeg_with_corrupt_exif_is_saved_unchanged_in_bounded_memory(tmp_path, block):
    original = make_jpeg_with_exif(block)
    (path := tmp_path / "keyframe.jpg").write_bytes(original)
    tracemalloc.start()
    result = encode_image(original, 0, CAMERA, FIX)
    thumbnail = read_thumbnail(path, 160)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result == (".jpg", original) and thumbnail
    assert peak_bytes < 2 * 10**6


def test_jpeg_without_room_for_more_tags_is_saved_unchanged():
    original = make_jpeg_with_exif(make_exif_block([(0xC000, 7, 65_400, 26)], bytes(65_400)))
    assert encode_image(original, 0, CAMERA, FIX) == (".jpg", original)


def test_jpeg_with_fuzzed_exif_is_saved_with_its_compressed_data():
    original = np.frombuffer(make_camera_jpeg(), np.uint8)
    exif_range = 12, 12 + len(original) - len(JPEG) - 10
    rng = np.random.default_rng(0)
    tagged_count = 0
    for _ in range(300):
        data = original.copy()
        data[rng.integers(*exif_range, 2)] = rng.choice([0, 1, 2, 3, 4, 5, 7, 10, 12, 128, 255], 2)
        _, content = encode_image(data.tobytes(), 0, CAMERA, FIX)
        assert content.endswith(JPEG_TABLES_AND_SCAN)
        if content != data.tobytes():
            assert read_position(content) == (1, 2, None)
            tagged_count += 1
    assert 0 < tagged_count < 300


@pytest.mark.parametrize(
    ("stamp_ns", "expected"), [(1_700_000_000_500_000_000, "2023:11:14 22:13:20"), (12 * 10**9, None)]
)
@pytest.mark.parametrize("image", [PIXELS, JPEG, PNG], ids=["pixels", "jpeg", "png"])
def test_keyframe_has_capture_time_only_for_calendar_stamp(image, stamp_ns, expected):
    _, content = encode_image(image, stamp_ns, None, None)
    assert read_photo_tags(content).get(PhotoTag.DATE_TIME_ORIGINAL) == expected


def test_full_range_16_bit_keyframe_is_saved_unscaled():
    pixels = np.random.default_rng(0).integers(0, 65_536, (90, 160), np.uint16)
    file = encode_keyframe(make_image(pixels), KeyframeTags(CAMERA, FIX))
    assert (file.suffix, file.raw_content) == (".png", b"")
    assert np.array_equal(decode_file(file.content), pixels)


@pytest.mark.parametrize("container", ["raw", ".png", ".tif"])
@pytest.mark.parametrize(("offset", "gain", "has_outliers"), [(0, 4, False), (0, 16, True), (29_000, 1, True)])
def test_16_bit_keyframe_has_texture_in_high_byte_and_keeps_raw_values(container, offset, gain, has_outliers):
    texture = cv2.normalize(PIXELS[..., 0], None, 0, 255, cv2.NORM_MINMAX)
    pixels = texture.astype(np.uint16) * gain + offset
    if has_outliers:
        pixels[0, :2] = 0, 65_535
    source = pixels if container == "raw" else cv2.imencode(container, pixels)[1].tobytes()
    file = encode_keyframe(make_image(source), KeyframeTags(CAMERA, FIX))
    high_bytes = decode_file(file.content) >> 8
    assert high_bytes.std() > 0.95 * texture.std()
    assert np.corrcoef(high_bytes.ravel(), texture.ravel())[0, 1] > 0.98
    assert np.array_equal(decode_file(file.raw_content), pixels)
    assert read_position(file.content) == read_position(file.raw_content) == (1, 2, None)


def test_thermal_keyframe_shows_background_beside_hot_object():
    texture = cv2.normalize(PIXELS[..., 0], None, 0, 255, cv2.NORM_MINMAX)
    pixels = texture.astype(np.uint16) + 8000
    pixels[:30, :40] = 40_000
    high_bytes = decode_file(encode_keyframe(make_image(pixels), KeyframeTags()).content) >> 8
    assert high_bytes[30:].std() > 0.95 * texture[30:].std()


def test_12_bit_colour_png_is_scaled_without_changing_colours():
    pixels = cv2.normalize(PIXELS, None, 0, 4095, cv2.NORM_MINMAX, cv2.CV_16U)
    pixels[:10] = 4095
    original = cv2.imencode(".png", pixels)[1].tobytes()
    file = encode_keyframe(make_image(original), KeyframeTags())
    assert np.array_equal(decode_file(file.content), pixels * 16)
    assert file.raw_content == original


@pytest.mark.parametrize("pixels", [PIXELS, cv2.resize(PIXELS, (1600, 900)), PIXELS[..., 0].astype(np.uint16) * 4])
def test_thumbnail_matches_keyframe_and_is_embedded_only_if_large(tmp_path, pixels):
    suffix, content = encode_image(pixels, 0, None, None)
    (path := tmp_path / f"keyframe{suffix}").write_bytes(content)
    thumbnail = cv2.imdecode(np.frombuffer(read_thumbnail(path, pixels.shape[1]), np.uint8), cv2.IMREAD_COLOR)
    assert thumbnail.shape == (112, 200, 3)
    assert np.corrcoef(thumbnail.mean(axis=2).ravel(), cv2.resize(PIXELS[..., 0], (200, 112)).ravel())[0, 1] > 0.4
    assert (read_thumbnail(path, 0) in content) == (pixels.shape[1] > 1000)


def test_thumbnail_of_jpeg_with_stray_bytes_is_read_without_decoder_warning(tmp_path, capfd):
    content = cv2.imencode(".jpg", PIXELS, [cv2.IMWRITE_JPEG_RST_INTERVAL, 4])[1].tobytes()
    (path := tmp_path / "keyframe.jpg").write_bytes(content.replace(b"\xff\xd1", bytes(range(1, 20)) + b"\xff\xd1"))
    assert CompressedPicture(read_thumbnail(path, 160)).size == (200, 112)
    assert capfd.readouterr().err == ""
