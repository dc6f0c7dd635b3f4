"""HEIC photos."""

import numpy as np
import pillow_heif
import pytest

from critcam_ros.export.keyframe_images import encode_keyframe
from critcam_ros.export.keyframe_tags import KeyframeTags
from critcam_ros.io.exif import PhotoTag
from critcam_ros.io.pixels import CompressedPicture, apply_orientation
from critcam_ros.io.sources import open_source

from support.photos import make_exif, write_photo

BGR = np.kron(np.random.default_rng(0).integers(30, 220, (2, 3, 3)), np.ones((32, 32, 1))).astype(np.uint8)
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">note</x:xmpmeta>'


def write_heic(path, orientation=1):
    exif = make_exif(orientation, DateTimeOriginal="1970:01:01 00:01:00", FocalLengthIn35mmFilm=36)
    file = pillow_heif.from_bytes("BGR", (96, 64), BGR.tobytes())
    file.save(path, exif=exif, xmp=XMP, quality=90, chroma=444)
    return path


@pytest.mark.parametrize(("name", "orientation"), [("1.HEIC", 1), ("1.heif", 6), ("1.jpg", 3)])
def test_heic_is_upright_with_its_tags_in_frame_and_keyframe(tmp_path, name, orientation):
    (frame,) = open_source(write_heic(tmp_path / name, orientation))
    expected = apply_orientation(BGR, orientation)
    assert frame.image.size == expected.shape[1::-1]
    assert np.abs(frame.pixels.astype(int) - expected).mean() < 2
    assert frame.stamp_ns == 60 * 10**9
    assert frame.camera.fx == pytest.approx(96)
    keyframe = CompressedPicture(encode_keyframe(frame.image, KeyframeTags(None, None, None)).content)
    assert keyframe.size == frame.image.size
    assert keyframe.header.exif.photo_tags[PhotoTag.FOCAL_LENGTH_IN_35_MM_FILM] == 36
    assert keyframe.read_metadata().xmp == XMP


@pytest.mark.parametrize("box_name", [b"meta", b"mdat"])
def test_truncated_heic_is_one_unreadable_frame(tmp_path, box_name):
    path = write_heic(tmp_path / "1.heic")
    content = path.read_bytes()
    path.write_bytes(content[: content.index(box_name) + 50])
    write_photo(tmp_path / "2.heic")  # a JPEG, as some transfer tools leave it
    truncated, intact = open_source(tmp_path)
    assert truncated.pixels is None
    assert "truncated" in truncated.error
    assert intact.pixels.shape == (48, 64)


def test_tiled_heic_is_complete_or_unreadable(shared, tmp_path):
    path = shared / "samples" / "heic" / "flower.heic"
    assert [frame.pixels.shape for frame in open_source(path)] == [(3313, 2566, 3)]
    (tmp_path / "half.heic").write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert [frame.pixels for frame in open_source(tmp_path)] == [None]
