"""Colour matrices, ranges, primaries and HDR."""

import av
import cv2
import numpy as np
import pytest

from critcam_ros import InputError
from critcam_ros.io.sources import open_source
from critcam_ros.io.video.colour import ColourConverter
from critcam_ros.io.video.image import VideoImage
from critcam_ros.io.video.layout import FrameLayout

from support import videos
from support.videos import BT2020_PRIMARIES, BT2020_WEIGHTS, HLG_TRANSFER, PQ_TRANSFER, convert_to_ycbcr, make_yuv_frame

# Below the knee of the tone curve.
IMAGE = np.random.default_rng(0).integers(60, 210, (4, 4, 3), np.uint8).repeat(16, 0).repeat(16, 1)
RGB = IMAGE[..., ::-1] / 255
BT709_WEIGHTS = np.array([0.2126, 0.7152, 0.0722])


def read_encoded_frame(directory, frame, tags):
    path = videos.write_tagged_video(directory / "video.mkv", [frame], "ffv1", pix_fmt="yuv444p16le", **tags)
    (decoded,) = open_source(path)
    return decoded.image


def measure_error(image):
    return np.abs(image.decode().astype(int) - IMAGE).max()


def convert_to_constant_luminance(rgb):
    luma = 1.099 * (((rgb + 0.099) / 1.099) ** (1 / 0.45) @ BT2020_WEIGHTS) ** 0.45 - 0.099
    blue = rgb[..., 2] - luma
    red = rgb[..., 0] - luma
    return np.dstack([luma, blue / np.where(blue < 0, 1.9404, 1.5816), red / np.where(red < 0, 1.7184, 0.9936)])


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "yuv"),
    [
        (1, convert_to_ycbcr(RGB, BT709_WEIGHTS)),
        (6, convert_to_ycbcr(RGB, np.array([0.299, 0.587, 0.114]))),
        (8, RGB @ np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]).T / 4),
        (9, convert_to_ycbcr(RGB)),
        (10, convert_to_constant_luminance(RGB)),
        (11, RGB @ np.array([[0, 2, 0], [0, -1, 0.986566], [1, -0.991902, 0]]).T / 2),
        (12, convert_to_ycbcr(RGB, BT709_WEIGHTS)),
    ],
)
def test_colour_matrix_and_range_are_inverted(tmp_path, matrix, yuv, full_range):
    assert measure_error(read_encoded_frame(tmp_path, *make_yuv_frame(yuv, matrix, full_range=full_range))) <= 2


@pytest.mark.parametrize("transfer", [PQ_TRANSFER, HLG_TRANSFER])
def test_hdr_midtones_equal_sdr_source(tmp_path, transfer):
    image = read_encoded_frame(tmp_path, *videos.make_hdr_frame(videos.convert_to_nits(IMAGE), transfer))
    assert measure_error(image) <= 1


def test_ictcp_midtones_equal_sdr_source(tmp_path):
    lms = videos.convert_to_nits(IMAGE) @ np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]).T / 4096
    to_ictcp = np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
    ictcp = videos.encode_nits(lms, PQ_TRANSFER) @ to_ictcp.T
    assert measure_error(read_encoded_frame(tmp_path, *make_yuv_frame(ictcp, 14, PQ_TRANSFER, BT2020_PRIMARIES))) <= 1


def test_wide_gamut_sdr_is_converted_to_bt709(tmp_path):
    ycbcr = convert_to_ycbcr((videos.convert_to_nits(IMAGE) / 203) ** (1 / 2.4))
    assert measure_error(read_encoded_frame(tmp_path, *make_yuv_frame(ycbcr, 9, 1, BT2020_PRIMARIES))) <= 1


@pytest.mark.parametrize("transfer", [PQ_TRANSFER, HLG_TRANSFER])
def test_hdr_highlights_are_not_clipped(tmp_path, transfer):
    nits = np.broadcast_to(np.repeat([203.0, 300, 500, 1000], 16)[:, None], (16, 64, 3))
    levels = read_encoded_frame(tmp_path, *videos.make_hdr_frame(nits, transfer)).decode()[0, ::16, 1].astype(int)
    assert levels[0] >= 230
    assert np.diff([*levels, 255]).min() >= 2


def test_large_hdr_frame_is_reduced_only_for_gate(tmp_path):
    image = read_encoded_frame(tmp_path, *videos.make_hdr_frame(np.full((768, 1280, 3), 40.0), HLG_TRANSFER))
    assert image.decode().shape == (768, 1280, 3)
    assert np.array_equal(image.for_gate(), image.decode()[::2, ::2])


def test_dolby_vision_ipt_matrix_is_refused_by_name(tmp_path):
    path = videos.write_tagged_video(tmp_path / "video.h264", [IMAGE], options={"x264-params": "colormatrix=bt709"})
    data = path.read_bytes()
    # No encoder here accepts matrix 15, so it replaces the 1 in the header's primaries, transfer and matrix bytes.
    start = data.index(b"\0\0\1\x67")
    bits = "".join(f"{byte:08b}" for byte in data[start : start + 24])
    bits = bits.replace(f"{0x020201:024b}", f"{0x02020F:024b}")
    path.write_bytes(data[:start] + int(bits, 2).to_bytes(24, "big") + data[start + 24 :])
    with pytest.raises(InputError, match=r"video\.h264: .*IPT-C2"):
        open_source(path)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "nv12", "yuv422p10le"])
def test_gate_gets_reduced_full_range_luma_of_large_video(pixel_format):
    grey = np.tile(np.linspace(0, 255, 1920).astype(np.uint8), (1080, 1))
    video_frame = av.VideoFrame.from_ndarray(cv2.merge([grey] * 3), "bgr24").reformat(format=pixel_format)
    image = VideoImage(video_frame, FrameLayout(orientation=6), ColourConverter())
    expected = cv2.resize(cv2.rotate(grey, cv2.ROTATE_90_CLOCKWISE), (540, 960))
    assert np.abs(image.for_gate().astype(int) - expected).max() <= 2
