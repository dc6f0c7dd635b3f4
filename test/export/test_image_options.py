"""--max-size and --format."""

import csv

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from critcam_ros import InputError
from critcam_ros.cli.main import main
from critcam_ros.export.image_options import ImageOptions
from critcam_ros.export.keyframe_images import encode_keyframe
from critcam_ros.export.keyframe_tags import KeyframeTags, scale_xmp_intrinsics
from critcam_ros.io.exif import ImageTag, PhotoTag
from critcam_ros.io.pixels import CompressedPicture, RawImage
from critcam_ros.io.sources import open_source

from support.photos import write_photo

GPS_TAGS = {1: "N", 2: (47.0, 0.0, 0.0), 3: "E", 4: (8.0, 0.0, 0.0)}
FOCAL_TAGS = {"FocalLength": IFDRational(10), "FocalPlaneXResolution": IFDRational(20), "FocalPlaneResolutionUnit": 4}


@pytest.mark.parametrize("image_format", ["jpg", "png"])
def test_replay_scales_intrinsics_exif_and_masks_with_images(tmp_path, image_format):
    write_photo(tmp_path / "photos/0.jpg", gps_tags=GPS_TAGS, size=(256, 192), **FOCAL_TAGS)
    mask = np.full((48, 64), 255, np.uint8)
    mask[:, :16] = 0
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    run = tmp_path / "run"
    options = ["--max-size", "128", "--format", image_format, "--set", f"mask={tmp_path / 'mask.png'}"]
    assert main(["replay", str(tmp_path / "photos"), "--out", str(run), *options]) == 0
    (row,) = csv.DictReader((run / "keyframes.csv").read_text().splitlines())
    assert [row[name] for name in ("file", "width", "fx", "cx")] == [f"00000000.{image_format}", "128", "100.0", "63.5"]
    (frame,) = open_source(run / "keyframes" / row["file"])
    assert (frame.image.size, frame.camera.fx, frame.fix.latitude) == ((128, 96), 100, 47)
    with Image.open(run / "keyframes" / row["file"]) as image:
        assert image.getexif().get_ifd(ImageTag.PHOTO_DIRECTORY)[PhotoTag.FOCAL_PLANE_X_RESOLUTION] == 10
    saved_mask = cv2.imread(str(run / "colmap/masks" / f"{row['file']}.png"), cv2.IMREAD_GRAYSCALE)
    assert np.array_equal(saved_mask, mask.repeat(2, 0).repeat(2, 1))


def test_image_that_meets_options_is_not_reencoded(tmp_path):
    content = write_photo(tmp_path / "0.jpg").read_bytes()
    assert encode_keyframe(CompressedPicture(content), KeyframeTags(), ImageOptions(1000, "jpg")).content == content


def test_16_bit_image_as_jpeg_keeps_contrast_and_raw_values():
    values = np.tile(np.arange(0, 4096, 64, dtype=np.uint16), (48, 1))
    file = encode_keyframe(RawImage(values.tobytes(), 64, 48, 128, "mono16"), KeyframeTags(), ImageOptions(None, "jpg"))
    assert np.ptp(CompressedPicture(file.content).decode()) > 200
    assert np.array_equal(CompressedPicture(file.raw_content).decode(), values)


def test_scale_xmp_intrinsics_leaves_distortion_and_other_values():
    template = 'a:CalibratedFocalLength="{}" a:Yaw="8" a:DewarpData="2020-01-02;{},{},-{},{},-0.25,0.1"'
    scaled = scale_xmp_intrinsics(template.format(*["8.0"] * 5).encode(), 0.5)
    assert scaled.decode() == template.format(*["4.000000"] * 5)


@pytest.mark.parametrize(
    ("arguments", "message"), [((0,), "--max-size is 0"), ((None, "gif"), "'gif'"), ((40,), "gives 40x20")]
)
def test_invalid_image_options_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        ImageOptions(*arguments).compute_size((200, 100))
