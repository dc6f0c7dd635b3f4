"""`critcam replay` and `critcam report`, end to end."""

import csv
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from critcam_ros import Camera, Decision, Gate, GateConfig
from critcam_ros.classification.verdict import Verdict
from critcam_ros.cli.main import main
from critcam_ros.export.recorder import Recorder
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.simulation.sequences import render_sequence

CAMERA = Camera(400, 300, 300.0, 300.0, 199.5, 149.5)
CALIBRATION = """
image_width: 400
image_height: 300
camera_matrix: {rows: 3, cols: 3, data: [300, 0, 199.5, 0, 300, 149.5, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}
"""
INJECTION_NAME = "=SUM(1,2)\"'><img src=x onerror=alert(1)>{{7}}"
EXIF_IFD = 0x8769
GPS_IFD = 0x8825
FOCAL_LENGTH_TAG = 0x920A
GPS_LONGITUDE_TAG = 4


class ParsedPage(HTMLParser):
    """The elements and the visible text nodes of an HTML page."""

    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip() and self.lasttag not in ("script", "style", "title"):
            self.texts.append(data.strip())


def write_images(directory, images, prefix=""):
    directory.mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{prefix}{index}.png"), image)
    return directory


def run_replay(source, output_directory, *options, calibrated=True):
    calibration_file = output_directory.with_suffix(".yaml")
    calibration_file.write_text(CALIBRATION)
    camera_options = ["--camera", calibration_file] if calibrated else []
    return main(
        [str(argument) for argument in ("replay", source, "--out", output_directory, *camera_options, *options)]
    )


def read_report(directory):
    return ParsedPage((directory / "report.html").read_text("utf-8"))


def read_accepted_frames(directory):
    return [decision.frame for decision in RunDirectory(directory).read_decisions() if decision.accepted]


def render_fast_sequence(frame_count):
    return render_sequence("nadir", 1, frames=frame_count, camera=CAMERA, speed=0.08, relief=0, texture="leaves")


@pytest.fixture(scope="module")
def images():
    sequence = render_sequence("sideways", 3, frames=60, camera=CAMERA, speed=0.016, relief=0.8, texture="leaves")
    return list(sequence.frames())


@pytest.fixture(scope="module")
def image_directory(images, tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("sequence") / "images", images)


@pytest.fixture(scope="module")
def sfm_run(image_directory):
    directory = image_directory.with_name("sfm_run")
    assert run_replay(image_directory, directory, "--preset", "sfm") == 0
    return directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_replay_matches_library_decisions_and_keeps_original_bytes(images, image_directory, output_directory, capsys):
    assert run_replay(image_directory, output_directory) == 0
    gate = Gate(CAMERA)
    expected_rows = [gate.process(image, index).to_row() for index, image in enumerate(images)]
    with (output_directory / "decisions.csv").open() as file:
        assert list(csv.DictReader(file)) == expected_rows
    saved_files = sorted((output_directory / "keyframes").iterdir())
    original_files = [image_directory / f"{frame}.png" for frame in read_accepted_frames(output_directory)]
    assert [file.read_bytes() for file in saved_files] == [file.read_bytes() for file in original_files]
    assert capsys.readouterr().out.startswith(f"Good capture: {len(saved_files)} of 60 frames")

    assert run_replay(image_directory, output_directory) == 1
    assert "not an empty directory" in capsys.readouterr().err


def test_replay_of_video_writes_jpegs_with_focal_length_and_gps(images, tmp_path, output_directory):
    video = cv2.VideoWriter(str(tmp_path / "DJI.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 10, (400, 300), False)
    for image in images[:10]:
        video.write(image)
    video.release()
    (tmp_path / "DJI.SRT").write_text(
        "1\n00:00:00,000 --> 00:00:02,000\n[latitude: 47.5] [longitude: -8.25] [rel_alt: 30.0 abs_alt: 500.0]\n"
    )
    assert run_replay(tmp_path / "DJI.avi", output_directory) == 0
    with Image.open(output_directory / "keyframes/00000000.jpg") as keyframe:
        exif = keyframe.getexif()
    assert exif.get_ifd(GPS_IFD)[GPS_LONGITUDE_TAG] == (8, 15, 0)
    assert float(exif.get_ifd(EXIF_IFD)[FOCAL_LENGTH_TAG]) == pytest.approx(36 * 300 / 400)


def test_documented_colmap_script_reconstructs_export(sfm_run):
    pycolmap = pytest.importorskip("pycolmap")
    manual = (Path(__file__).parents[2] / "docs/replay.md").read_text()
    script = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    subprocess.run([sys.executable, "-c", script], cwd=sfm_run, check=True, capture_output=True, timeout=300)
    model = pycolmap.Reconstruction(sfm_run / "colmap/sparse/0")
    assert 6 <= model.num_reg_images() == len(read_accepted_frames(sfm_run)) <= 14
    assert model.compute_mean_reprojection_error() < 1
    assert len(np.loadtxt(sfm_run / "keyframes.tum")) == model.num_reg_images()


def test_report_is_self_contained_and_starts_with_headline(sfm_run):
    report = read_report(sfm_run)
    assert report.texts[0].startswith("Good capture")
    sources = [attributes["src"] for _, attributes in report.elements if "src" in attributes]
    assert len(sources) == len(read_accepted_frames(sfm_run))
    assert all(source.startswith("data:image/jpeg;base64,/9j/") for source in sources)
    assert {"svg", "canvas"} <= set(dict(report.elements))


def test_replay_spaces_sufficient_count_evenly(image_directory, output_directory, capsys):
    count = 8
    assert run_replay(image_directory, output_directory, "--count", count) == 0
    decisions = list(RunDirectory(output_directory).read_decisions())
    accepted_frames = read_accepted_frames(output_directory)
    assert [decision.frame for decision in decisions] == list(range(60))
    assert [int(file.stem) for file in sorted((output_directory / "keyframes").iterdir())] == accepted_frames
    assert len(accepted_frames) == count
    assert np.diff(accepted_frames) == pytest.approx(60 / count, abs=5)
    assert any(decision.reason == Reason.BUDGET and decision.action == Action.REJECT for decision in decisions)
    assert "--count" not in capsys.readouterr().out


def test_replay_suggests_larger_count_for_weak_even_spacing(tmp_path, output_directory, capsys):
    source = write_images(tmp_path / "images", render_fast_sequence(30).frames())
    assert run_replay(source, output_directory, "--count", 4, "--even") == 0
    pattern = r"With --count 4 the chain has \d+ weak or broken links?: try --count (\d+)"
    assert 8 <= int(re.search(pattern, capsys.readouterr().out)[1]) <= 30


def test_replay_covers_whole_input_with_insufficient_count(tmp_path, output_directory, capsys):
    source = write_images(tmp_path / "images", render_fast_sequence(40).frames())
    assert run_replay(source, output_directory, "--count", 5) == 0
    frames = read_accepted_frames(output_directory)
    assert frames == pytest.approx([4, 12, 20, 28, 36], abs=3)
    assert np.loadtxt(output_directory / "keyframes.tum").shape == (5, 8)
    suggested_count = re.search(r"try --count (\d+)", capsys.readouterr().out)[1]
    assert run_replay(source, tmp_path / "complete", "--count", suggested_count) == 0
    assert read_report(tmp_path / "complete").texts[0].startswith("Good capture")


def test_report_headline_names_pure_rotation(tmp_path, output_directory):
    sequence = render_sequence("yaw", 1, frames=30, camera=CAMERA, yaw_deg=5, pitch_deg=30, texture="leaves")
    assert run_replay(write_images(tmp_path / "images", sequence.frames()), output_directory) == 0
    expected_headline = "Not usable: the sequence is a critical configuration (pure rotation), with no baseline."
    assert read_report(output_directory).texts[0] == expected_headline
    assert "Pure rotation" in (output_directory / "stretches.csv").read_text("utf-8")


def test_report_writes_no_initial_pair_without_good_verdict(sfm_run, output_directory):
    shutil.copytree(sfm_run, output_directory)
    initial_pair_file = output_directory / "colmap/initial_pair.txt"
    assert len(initial_pair_file.read_text().split()) == 2
    RunDirectory(output_directory).update_decisions(lambda decision: replace(decision, verdict=Verdict.ROTATION))
    assert main(["report", str(output_directory)]) == 0
    assert initial_pair_file.read_text() == ""


def test_replay_records_unreadable_frame_and_continues(images, tmp_path, output_directory):
    source = write_images(tmp_path / "images", images[:12])
    (source / "10.png").write_bytes((source / "10.png").read_bytes()[:200])
    assert run_replay(source, output_directory, calibrated=False) == 0
    decisions = RunDirectory(output_directory).read_decisions()
    assert [decision.reason == Reason.UNREADABLE for decision in decisions] == [frame == 10 for frame in range(12)]
    texts = read_report(output_directory).texts
    assert "Incomplete: 1 frame could not be read." in texts[0]
    assert any(text.startswith("10.png is unreadable") for text in texts)
    assert any("GUESSED" in text for text in texts)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--count", 0), "--count is 0; expected at least 1"),
        (("--even",), "--even requires --count"),
        (("--bag",), "require a bag"),
        (("--set", "mask=absent.png"), "absent.png"),
        (("--start", 1000), "time range"),
    ],
)
def test_replay_reports_invalid_option_in_one_line_and_creates_no_directory(
    image_directory, output_directory, capsys, options, expected_message
):
    assert run_replay(image_directory, output_directory, *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert not output_directory.exists()


def test_report_exports_interrupted_replay(image_directory, output_directory, monkeypatch):
    original_record = Recorder.record

    def record_until_interrupt(recorder, decision, *arguments, **options):
        if decision.frame == 20:
            raise KeyboardInterrupt
        original_record(recorder, decision, *arguments, **options)

    monkeypatch.setattr(Recorder, "record", record_until_interrupt)
    assert run_replay(image_directory, output_directory) == 130
    assert main(["report", str(output_directory)]) == 0
    accepted_count = len(read_accepted_frames(output_directory))
    headline = read_report(output_directory).texts[0]
    assert headline.startswith("Incomplete: the run was interrupted")
    assert f"{accepted_count} of 20 frames" in headline
    assert len(np.loadtxt(output_directory / "keyframes.tum")) == accepted_count


def test_report_handles_run_without_frames(tmp_path):
    Recorder(tmp_path, GateConfig(), f"/{INJECTION_NAME}").close()
    assert main(["report", str(tmp_path)]) == 0
    assert read_report(tmp_path).texts[:2] == ["Not usable: there are too few frames.", f"/{INJECTION_NAME}"]


def test_report_rejects_corrupt_keyframe_and_skips_deleted_one(sfm_run, output_directory, capsys):
    shutil.copytree(sfm_run, output_directory)
    keyframe_file = sorted((output_directory / "keyframes").iterdir())[2]
    keyframe_file.write_bytes(b"")
    assert main(["report", str(output_directory)]) == 1
    assert keyframe_file.name in capsys.readouterr().err
    keyframe_file.unlink()
    assert main(["report", str(output_directory)]) == 0
    assert keyframe_file.name not in (output_directory / "colmap/pairs.txt").read_text()
    assert read_report(output_directory).texts[0].startswith("Incomplete: no image is saved for 1 accepted frame.")
    assert not (output_directory / f"colmap/masks/{keyframe_file.name}.png").exists()


def test_replay_exports_user_mask_for_colmap(images, tmp_path, output_directory):
    mask = np.full((30, 40), 255, np.uint8)
    mask[:6] = 0
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    source = write_images(tmp_path / "images", images[:2])
    assert run_replay(source, output_directory, "--set", f"mask={tmp_path}/mask.png") == 0
    exported_mask = cv2.imread(str(output_directory / "colmap/masks/00000000.png.png"), cv2.IMREAD_GRAYSCALE)
    assert np.array_equal(exported_mask, mask.repeat(10, 0).repeat(10, 1))


@pytest.fixture
def injection_run(images, tmp_path, output_directory):
    assert run_replay(write_images(tmp_path / INJECTION_NAME, images[:8], INJECTION_NAME), output_directory) == 0
    return output_directory


def assert_names_are_escaped(report):
    assert report.texts[1] == INJECTION_NAME
    assert f"{INJECTION_NAME}0.png" in report.texts
    assert not any(tag == "script" or "onerror" in attributes for tag, attributes in report.elements)


def test_replay_escapes_file_names_in_html_and_csv(injection_run):
    assert_names_are_escaped(read_report(injection_run))
    with (injection_run / "keyframes.csv").open() as file:
        assert next(csv.DictReader(file))["source"] == f"'{INJECTION_NAME}0.png"
    assert RunDirectory(injection_run).read_saved_frames()[0].source == f"{INJECTION_NAME}0.png"


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_report_renders_file_names_as_text_in_browser(injection_run, tmp_path):
    disabled_features = ("gpu", "quic", "background-networking", "component-update", "sync")
    options = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in disabled_features)]
    options += [f"--user-data-dir={tmp_path}/profile", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    command = ["chromium", *options, "--dump-dom", (injection_run / "report.html").as_uri()]
    assert_names_are_escaped(ParsedPage(subprocess.run(command, capture_output=True, text=True, timeout=60).stdout))


def test_report_handles_recording_that_starts_after_frame_zero(tmp_path):
    recorder = Recorder(tmp_path, GateConfig())
    rotation = {"verdict": Verdict.ROTATION, "action": Action.BRIDGE, "reason": Reason.OVERLAP, "overlap": 0.6}
    for frame in (500, 501, 505):
        recorder.record(Decision(frame, frame * 10**9, reference=frame - 1, **rotation))
    recorder.close()
    assert main(["report", str(tmp_path)]) == 0
    assert "0:00.0 to 0:05.0" in read_report(tmp_path).texts
