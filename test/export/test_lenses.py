from dataclasses import replace

import pytest
from PIL import Image

from critcam_ros import Camera, Decision, GateConfig
from critcam_ros.export.lenses import unify_cameras
from critcam_ros.export.recorder import Recorder
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.io.exif import ImageTag, PhotoTag
from critcam_ros.io.pixels import RawImage
from critcam_ros.pipelines.run_export import export_run

GUESS = Camera.guess(64, 48)


def make_estimate(focal_px):
    return replace(GUESS, fx=focal_px, fy=focal_px, source="estimate")


def read_focal_length_mm(path):
    with Image.open(path) as image:
        return image.getexif().get_ifd(ImageTag.PHOTO_DIRECTORY).get(PhotoTag.FOCAL_LENGTH)


def test_unify_cameras_selects_last_estimate_per_image_size():
    other_cameras = [Camera.guess(48, 64), Camera.from_fov(64, 48, 80), replace(GUESS, source="calibration")]
    cameras = [GUESS, make_estimate(60), make_estimate(64), GUESS, *other_cameras]
    assert list(unify_cameras(dict(enumerate(cameras))).values()) == [make_estimate(64)] * 4 + other_cameras


@pytest.mark.parametrize(
    ("cameras", "expected_focal_mm"), [([GUESS, make_estimate(60), make_estimate(64)], 36), ([GUESS] * 3, None)]
)
def test_export_gives_uncalibrated_lens_one_focal_length(tmp_path, cameras, expected_focal_mm):
    recorder = Recorder(tmp_path, GateConfig(), live=False)
    for frame, camera in enumerate(cameras):
        decision = Decision(frame, frame, action=Action.BRIDGE, reason=Reason.FIRST)
        recorder.record(decision, RawImage(bytes(64 * 48), 64, 48, 64, "mono8"), camera)
    recorder.close()
    paths = sorted((tmp_path / "keyframes").iterdir())
    assert [read_focal_length_mm(path) for path in paths] == [None] * 3

    export_run(RunDirectory(tmp_path), None, None)
    assert [read_focal_length_mm(path) for path in paths] == [expected_focal_mm] * 3
    (camera_line,) = (tmp_path / "colmap/cameras.txt").read_text().splitlines()[1:]
    assert float(camera_line.split()[4]) == pytest.approx(cameras[-1].focal)


def test_export_leaves_edited_keyframe_unchanged(tmp_path):
    recorder = Recorder(tmp_path, GateConfig(), live=False)
    decision = Decision(0, 0, action=Action.BRIDGE, reason=Reason.FIRST)
    recorder.record(decision, RawImage(bytes(64 * 48), 64, 48, 64, "mono8"), make_estimate(64))
    recorder.close()
    path = tmp_path / "keyframes/00000000.jpg"
    Image.new("L", (64, 48), 200).save(path)
    edited_content = path.read_bytes()
    export_run(RunDirectory(tmp_path), None, None)
    assert path.read_bytes() == edited_content
