"""`evaluate`, `characterize` and `tune`, through the command line."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from critcam_ros import Camera
from critcam_ros.cli.main import main
from critcam_ros.config.parameter_files import load_config
from critcam_ros.ground_truth.pose_files import read_camera_offset
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import render_sequence

from support.labelled_directories import EPOCH_S, make_tum_rows, save_labelled_directory

CAMERA = Camera.from_fov(320, 240, 70)
CAMERA_OFFSET = "0.2 0 -0.1 forward"
TYPESTORE = get_typestore(Stores.ROS2_HUMBLE)
FAST_OPTIONS = ("--rivals", "none", "--pairs", "4")


def render_test_sequence(seed):
    options = {"speed": 0.008, "yaw_deg": 2, "texture": "leaves"}
    return augmentations.cache_frames(render_sequence("turn", seed, frames=36, camera=CAMERA, rate=10, **options))


@pytest.fixture(scope="module")
def sequence():
    return render_test_sequence(0)


@pytest.fixture(scope="module")
def dataset(sequence, tmp_path_factory):
    """The parent of the labelled directories `one`, which holds `sequence`, and `two`."""
    parent = tmp_path_factory.mktemp("dataset")
    for name, rendered_sequence in (("one", sequence), ("two", render_test_sequence(1))):
        directory = save_labelled_directory(rendered_sequence, parent / name)
        rows = [f"{first},{second},{label}\n" for first, second, label in rendered_sequence.truth.sample_pairs(4)]
        (directory / "pairs.csv").write_text("first,second,label\n" + "".join(rows))
    return parent


@pytest.fixture
def run_command(tmp_path_factory):
    """A function that runs a command into a new `run_command.output_directory`, and returns its JSON output."""

    def run_command(*arguments, expected_status=0, jobs=1):
        directory = run_command.output_directory = tmp_path_factory.mktemp("output")
        assert main([*map(str, arguments), "--out", str(directory), "--jobs", str(jobs)]) == expected_status
        return next((json.loads(path.read_text()) for path in directory.glob("*.json")), None)

    return run_command


@pytest.fixture(scope="module")
def expected_stream_metrics(dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected")
    assert main(["evaluate", str(dataset / "one"), "--rivals", "none", "--out", str(directory)]) == 0
    return json.loads((directory / "evaluation.json").read_text())["total"]["gate"]["stream"]


def read_error_line(capsys):
    (line,) = capsys.readouterr().err.splitlines()
    return line


def compute_body_poses(sequence):
    poses = np.tile(np.eye(4), (len(sequence), 1, 1))
    poses[:, :3] = np.dstack([sequence.truth.orientations, sequence.truth.centres])
    return poses @ np.linalg.inv(read_camera_offset(CAMERA_OFFSET))


def make_message(message_type, *fields):
    return TYPESTORE.types[message_type.replace("/", "/msg/")](*fields)


def make_header(stamp_ns, frame_id):
    return make_message("std_msgs/Header", make_message("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), frame_id)


def make_quaternion(matrix):
    return make_message("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())


def make_pose(matrix):
    position = make_message("geometry_msgs/Point", *matrix[:3, 3])
    return make_message("geometry_msgs/Pose", position, make_quaternion(matrix))


def make_odometry(header, matrix):
    zero_vector = make_message("geometry_msgs/Vector3", 0, 0, 0)
    twist = make_message("geometry_msgs/Twist", zero_vector, zero_vector)
    return make_message(
        "nav_msgs/Odometry",
        header,
        "base_link",
        make_message("geometry_msgs/PoseWithCovariance", make_pose(matrix), np.zeros(36)),
        make_message("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
    )


def make_tf(header, child_frame_id, matrix):
    translation = make_message("geometry_msgs/Vector3", *matrix[:3, 3])
    transform = make_message("geometry_msgs/Transform", translation, make_quaternion(matrix))
    stamped_transform = make_message("geometry_msgs/TransformStamped", header, child_frame_id, transform)
    return make_message("tf2_msgs/TFMessage", [stamped_transform])


def make_image(header, pixels, encoding):
    data = pixels.view(np.uint8)
    return make_message("sensor_msgs/Image", header, *pixels.shape, encoding, 0, data.shape[1], data.ravel())


def make_compressed_depth(header, depth_mm):
    data = np.r_[np.zeros(12, np.uint8), cv2.imencode(".png", depth_mm)[1].ravel()]
    return make_message("sensor_msgs/CompressedImage", header, "16UC1; compressedDepth png", data)


@pytest.fixture(scope="module")
def bag(sequence, tmp_path_factory):
    """`sequence` with the body's pose on /pose, on /odom and as the TF chain map > odom > base_link > optical."""
    path = tmp_path_factory.mktemp("bags") / "sequence"
    connections = {}

    def write_message(topic, stamp_ns, message):
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=TYPESTORE)
        writer.write(connections[topic], stamp_ns, TYPESTORE.serialize_cdr(message, message.__msgtype__))

    with Writer(path, version=8) as writer:
        static_tf = make_tf(make_header(0, "base_link"), "/optical", read_camera_offset(CAMERA_OFFSET))
        write_message("/tf_static", 0, static_tf)
        for index, (image, body_pose) in enumerate(zip(sequence.frames(), compute_body_poses(sequence), strict=True)):
            stamp_ns = EPOCH_S * 10**9 + sequence.stamps_ns[index]
            optical_header = make_header(stamp_ns, "optical")
            map_header = make_header(stamp_ns, "map")
            odom_pose = read_camera_offset(f"{index} 0 0 down")
            depth_mm = np.full((8, 8), sequence.truth.depths[index] * 1000, np.uint16) * (np.arange(8) < 4)
            depth_m = np.where(depth_mm, depth_mm / 1000, np.nan).astype(np.float32)
            for topic, message in (
                ("/image", make_image(optical_header, image, "mono8")),
                ("/depth_mm", make_image(optical_header, depth_mm, "16UC1")),
                ("/depth_m", make_image(optical_header, depth_m, "32FC1")),
                ("/depth_png", make_compressed_depth(optical_header, depth_mm)),
                ("/pose", make_message("geometry_msgs/PoseStamped", map_header, make_pose(body_pose))),
                ("/odom", make_odometry(map_header, body_pose)),
                ("/tf", make_tf(map_header, "odom", odom_pose)),
                ("/tf", make_tf(make_header(stamp_ns, "odom"), "base_link", np.linalg.inv(odom_pose) @ body_pose)),
            ):
                write_message(topic, stamp_ns, message)
    return path


@pytest.fixture
def bag_arguments(bag, dataset):
    return (bag, "--topic", "/image", "--camera", dataset / "one/camera.yaml", *FAST_OPTIONS)


def test_evaluate_scores_gate_and_reference_methods_on_labelled_directory(run_command, dataset, capsys):
    result = run_command("evaluate", dataset / "one", "--rivals", "throttle,flow")
    gate = result["total"]["gate"]
    flow = result["total"]["flow"]
    assert gate["pairs"]["f_score"] == 1
    assert gate["stream"]["keyframes"] >= 3
    assert gate["stream"]["false_keyframes"] == 0 < flow["stream"]["false_keyframes"]
    assert np.all(np.diff(flow["curve"]["misdetect_rate"]) >= 0)
    assert flow["curve"]["false_alarm_rate"][-1] == 0
    assert result["methods"]["flow"]["reimplemented"]
    assert "VINS flow*" in capsys.readouterr().out
    assert cv2.imread(str(run_command.output_directory / "evaluation.png")).std() > 10


@pytest.mark.parametrize(
    "options",
    [
        ("--truth", "/tf", "--depth", "/depth_mm"),
        ("--truth", "/tf:map:base_link", "--camera-offset", CAMERA_OFFSET, "--depth", "/depth_m"),
        ("--truth", "/odom", "--depth", "/depth_png"),
        ("--truth", "/pose", "--camera-offset", CAMERA_OFFSET),
    ],
)
def test_evaluate_gives_same_metrics_for_all_topic_types(
    run_command, bag_arguments, sequence, expected_stream_metrics, options
):
    result = run_command("evaluate", *bag_arguments, *options)
    assert result["total"]["gate"]["stream"] == expected_stream_metrics
    tolerance = 0.001 if "--depth" in options else 0.2
    assert result["recordings"][0]["median_depth"] == pytest.approx(np.median(sequence.truth.depths), rel=tolerance)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ((), "/odom, /pose"),
        (("--truth", "/absent"), "neither a file nor a pose topic"),
        (("--truth", "/tf:earth"), "no transform leads from earth"),
        (("--truth", "/odom", "--time-offset", "50"), "--time-offset"),
        (("--truth", "/odom", "--depth", "/image"), "has the encoding 'mono8'; expected 16UC1"),
        (("--truth", "/pose", "--camera-offset", "down"), "do not fit the images"),
    ],
)
def test_evaluate_reports_invalid_ground_truth_in_one_line(
    run_command, bag_arguments, capsys, options, expected_message
):
    run_command("evaluate", *bag_arguments, *options, expected_status=1)
    assert expected_message in read_error_line(capsys)


def test_evaluate_reads_pose_file_by_placeholder_with_time_offset(
    run_command, dataset, sequence, expected_stream_metrics, tmp_path
):
    shutil.copytree(dataset / "one/images", tmp_path / "sequence")
    np.savetxt(tmp_path / "sequence.tum", make_tum_rows(sequence, EPOCH_S + 7))
    result = run_command(
        *("evaluate", tmp_path / "sequence", "--camera", dataset / "one/camera.yaml", *FAST_OPTIONS),
        *("--truth", "{path}.tum", "--times", dataset / "one/times.txt", "--time-offset", 7),
        *("--scene-depth", np.median(sequence.truth.depths)),
    )
    assert result["recordings"][0]["measured"] == 36
    assert result["total"]["gate"]["stream"] == expected_stream_metrics


def test_evaluate_names_extra_in_one_line_without_dask(dataset, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert main(["evaluate", str(dataset), "--rivals", "none", "--dask", "local"]) == 1
    assert "critcam_ros[dask]" in read_error_line(capsys)


def test_evaluate_gives_same_result_with_processes_and_dask(run_command, dataset):
    pytest.importorskip("distributed")
    arguments = ("evaluate", dataset, "--rivals", "throttle")
    expected = run_command(*arguments)
    assert run_command(*arguments, jobs=2) == expected
    assert run_command(*arguments, "--dask", "local", jobs=2) == expected


def test_evaluate_skips_only_invalid_recording(run_command, dataset, tmp_path):
    shutil.copytree(dataset / "two", tmp_path / "truncated")
    (tmp_path / "truncated/images/35.png").unlink()
    result = run_command("evaluate", dataset / "one", tmp_path / "truncated", "--rivals", "none", expected_status=1)
    assert [recording["name"] for recording in result["recordings"]] == ["one"]
    (failure,) = result["failures"]
    assert "truncated" in failure
    assert "has 35 frames; expected 36" in failure


def test_evaluate_rejects_non_empty_output_directory(dataset, capsys):
    assert main(["evaluate", str(dataset), "--rivals", "none", "--out", str(dataset)]) == 1
    assert f"{dataset} exists and is not an empty" in read_error_line(capsys)


def test_evaluate_matches_independent_scorer(run_command, shared):
    directory = shared / "data/npu_village_yaw"
    metrics = run_command("evaluate", directory, "--rivals", "none")["total"]["gate"]
    for section in ("pairs", "stills"):
        command = [sys.executable, shared / "score.py", section, directory]
        expected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
        assert expected
        assert {name: metrics[section][name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_characterize_reports_rates_acceptance_and_coverage_on_rendered_clips(run_command):
    result = run_command("characterize", "--clips", 4, "--frames", 24, "--sweeps", "exposure")
    rates = {point["level"]: point["misdetect_rate"] for point in result["sweeps"]["exposure"]["points"]}
    assert rates[0]["value"] == 0 < rates[0]["high"] < 0.5
    assert result["acceptance"]["pairs"][0]["value"] == 0
    assert result["acceptance"]["pairs"][-1]["value"] == 1
    assert 0.8 < result["clean"]["coverage"]["value"] < 0.995
    assert {path.name for path in run_command.output_directory.glob("*.png")} == {"sweeps.png", "confidence.png"}


def test_characterize_sweeps_reachable_levels_of_recording_reproducibly(run_command, dataset):
    sweeps = "field-of-view,outliers,speed"
    arguments = ("characterize", dataset / "one", "--clips", 1, "--frames", 12, "--sweeps", sweeps)
    result = run_command(*arguments)
    assert [point["level"] for point in result["sweeps"]["field-of-view"]["points"]] == [15, 30, 50]
    assert result["clean"]["coverage"]["value"] is None
    assert result == run_command(*arguments)


def test_tune_bounds_parameter_and_validates_on_held_out_scene(run_command, dataset):
    options = ("--vary", "min_baseline=0:0.3", "--samples", 8, "--fresh", 3, "--hold-out", "two")
    result = run_command("tune", dataset, *options)
    low, high = result["box"]["min_baseline"]
    assert low == 0
    assert 0.06 < high < 0.2  # a rejection is late from a baseline ratio of 0.12
    assert result["searched_on"] == ["one"]
    assert result["checked_on"] == ["two"]
    assert result["sensitivity"]["min_baseline"]["rank_correlation"] > 0.7
    assert result["worst"]["score"] == max(run["score"] for run in result["fresh_samples"])
    config = load_config(file=run_command.output_directory / "params.yaml")
    assert config.min_baseline == pytest.approx(high / 2, abs=1e-4)


def test_tune_writes_no_parameter_file_without_acceptable_sample(run_command, dataset, capsys):
    result = run_command("tune", dataset / "one", "--vary", "min_baseline=1:2", "--samples", 2, expected_status=1)
    assert result["box"] is None
    assert "no sample met the limits" in read_error_line(capsys)
    assert not (run_command.output_directory / "params.yaml").exists()


@pytest.mark.parametrize(
    ("command", "options", "expected_message"),
    [
        ("tune", ("--vary", "min_overlap=0:9"), "must lie between"),
        ("tune", ("--vary", "min_overlap=0.8:0.5"), "min_overlap is 0.8:0.5; expected LOW < HIGH"),
        ("tune", ("--limit", "unknown=1"), "'unknown'; expected one of false_share, late_share"),
        ("tune", ("--limit", "late_share=2"), "late_share is 2; expected more than 0 and at most 1"),
        ("tune", ("--hold-out", "three"), "names three; expected some, but not all, of the scenes: one, two"),
        ("characterize", ("--sweeps", "rain"), "'rain'; expected noise, blur"),
        ("characterize", ("--frames", "3"), "--frames is 3; expected 4 to 600"),
        ("evaluate", ("--rivals", "none", "--scene-depth", "3"), "--scene-depth applies to bags"),
    ],
)
def test_command_reports_invalid_option_in_one_line(run_command, dataset, capsys, command, options, expected_message):
    run_command(command, dataset, *options, expected_status=1)
    assert expected_message in read_error_line(capsys)
