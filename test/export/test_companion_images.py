import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, Decision, GateConfig, InputError
from critcam_ros.export.recorder import Recorder
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.io.companions import Companion, parse_companion_image

from support.recordings import MessageFactory

FACTORY = MessageFactory()
DEPTH_MM = np.random.default_rng(0).integers(0, 4000, (24, 32), np.uint16)
DEPTH_M = np.where(DEPTH_MM > 100, DEPTH_MM / 997, np.nan).astype(np.float32)


def record_and_read(directory, message, topic="/camera/depth/image_raw", camera=None):
    """Return the row of companions.csv and the pixels of its file."""
    recorder = Recorder(directory, GateConfig())
    recorder.record(Decision(7, 0))
    recorder.record_companion(7, Companion(topic, 5, parse_companion_image(message, topic), camera))
    recorder.close()
    (companion,) = RunDirectory(directory).read_companions()
    return companion, cv2.imread(str(directory / companion.file), cv2.IMREAD_UNCHANGED)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (FACTORY.image(0, DEPTH_MM, "16UC1"), DEPTH_MM),
        (FACTORY.image(0, DEPTH_MM, "mono16"), DEPTH_MM),
        (replace(FACTORY.image(0, DEPTH_MM.astype(">u2"), "16UC1"), is_bigendian=1), DEPTH_MM),
        (FACTORY.image(0, DEPTH_M, "32FC1"), DEPTH_M),
        (
            FACTORY.compressed(0, bytes(12) + bytes(cv2.imencode(".png", DEPTH_MM)[1]), "16UC1; compressedDepth"),
            DEPTH_MM,
        ),
    ],
)
def test_depth_companion_is_lossless(tmp_path, message, expected):
    companion, values = record_and_read(tmp_path, message)
    assert companion.is_depth
    np.testing.assert_array_equal(values, expected)


def test_compressed_inverse_depth_is_converted_to_metres(tmp_path):
    png = bytes(cv2.imencode(".png", np.array([[0, 1000, 4000]], np.uint16))[1])
    message = FACTORY.compressed(0, struct.pack("<iff", 0, 10_000, -1000) + png, "32FC1; compressedDepth png")
    np.testing.assert_array_equal(record_and_read(tmp_path, message)[1], [[np.nan, 5, 2]])


def test_second_camera_is_saved_inside_run_with_its_calibration(tmp_path):
    camera = Camera(32, 24, 30.0, 30.0, 15.5, 11.5)
    companion, pixels = record_and_read(
        tmp_path, FACTORY.image(0, DEPTH_MM.astype(np.uint8)), "/../right/image", camera
    )
    assert (companion.file, companion.stamp_ns) == ("companions/right.image/00000007.jpg", 5)
    assert companion.camera == camera
    assert pixels.shape == (24, 32)


def test_truncated_depth_image_is_rejected():
    with pytest.raises(InputError, match="needs 25 rows of 64"):
        parse_companion_image(replace(FACTORY.image(0, DEPTH_MM, "16UC1"), height=25), "/depth")
