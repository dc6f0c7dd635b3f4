"""Frame metadata from the EXIF tags that keyframes are saved with."""

import numpy as np
import pytest
from PIL.TiffImagePlugin import IFDRational

from critcam_ros import Camera
from critcam_ros.export.keyframe_images import encode_keyframe
from critcam_ros.export.keyframe_tags import KeyframeTags, convert_stamp_to_time
from critcam_ros.export.metadata_segments import insert_metadata
from critcam_ros.io.files.image_reader import ImageFileReader
from critcam_ros.io.files.media_file import MediaFile
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.pixels import RawImage
from critcam_ros.io.sources import open_source
from critcam_ros.sensors.samples import GpsSample, OrientationSample

from support.photos import make_exif, write_photo

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

STAMP_NS = 1_700_000_000_123_456_000
CAMERA = Camera(64, 48, 72, 72, 31.5, 23.5)
FIX = GpsFix(-33.5, -70.25, -12.5)
TAGS = KeyframeTags(CAMERA, FIX, convert_stamp_to_time(STAMP_NS))
JPEG = encode_keyframe(RawImage(bytes(64 * 48), 64, 48, 64, "mono8"), TAGS).content


def read_frame(path, content):
    path.write_bytes(content)
    (frame,) = ImageFileReader([MediaFile(path, path.name)], pytest.fail).read_frames(0)
    return frame


def test_reader_recovers_stamp_focal_length_and_fix_of_saved_keyframe(tmp_path):
    frame = read_frame(tmp_path / "keyframe.jpg", JPEG)
    assert frame.stamp_ns == STAMP_NS
    assert frame.camera.fx == pytest.approx(72)
    assert frame.fix == FIX


def test_reader_yields_pixels_despite_fuzzed_exif(tmp_path):
    exif_start = JPEG.index(b"Exif\0\0") + 6
    exif_end = JPEG.index(b"\xff\xdb")
    rng = np.random.default_rng(0)
    for _ in range(500):
        data = np.frombuffer(JPEG, np.uint8).copy()
        data[rng.integers(exif_start, exif_end, 6)] = rng.choice([*range(14), 0x80, 0xB2, 0xFF], 6)
        assert read_frame(tmp_path / "keyframe.jpg", data.tobytes()).pixels is not None


@pytest.mark.parametrize(("yaw_text", "has_orientation"), [("+44.20", True), ("nan", False), ("", False)])
def test_photo_gives_gps_and_gimbal_samples(tmp_path, yaw_text, has_orientation):
    latitude, longitude = (tuple(map(IFDRational, (degrees, 0, 0))) for degrees in (47, 8))
    exif_block = make_exif(gps_tags={1: "N", 2: latitude, 3: "E", 4: longitude}).removeprefix(b"Exif\0\0")
    path = write_photo(tmp_path / "0.jpg")
    xmp = f'<a b:GimbalYawDegree="{yaw_text}" b:GimbalPitchDegree="-89.90" b:GimbalRollDegree="+0.00"/>'
    path.write_bytes(insert_metadata(path.read_bytes(), exif_block, xmp.encode()))
    (frame,) = open_source(tmp_path)
    gimbal_sample = OrientationSample.from_gimbal_angles(0, 44.2, -89.9, 0)
    assert frame.samples == (GpsSample(0, 47, 8), *[gimbal_sample] * has_orientation)
