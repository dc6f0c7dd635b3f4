"""A keyframe's EXIF, as a library reads it that had no part in writing it."""

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, Decision, GateConfig
from critcam_ros.export.recorder import Recorder
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.pixels import CompressedPicture

piexif = pytest.importorskip("piexif")


def test_piexif_reads_geotag_of_recorded_keyframe(tmp_path):
    image = CompressedPicture(cv2.imencode(".jpg", np.zeros((48, 64), np.uint8))[1].tobytes())
    recorder = Recorder(tmp_path, GateConfig())
    decision = Decision(0, 10**9, action=Action.BRIDGE, reason=Reason.FIRST)
    recorder.record(decision, image, Camera.from_fov(64, 48, 60), GpsFix(-33.5, 151.25))
    recorder.close()
    tags = piexif.load(str(tmp_path / "keyframes/00000000.jpg"))["GPS"]
    assert tags[piexif.GPSIFD.GPSLatitudeRef] == b"S"
    assert [numerator / denominator for numerator, denominator in tags[piexif.GPSIFD.GPSLatitude]] == [33, 30, 0]
