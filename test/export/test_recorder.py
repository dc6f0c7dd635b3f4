import subprocess
import sys
import threading
from datetime import datetime, timedelta, timezone

import cv2
import numpy as np
import pytest

from critcam_ros import Camera, Decision, GateConfig, InputError
from critcam_ros.classification.verdict import Verdict
from critcam_ros.export import recorder as recorder_module
from critcam_ros.export.recorder import Recorder
from critcam_ros.export.run_directory import RunDirectory, create_run_directory
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.io.companions import Companion
from critcam_ros.io.exif import PhotoTag
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.pixels import CompressedPicture, RawImage
from critcam_ros.sensors.status import FramePose

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
IMAGE = RawImage(PIXELS.tobytes(), 64, 48, 64, "mono8")

# For the tests that fork or set resource limits, which run in a child process.
SCRIPT_PREAMBLE = """
import itertools, os, random, resource, signal, sys, time
from critcam_ros import Decision, GateConfig
from critcam_ros.export.recorder import Recorder
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.io.pixels import RawImage

def record_frames(recorder, frames, side_px):
    image = RawImage(random.randbytes(side_px * side_px), side_px, side_px, side_px, "mono8")
    for frame in frames:
        recorder.record(Decision(frame, frame, action=Action.KEYFRAME, reason=Reason.BASELINE), image)
"""


def make_keyframe_decision(frame, **values):
    return Decision(frame, frame * 10**8, action=Action.KEYFRAME, reason=Reason.BASELINE, **values)


def run_script(script, directory):
    command = [sys.executable, "-c", SCRIPT_PREAMBLE + script, str(directory)]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout


def read_verified_frames(directory):
    """Assert that every indexed image is a complete JPEG, and return the numbers of those that have a decision."""
    run = RunDirectory(directory)
    decided_frames = {decision.frame for decision in run.read_decisions()}
    saved_frames = run.read_saved_frames()
    assert len(saved_frames) == (directory / "keyframes.csv").read_bytes().split(b"\0")[0].count(b"\n") - 1
    for path in map(run.get_image_path, saved_frames):
        assert path.read_bytes().endswith(b"\xff\xd9")
        assert cv2.imread(str(path)) is not None
    return [saved_frame.frame for saved_frame in saved_frames if saved_frame.frame in decided_frames]


def test_run_directory_round_trips_recorded_run(tmp_path):
    camera = Camera(128, 96, 100.0, 101.0, 63.5, 47.5, (-0.1, 0.01, 0.0, 0.0))
    decisions = [
        Decision(0, -1_500_000_001, action=Action.BRIDGE, reason=Reason.FIRST),
        Decision(1, 1_700_000_000_123_456_789, 0, verdict=Verdict.STATIC, reason=Reason.CRITICAL, overlap=0.5),
        make_keyframe_decision(2, reference=0, verdict=Verdict.GOOD, solved=True, inliers=80, D=12.5),
    ]
    recorder = Recorder(tmp_path, GateConfig(min_baseline=0.2), "/camera")
    for decision in decisions:
        recorder.record(decision, IMAGE, camera, GpsFix(-33.5, 151.25) if decision.frame else None)
    recorder.close()

    run = RunDirectory(tmp_path)
    assert list(run.read_decisions()) == decisions
    column_types = {(type(row.verdict), type(row.action), type(row.reason)) for row in run.read_decisions()}
    assert column_types == {(Verdict, Action, Reason)}
    assert (run.source, run.config["min_baseline"]) == ("/camera", 0.2)
    first, last = run.read_saved_frames()
    assert (first.file, first.stamp_ns, first.fix) == ("00000000.jpg", -1_500_000_001, None)
    assert (last.camera, last.fix) == (camera.scaled(64, 48), GpsFix(-33.5, 151.25))
    assert (recorder.saved_count, recorder.untagged_count, recorder.error) == (2, 1, None)


def test_live_recorder_marks_run_finished_only_when_closed(tmp_path):
    recorder = Recorder(tmp_path, GateConfig())
    assert not RunDirectory(tmp_path).is_finished
    recorder.lost_row_count = 3
    recorder.close()
    run = RunDirectory(tmp_path)
    assert (run.is_finished, run.losses) == (True, ["the decisions of 3 frames were not recorded"])


def test_recorder_never_overwrites_earlier_run(tmp_path):
    directories = [create_run_directory(tmp_path / "runs") for _ in range(11)]
    assert sorted(set(directories)) == directories
    Recorder(directories[0], GateConfig()).close()
    with pytest.raises(InputError, match="not an empty directory"):
        Recorder(directories[0], GateConfig())
    with pytest.raises(InputError, match="cannot record in"):
        create_run_directory(directories[0] / "run.json" / "child")


@pytest.mark.parametrize("tail", [b"3,0.30", b"\0" * 300, b"3,0.3\0\0\0\0,\n"])
def test_run_directory_ignores_partial_last_row_after_power_failure(tmp_path, tail):
    recorder = Recorder(tmp_path, GateConfig())
    recorder.record(make_keyframe_decision(0), IMAGE)
    recorder.close()
    for name in ("decisions.csv", "keyframes.csv"):
        with (tmp_path / name).open("ab") as file:
            file.write(tail)
    assert read_verified_frames(tmp_path) == [0]


@pytest.mark.parametrize(
    ("metadata", "expected_message"), [('{"format": 2}', "format 2"), ("[]", "not a run"), ("", "not a run")]
)
def test_run_directory_rejects_invalid_metadata(tmp_path, metadata, expected_message):
    (tmp_path / "run.json").write_text(metadata)
    with pytest.raises(InputError, match=expected_message):
        RunDirectory(tmp_path)


def test_run_directory_rejects_table_without_required_column(tmp_path):
    Recorder(tmp_path, GateConfig()).close()
    (tmp_path / "decisions.csv").write_text("frame,stamp,solved,segment,action,reason\n0,0.000000000,0,0,reject,lost\n")
    with pytest.raises(InputError, match="has no column 'verdict'"):
        list(RunDirectory(tmp_path).read_decisions())


def test_run_directory_rejects_unknown_action(tmp_path):
    recorder = Recorder(tmp_path, GateConfig())
    recorder.record(make_keyframe_decision(0))
    recorder.close()
    path = tmp_path / "decisions.csv"
    path.write_text(path.read_text().replace("keyframe", "keyfram"))
    with pytest.raises(InputError, match=r"decisions\.csv .* 'keyfram' is not a valid Action"):
        list(RunDirectory(tmp_path).read_decisions())


def test_companions_leave_queue_capacity_for_keyframes_when_disk_stalls(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_QUEUED_BYTES", 6 * PIXELS.size)
    unblocked = threading.Event()

    class BlockingImage(RawImage):
        def decode(self):
            unblocked.wait()
            return super().decode()

    recorder = Recorder(tmp_path, GateConfig())
    for frame in range(4):
        recorder.record(make_keyframe_decision(frame), BlockingImage(PIXELS.tobytes(), 64, 48, 64, "mono8"))
        for topic in ("/left", "/right"):
            recorder.record_companion(frame, Companion(topic, frame * 10**8, IMAGE))
    unblocked.set()
    recorder.close()
    assert read_verified_frames(tmp_path) == [0, 1, 2, 3]
    assert (recorder.lost_image_count, recorder.lost_companion_count) == (0, 6)


def test_live_recorder_drops_images_without_blocking_when_disk_stalls(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_QUEUED_BYTES", 3 * PIXELS.size)
    unblocked = threading.Event()

    class BlockingImage(RawImage):
        def decode(self):
            unblocked.wait()
            return super().decode()

    recorder = Recorder(tmp_path, GateConfig())
    for frame in range(10):
        recorder.record(make_keyframe_decision(frame), BlockingImage(PIXELS.tobytes(), 64, 48, 64, "mono8"))
    unblocked.set()
    recorder.close()
    assert (recorder.lost_image_count, recorder.lost_row_count, recorder.error) == (7, 0, "the disk is too slow")
    assert read_verified_frames(tmp_path) == [0, 1, 2]
    assert len(list(RunDirectory(tmp_path).read_decisions())) == 10


def test_live_recorder_counts_compressed_images_by_file_size(tmp_path, monkeypatch):
    content = cv2.imencode(".jpg", np.zeros((480, 640, 3), np.uint8))[1].tobytes()
    monkeypatch.setattr(recorder_module, "MAX_QUEUED_BYTES", 10 * len(content))
    recorder = Recorder(tmp_path, GateConfig())
    for frame in range(10):
        recorder.record(make_keyframe_decision(frame), CompressedPicture(content))
    recorder.close()
    assert read_verified_frames(tmp_path) == list(range(10))


def test_recorder_saves_capture_time_raw_values_and_altitude_reference(tmp_path):
    pixels = PIXELS.astype(np.uint16) * 4
    fix = GpsFix(1, 2, 3, is_ellipsoidal=True)
    capture_time = datetime(2024, 5, 6, 7, 8, 9, 250_000, timezone(timedelta(hours=-3.5)))
    recorder = Recorder(tmp_path, GateConfig())
    image = RawImage(pixels.tobytes(), 64, 48, 128, "mono16")
    recorder.record(make_keyframe_decision(0), image, fix=fix, capture_time=capture_time)
    recorder.close()
    (saved_frame,) = RunDirectory(tmp_path).read_saved_frames()
    assert saved_frame.fix == fix
    assert np.array_equal(CompressedPicture((tmp_path / "raw" / saved_frame.file).read_bytes()).decode(), pixels)
    keyframe = CompressedPicture((tmp_path / "keyframes" / saved_frame.file).read_bytes())
    assert np.array_equal(keyframe.decode(), pixels * 64)
    time_tags = PhotoTag.DATE_TIME_ORIGINAL, PhotoTag.SUB_SEC_TIME_ORIGINAL, PhotoTag.OFFSET_TIME_ORIGINAL
    assert [keyframe.header.exif.photo_tags[tag] for tag in time_tags] == ["2024:05:06 07:08:09", "250000", "-03:30"]


def test_offline_recorder_loses_nothing_when_queue_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_QUEUED_BYTES", 1)
    recorder = Recorder(tmp_path, GateConfig(), live=False)
    for frame in range(30):
        recorder.record(make_keyframe_decision(frame), IMAGE)
    recorder.close()
    assert read_verified_frames(tmp_path) == list(range(30))


def test_indexed_images_are_complete_after_sigkill(tmp_path):
    script = """
random.seed(0)
for run_index in range(50):
    read_descriptor, write_descriptor = os.pipe()
    if not (child_pid := os.fork()):
        recorder = Recorder(f"{sys.argv[1]}/{run_index}", GateConfig(), live=False)
        record_frames(recorder, [0], 128)
        while not recorder.saved_count:  # the first image takes longer than the delay below
            time.sleep(0.001)
        os.write(write_descriptor, b".")
        record_frames(recorder, itertools.count(1), 128)
    os.read(read_descriptor, 1)
    time.sleep(random.uniform(0, 0.05))
    os.kill(child_pid, signal.SIGKILL)
    os.waitpid(child_pid, 0)
"""
    run_script(script, tmp_path)
    frames_by_run = {directory: read_verified_frames(directory) for directory in tmp_path.iterdir()}
    assert len(frames_by_run) == 50
    assert all(frames_by_run.values())
    for directory, frames in frames_by_run.items():
        assert frames == list(range(len(RunDirectory(directory).read_saved_frames())))


def test_recorder_keeps_files_valid_and_resumes_after_full_disk(tmp_path):
    script = """
recorder = Recorder(sys.argv[1], GateConfig())
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, -1))
record_frames(recorder, range(3), 128)
record_frames(recorder, range(3, 100), 8)
while recorder.saved_count + recorder.lost_image_count < 100:
    time.sleep(0.01)
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
record_frames(recorder, [100], 128)
recorder.close()
print(recorder.saved_count, recorder.lost_image_count, recorder.lost_row_count)
"""
    saved_count, lost_image_count, lost_row_count = map(int, run_script(script, tmp_path).split())
    run = RunDirectory(tmp_path)
    frames = read_verified_frames(tmp_path)
    assert (frames[0], frames[-1]) == (3, 100)
    assert lost_row_count == 101 - len(list(run.read_decisions())) > 0
    assert saved_count == 101 - lost_image_count
    assert saved_count == len(run.read_saved_frames()) == len(list((tmp_path / "keyframes").iterdir()))
    assert not (tmp_path / ".partial").exists()


def test_saved_frame_has_pose_of_its_decision(tmp_path):
    orientation = (0.0, 0.6, 0.0, 0.8)
    poses = [None, FramePose((0.0, -2.5, 4_500_000.125), orientation, "odom", True, orientation)]
    recorder = Recorder(tmp_path, GateConfig())
    for frame, pose in enumerate(poses):
        recorder.record(make_keyframe_decision(frame, pose=pose), IMAGE)
    recorder.close()
    assert [saved_frame.pose for saved_frame in RunDirectory(tmp_path).read_saved_frames()] == poses
