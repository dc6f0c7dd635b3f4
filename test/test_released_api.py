"""What release 0.1.0 documented or stored keeps working. Do not update the files in released/ or the names used here.

released/examples/ holds the Python example of each page of that release's manual. released/models/ holds its models,
truncated to six trees, and the predictions that it computed from them.
"""

import copy
import csv
import dataclasses
import io
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from critcam_ros import Camera, Decision, Gate, GateConfig, InputError, judge_pair
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.verdict import Verdict
from critcam_ros.cli.main import main
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.io.pixels import picture_of
from critcam_ros.io.sources import open_source
from critcam_ros.simulation.sequences import render_sequence

RELEASED_DIRECTORY = Path(__file__).parent / "released"
CAMERA = Camera(320, 240, 230.0, 230.0, 159.5, 119.5)
CAMERA_YAML = """\
image_width: 320
image_height: 240
camera_matrix: {rows: 3, cols: 3, data: [230, 0, 159.5, 0, 230, 119.5, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}
"""
DECISION_FIELDS = """frame stamp_ns reference segment verdict action reason probability solved overlap sharpness inliers
parallax_deg R R_mean K V S D acceptance rotation_deg forward progress""".split()  # noqa: SIM905
ENUM_STRINGS = {
    Verdict: "good short_baseline rotation static unknown",
    Action: "keyframe bridge reject",
    Reason: "baseline first overlap blind interval forced critical near blurred redundant textureless lost "
    "unreadable budget",
}
MESSAGE_TIMEOUT_S = 30


def read_example(page):
    return (RELEASED_DIRECTORY / "examples" / f"{page}.txt").read_text()


def run_example(page, **variables):
    """Run a page's example with the variables that it assumes, and return its variables afterwards."""
    exec(compile(read_example(page), f"{page}.txt", "exec"), variables)
    return variables


@pytest.fixture(scope="module")
def images():
    sequence = render_sequence("sideways", 3, frames=40, camera=CAMERA, speed=0.012, texture="leaves", relief=0.3)
    return list(sequence.frames())


@pytest.fixture(scope="module")
def stamped_images(images):
    return [(image, frame / 30) for frame, image in enumerate(images)]


@pytest.fixture(scope="module")
def input_directory(images, tmp_path_factory):
    """A directory with camera.yaml and images/."""
    directory = tmp_path_factory.mktemp("input")
    (directory / "camera.yaml").write_text(CAMERA_YAML)
    (directory / "images").mkdir()
    for frame, image in enumerate(images):
        cv2.imwrite(str(directory / "images" / f"{frame:02}.png"), image)
    return directory


def test_architecture_example_prints_accepted_frames(images, stamped_images, input_directory, monkeypatch, capsys):
    monkeypatch.chdir(input_directory)
    variables = run_example("architecture", frames=stamped_images, first_image=images[0], second_image=images[10])
    first_line, *keyframe_lines = (line.split() for line in capsys.readouterr().out.splitlines())
    assert first_line == ["0", "bridge", "unknown", "None"]
    assert len(keyframe_lines) > 4
    assert all(line[1:3] == ["keyframe", "good"] and float(line[3]) > 0.5 for line in keyframe_lines)
    assert judge_pair(images[0], images[10], variables["camera"]).verdict == "good"


def test_graph_example_gives_trajectory_and_regions(stamped_images):
    variables = run_example("graph", Gate=Gate, GateConfig=GateConfig, camera=CAMERA, frames=stamped_images)
    trajectory = variables["trajectory"]
    assert [pose.frame for pose in trajectory.poses] == [keyframe.frame for keyframe in variables["gate"].keyframes]
    assert len(trajectory.links) >= len(trajectory.poses) > 3
    assert [len(component) for component in trajectory.components] == [len(trajectory.poses)]
    point_count = len(trajectory.points)
    assert point_count > 100
    assert trajectory.points.shape == (point_count, 3)
    assert trajectory.covariances.shape == (point_count, 3, 3)
    assert trajectory.initial_pair() in trajectory.links
    assert variables["fixed"].shape == variables["moving"].shape == (240, 320)


def test_inputs_example_processes_jpeg(images):
    jpeg_bytes = cv2.imencode(".jpg", cv2.resize(images[0], (1280, 960)))[1].tobytes()
    variables = run_example("inputs", Gate=Gate, camera=CAMERA, jpeg_bytes=jpeg_bytes, stamp=0.0)
    assert variables["picture"].size == (1280, 960)
    assert variables["decision"].reason == "first"


def test_picture_of_decodes_ros_messages(images):
    messages = pytest.importorskip("sensor_msgs.msg")
    raw_message = messages.Image(height=240, width=320, step=320, encoding="mono8", data=images[0].tobytes())
    png_message = messages.CompressedImage(format="png", data=cv2.imencode(".png", images[0])[1].tobytes())
    for message in (raw_message, png_message):
        assert picture_of(message).size == (320, 240)
        assert np.array_equal(picture_of(message).for_gate(), images[0])


def test_open_source_yields_documented_frame_members(images, input_directory):
    frames = list(open_source(input_directory / "images"))
    assert np.array_equal([frame.pixels for frame in frames], images)
    assert np.diff([frame.stamp_ns for frame in frames]).min() > 0
    assert all(frame.camera is None and frame.fix is None for frame in frames)


def test_replay_example_reconstructs_run_with_pycolmap(input_directory, tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    run_directory = tmp_path / "run"
    options = ["--camera", str(input_directory / "camera.yaml"), "--preset", "sfm", "--out", str(run_directory)]
    assert main(["replay", str(input_directory / "images"), *options]) == 0
    subprocess.run([sys.executable, "-c", read_example("replay")], cwd=run_directory, check=True, timeout=300)
    reconstruction = pycolmap.Reconstruction(run_directory / "colmap/sparse/0")
    assert reconstruction.num_reg_images() == len(list((run_directory / "keyframes").iterdir())) > 3


def test_recipes_example_receives_decision_message(images, capsys):
    rclpy = pytest.importorskip("rclpy")
    from diagnostic_msgs.msg import DiagnosticArray
    from std_msgs.msg import Header

    from critcam_ros.ros.messages import serialize_decision

    from support.node_harness import start_ros

    gate = Gate(CAMERA)
    gate.process(images[0], 1.0)
    message = serialize_decision(gate.process(images[10], 1.5), Header(), "/critcam", 0)
    start_ros()
    # The remapping isolates the test from other nodes on the example's topic.
    remapping = f"/critcam/decision:=/test_{uuid.uuid4().hex}/decision"
    node = rclpy.create_node("consumer", cli_args=["--ros-args", "-r", remapping])
    try:
        run_example("recipes", node=node)
        publisher = node.create_publisher(DiagnosticArray, "/critcam/decision", 10)
        deadline_s = time.monotonic() + MESSAGE_TIMEOUT_S
        while not (output := capsys.readouterr().out) and time.monotonic() < deadline_s:
            publisher.publish(message)
            rclpy.spin_once(node, timeout_sec=0.1)
    finally:
        node.destroy_node()
    assert output == "baseline between 1.000000000 and 1.500000000\n"


def test_keyframes_and_decisions_have_documented_members(images):
    gate = Gate(camera=CAMERA, config=GateConfig(buffer_size=3))
    gate.process(images[0], stamp_ns=1)
    decision = gate.process(image=images[10], stamp=0.5)
    assert isinstance(decision, Decision)
    assert [name for name in DECISION_FIELDS if getattr(decision, name) is None] == []
    assert len(gate.keyframes) == 2
    keyframe = gate.keyframes[-1]
    assert (keyframe.frame, keyframe.stamp_ns, keyframe.segment) == (1, 500_000_000, 0)
    assert keyframe.decision == decision
    assert np.array_equal(keyframe.view.image, images[10])
    assert keyframe.view.corners.shape[1] == 2
    assert keyframe.judgement.verdict == "good"
    assert keyframe.judgement.rotation.shape == (3, 3)
    assert np.linalg.norm(keyframe.judgement.geometry.translation) == pytest.approx(1)


def test_gate_has_documented_methods(images):
    gate = Gate()
    assert gate.graph is None
    assert gate.process(images[0], 0.0).reason == "first"
    gate.force_keyframe()
    assert gate.process(images[0], 0.1).reason == "forced"
    assert gate.unreadable(stamp_ns=200_000_000).reason == "unreadable"
    gate.set_camera(camera=CAMERA)
    gate.reconfigure(config=GateConfig(min_baseline=0.5))
    assert gate.process(images[10], 0.3).reason == "near"
    assert gate.keyframes[0].view.camera == CAMERA
    gate.reset()
    assert not gate.keyframes
    assert gate.process(images[10], 0.4).segment == 1
    with pytest.raises(InputError, match=r"\A.*16x16.*\Z"):
        gate.process(images[0][:16, :16], 0.5)
    gate.close()


@pytest.mark.parametrize(
    ("enum", "text"), [(enum, text) for enum, strings in ENUM_STRINGS.items() for text in strings.split()]
)
def test_enum_member_behaves_as_released_string(enum, text):
    member = enum(text)
    assert isinstance(member, str)
    assert member == text
    assert member in (text,)
    assert {text: 1}[member] == {member: 1}[text] == 1
    assert str(member) == f"{member}" == "%s" % member == "".join([member]) == text  # noqa: UP031
    assert f"{member:>20}" == f"{text:>20}"
    assert repr([member]) == repr([text])
    assert json.dumps({member: member}) == json.dumps({text: text})
    assert yaml.safe_dump(member) == yaml.dump(member) == yaml.safe_dump(text)
    assert copy.copy(member) == copy.deepcopy(member) == text
    assert np.array([member]).tolist() == [text]


def test_decision_serializes_with_released_strings(images):
    decision = Gate(CAMERA).process(images[0], 0.0)
    assert copy.deepcopy(decision) == decision
    fields = dataclasses.asdict(decision)
    file = io.StringIO()
    writer = csv.DictWriter(file, list(fields))
    writer.writerow(fields)
    assert ",unknown,bridge,first," in file.getvalue()
    assert '"verdict": "unknown", "action": "bridge", "reason": "first"' in json.dumps(fields)
    assert "verdict='unknown', action='bridge', reason='first'" in repr(decision)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_version_1_model_gives_released_predictions(name, images):
    path = str(RELEASED_DIRECTORY / "models" / f"{name}.json")
    classifier = load_classifier(path)
    cases = json.loads((RELEASED_DIRECTORY / "models/predictions.json").read_text())
    assert len(cases) == 6
    for case in cases:
        features = case["features"] | {"scene_baseline": case["features"]["baseline"]}
        expected = case[name]
        # The baseline bound is the gate's rule, not the file's: it now also caps a pair that has no baseline at all.
        expected_probability = min(expected["good"], classifier.compute_probability_bound(features))
        assert classifier.predict_probability(features) == pytest.approx(expected_probability, rel=1e-9)
        assert classifier.critical_type_model.predict(features) == expected["kind"]
        if expected["screen"] is None:
            assert classifier.screening_model is None
        else:
            screening_probability = classifier.screening_model.predict_probability(features)
            assert screening_probability == pytest.approx(expected["screen"], rel=1e-9)
    assert judge_pair(images[0], images[10], CAMERA, GateConfig(model=path)).verdict == "good"


def test_report_command_completes_version_1_run_directory(shared, tmp_path):
    pytest.importorskip("jinja2")
    released_directory = shared / "released/run_v1"
    run_directory = shutil.copytree(released_directory, tmp_path / "run", copy_function=shutil.copyfile)
    run_directory.chmod(0o755)  # the original may be read-only
    assert main(["report", str(run_directory)]) == 0
    image_names = sorted(os.listdir(released_directory / "keyframes"))
    assert (run_directory / "report.html").read_text().count("data:image/jpeg") == len(image_names)
    assert (run_directory / "colmap/camera_1.txt").read_text().split() == image_names
    assert len(np.loadtxt(run_directory / "keyframes.tum")) == len(image_names)
    for name in ("run.json", "decisions.csv", "keyframes.csv"):
        assert (run_directory / name).read_bytes() == (released_directory / name).read_bytes()
