"""Pixel aspect ratio, the display matrix, stereo, projections and tracks."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from critcam_ros import Camera, InputError
from critcam_ros.io.sources import open_source

from support.videos import make_panning_images, write_tagged_video

LEFT_IMAGE, RIGHT_IMAGE = make_panning_images(2, step_px=40)
SPHERICAL_V1_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")


def measure_error(pixels, expected):
    assert pixels.shape == expected.shape
    return np.abs(pixels.astype(int) - expected).mean()


def write_calibration(directory, camera):
    path = directory / "camera.yaml"
    size = f"resolution: [{camera.width}, {camera.height}]\n"
    path.write_text(f"{size}distortion_coeffs: []\nintrinsics: {[camera.fx, camera.fy, camera.cx, camera.cy]}")
    return path


def write_tracks(path, sizes):
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("libx264", 20, width=width, height=height) for width, height in sizes]
        for stream in streams:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(LEFT_IMAGE, "bgr24")) + stream.encode())
    return path


@pytest.mark.parametrize("stored_size", [(96, 96), (128, 72)])
def test_non_square_pixels_are_stretched(tmp_path, stored_size):
    ratio = Fraction(128 * stored_size[1], 96 * stored_size[0])
    path = write_tagged_video(tmp_path / "video.ts", [cv2.resize(LEFT_IMAGE, stored_size)], sample_aspect_ratio=ratio)
    (frame,) = open_source(path)
    assert frame.image.size == (128, 96)
    assert measure_error(frame.pixels, LEFT_IMAGE) < 7


def test_implausible_pixel_aspect_ratio_is_refused(tmp_path):
    with pytest.raises(InputError, match="pixel aspect ratio is 9; expected"):
        open_source(write_tagged_video(tmp_path / "video.mp4", [LEFT_IMAGE], sample_aspect_ratio=Fraction(9)))


def test_oversized_frame_is_refused_when_opened(tmp_path):
    with pytest.raises(InputError, match=r"video\.mkv: the image is 40000x16; expected"):
        open_source(write_tagged_video(tmp_path / "video.mkv", [np.zeros((16, 40_000, 3), np.uint8)], "ffv1"))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation_deg", [0, 90, 180, -90])
def test_calibration_of_stored_pixels_follows_stretch_and_display_matrix(tmp_path, rotation_deg, mirrored):
    image = np.zeros((48, 32, 3), np.uint8)
    image[10, 20] = 255
    settings = {"pix_fmt": "rgb24", "sample_aspect_ratio": Fraction(3)}
    path = write_tagged_video(
        tmp_path / "video.mov", [image], "png", rotation_deg=rotation_deg, mirrored=mirrored, **settings
    )
    (frame,) = open_source(path, write_calibration(tmp_path, Camera(32, 48, 20, 60, 20, 10)))
    expected = np.rot90(cv2.resize(image, (96, 48))[..., 0], rotation_deg // 90)[:, :: -1 if mirrored else 1]
    row, column = np.unravel_index(expected.argmax(), expected.shape)
    assert frame.pixels[row, column, 0] == 255
    assert frame.camera == Camera(*expected.shape[::-1], 60, 60, column, row)


def test_calibration_of_displayed_image_is_not_stretched(tmp_path):
    path = write_tagged_video(tmp_path / "video.mp4", [LEFT_IMAGE], sample_aspect_ratio=Fraction(3, 2))
    camera = Camera(192, 96, 150, 151, 90, 50)
    (frame,) = open_source(path, write_calibration(tmp_path, camera))
    assert frame.camera == camera


@pytest.mark.parametrize("is_squeezed", [False, True])
@pytest.mark.parametrize(("packing", "stack"), [(3, np.hstack), (4, np.vstack)])
def test_stereo_frame_yields_left_view(tmp_path, packing, stack, is_squeezed):
    image = stack([LEFT_IMAGE, RIGHT_IMAGE])
    image = cv2.resize(image, (128, 96)) if is_squeezed else image
    options = {"crf": "10", "x264-params": f"frame-packing={packing}"}
    source = open_source(write_tagged_video(tmp_path / "video.mp4", [image] * 2, options=options))
    assert max(measure_error(frame.pixels, LEFT_IMAGE) for frame in source) < 7
    assert "left view" in str(source.warnings)


def test_interleaved_stereo_is_refused_by_name(tmp_path):
    path = write_tagged_video(tmp_path / "video.mp4", [LEFT_IMAGE], options={"x264-params": "frame-packing=2"})
    with pytest.raises(InputError, match=r"stereo .*\(lines\)"):
        open_source(path)


def test_equirectangular_video_is_refused_by_name(tmp_path):
    path = write_tagged_video(tmp_path / "video.mp4", [LEFT_IMAGE])
    tags = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "test", "ProjectionType": "equirectangular"}
    xml = "".join(f"<GSpherical:{name}>{value}</GSpherical:{name}>" for name, value in tags.items()).encode()
    box = struct.pack(">I", 24 + len(xml)) + b"uuid" + SPHERICAL_V1_UUID + xml
    data = bytearray(path.read_bytes())
    for parent in (b"moov", b"trak"):
        start = data.rindex(parent) - 4
        end = start + struct.unpack_from(">I", data, start)[0]
        struct.pack_into(">I", data, start, end - start + len(box))
    path.write_bytes(data[:end] + box + data[end:])
    with pytest.raises(InputError, match=r"video\.mp4: .*equirectangular"):
        open_source(path)


def test_dual_fisheye_video_is_refused_by_name(tmp_path):
    path = write_tagged_video(tmp_path / "video.mp4", make_panning_images(1, size=(128, 64)))
    with pytest.raises(InputError, match="dual-fisheye"):
        open_source(path.rename(path.with_suffix(".insv")))


def test_largest_track_is_read_and_preview_is_named(tmp_path):
    source = open_source(write_tracks(tmp_path / "video.mp4", [(64, 48), (128, 96)]))
    assert [frame.image.size for frame in source] == [(128, 96)]
    assert "not read: track 0 (64x48)" in str(source.warnings)


def test_tracks_of_equal_size_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"several video tracks.*track 0 \(128x96\), track 1 \(128x96\)"):
        open_source(write_tracks(tmp_path / "video.mp4", [(128, 96)] * 2))
