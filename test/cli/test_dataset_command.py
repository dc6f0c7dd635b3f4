"""`critcam dataset`, end to end."""

import csv
import json
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

pytest.importorskip("pycolmap")

import pycolmap

from critcam_ros import Camera, Decision, GateConfig
from critcam_ros.cli.main import main
from critcam_ros.export.dataset.result import DepthFiles
from critcam_ros.export.recorder import Recorder
from critcam_ros.gate.decision import Action
from critcam_ros.io.pixels import RawImage
from critcam_ros.io.sources import open_source
from critcam_ros.pipelines.dataset import pipeline
from critcam_ros.simulation.sequences import render_sequence

from support.datasets import convert_to_fixes, measure_position_errors
from support.recordings import START_NS, STEP_NS, MessageFactory, make_sequence_records, write_bag, write_video

CAMERA = Camera(256, 192, 220.0, 220.0, 127.5, 95.5, (-0.15, 0.03, 0, 0))
FRAME_COUNT = 24
# pycolmap must first be imported by the command, after it has installed its handlers.
SIGTERM_SCRIPT = """
import signal, sys
from critcam_ros.cli.main import main
from critcam_ros.gate.gate import Gate
Gate.process = lambda *_, **__: signal.raise_signal(signal.SIGTERM)
sys.exit(main())
"""


@pytest.fixture(scope="module")
def sequence():
    return render_sequence("orbit", frames=FRAME_COUNT, camera=CAMERA, speed=0.025, pitch_deg=35, relief=0.6)


@pytest.fixture(scope="module")
def images(sequence):
    return list(sequence.frames())


@pytest.fixture(scope="module")
def video(images, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("input") / "orbit.mkv", images)


@pytest.fixture(scope="module")
def dataset(video, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    assert run_dataset(video, "--out", directory, "--count", 10) == 0
    return directory


def run_dataset(*arguments):
    return main(["dataset", *map(str, arguments)])


def read_index(directory):
    with (directory / "keyframes.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def read_centres(directory):
    frames = json.loads((directory / "transforms.json").read_text())["frames"]
    return np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3]


def measure_reprojection_errors_px(directory):
    """Project the PLY's points as nerfstudio documents: OpenGL cameras, and pixel centres at half-integers."""
    document = json.loads((directory / "transforms.json").read_text())
    vertices = (directory / document["ply_file_path"]).read_bytes().partition(b"end_header\n")[2]
    points = np.frombuffer(vertices, [("position", "<f4", 3), ("colour", "u1", 3)])["position"]
    model = pycolmap.Reconstruction(directory / "sparse/0")
    assert document["camera_model"] == "OPENCV"
    errors = []
    for frame in document["frames"]:
        assert cv2.imread(str(directory / frame["file_path"])).shape[:2] == (document["h"], document["w"])
        assert cv2.imread(str(directory / frame["mask_path"])).shape[:2] == (document["h"], document["w"])
        observations = model.find_image_with_name(frame["file_path"].removeprefix("images/")).points2D
        transform = np.array(frame["transform_matrix"])
        right, up, back = (
            (points[[entry.point3D_id for entry in observations]] - transform[:3, 3]) @ transform[:3, :3]
        ).T
        x = right / -back
        y = up / back
        gain = 1 + document["k1"] * (x**2 + y**2) + document["k2"] * (x**2 + y**2) ** 2
        pixels = np.column_stack(
            [document["fl_x"] * x * gain + document["cx"], document["fl_y"] * y * gain + document["cy"]]
        )
        errors += np.linalg.norm(pixels - [entry.xy for entry in observations], axis=1).tolist()
    return np.array(errors)


def test_dataset_has_count_images_in_model_index_and_directory(dataset):
    model = pycolmap.Reconstruction(dataset / "sparse/0")
    names = sorted(path.name for path in (dataset / "images").iterdir())
    assert len(names) == model.num_reg_images() == 10
    assert (
        sorted(image.name for image in model.images.values()) == names == [row["file"] for row in read_index(dataset)]
    )
    assert model.num_points3D() > 300
    assert not list(dataset.glob(".*"))


def test_uncalibrated_dataset_recovers_path_lens_and_vertical(dataset, sequence):
    rows = read_index(dataset)
    frames = [int(row["frame"]) for row in rows]
    errors = measure_position_errors(read_centres(dataset), sequence.truth.centres[frames])
    assert errors.max() < 0.01 * np.median(sequence.truth.depths)
    assert float(rows[0]["fx"]) == pytest.approx(CAMERA.fx, rel=0.05)
    transform = np.array(json.loads((dataset / "transforms.json").read_text())["frames"][0]["transform_matrix"])
    assert transform[2, :3] * (1, -1, -1) == pytest.approx(sequence.truth.orientations[frames[0]][2], abs=0.15)


def test_transforms_json_reprojects_points_within_one_pixel(dataset):
    errors_px = measure_reprojection_errors_px(dataset)
    assert np.median(errors_px) < 0.3
    assert np.quantile(errors_px, 0.9) < 1


def test_interrupted_job_resumes_without_solving_and_applies_image_options(video, tmp_path, monkeypatch, capsys):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    arguments = (video, "--out", tmp_path, "--count", 10)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "write_transforms", raise_interrupt)
        assert run_dataset(*arguments) == 130
    assert "same command again to resume" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == [".critcam-dataset"]
    assert run_dataset(*arguments, "--end", 0.5) == 1
    assert "other inputs or options" in capsys.readouterr().err

    monkeypatch.setattr(pipeline, "scan_source", raise_interrupt)
    monkeypatch.setattr(pipeline, "solve_tracks", raise_interrupt)
    assert run_dataset(*arguments, "--undistort", "--max-size", 128, "--format", "png") == 0
    (camera,) = pycolmap.Reconstruction(tmp_path / "sparse/0").cameras.values()
    assert (camera.model_name, camera.width, camera.height) == ("PINHOLE", 128, 96)
    assert {path.suffix for path in (tmp_path / "images").iterdir()} == {".png"}
    assert np.median(measure_reprojection_errors_px(tmp_path)) < 0.2


def test_recorded_run_of_photos_with_gps_is_georeferenced(sequence, images, tmp_path):
    centres = sequence.truth.centres[::4] - sequence.truth.centres[0]
    recorder = Recorder(tmp_path / "run", GateConfig(), live=False)
    for index, (image, fix) in enumerate(zip(images[::4], convert_to_fixes(centres), strict=True)):
        raw_image = RawImage(image.tobytes(), CAMERA.width, CAMERA.height, CAMERA.width, "mono8")
        recorder.record(Decision(index, index * 10**9, action=Action.KEYFRAME), raw_image, CAMERA, fix)
    recorder.close()
    assert run_dataset(tmp_path / "run", "--out", tmp_path / "out") == 0
    document = json.loads((tmp_path / "out/transforms.json").read_text())
    assert document["is_metric"]
    assert document["enu_origin"]["latitude"] == pytest.approx(47.0)
    assert document["k1"] == CAMERA.distortion[0]
    assert read_centres(tmp_path / "out") == pytest.approx(centres, abs=0.3)


def test_bag_with_odometry_is_metric_and_stays_upright_in_nerfstudio(sequence, images, tmp_path):
    messages = MessageFactory()
    records = list(make_sequence_records("mcap", images[:12], CAMERA))
    for index, quaternion in enumerate(Rotation.from_matrix(sequence.truth.orientations[:12]).as_quat()):
        stamp_ns = START_NS + index * STEP_NS
        records.append(("/odom", stamp_ns, messages.odometry(stamp_ns, sequence.truth.centres[index], quaternion)))
    bag = write_bag(tmp_path / "bag", "mcap", sorted(records, key=lambda record: record[1]))
    assert run_dataset(bag, "--odometry-topic", "/odom", "--count", 5, "--out", tmp_path / "out") == 0
    frames = [int(row["frame"]) for row in read_index(tmp_path / "out")]
    assert read_centres(tmp_path / "out") == pytest.approx(sequence.truth.centres[frames], abs=0.05)
    document = json.loads((tmp_path / "out/transforms.json").read_text())
    assert document["is_metric"]
    assert document["orientation_override"] == "none"


def test_16_bit_photos_share_one_exposure_and_blank_photo_is_reported(images, tmp_path, capsys):
    photos = [image.astype(np.uint16) * 4 + 7000 for image in images[::6]]
    photos[0][:60] += 900  # a warm object
    for index, photo in enumerate([*photos, np.full_like(photos[0], 7500)]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), photo)
    assert run_dataset(*sorted(tmp_path.iterdir()), "--set", "fov_deg=60", "--out", tmp_path / "out") == 0
    assert "4.png to 4.png: not in the model" in capsys.readouterr().out
    exported = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(tmp_path.glob("out/images/*.png"))]
    lines = [
        np.polyfit(photo[60:].ravel(), image[60:].ravel(), 1) for photo, image in zip(photos, exported, strict=True)
    ]
    assert np.ptp([np.polyval(line, 7500) for line in lines]) < 1


def test_sigterm_gives_one_line_although_pycolmap_installs_own_handler(video, tmp_path):
    arguments = ["dataset", str(video), "--end", "0.3", "--out", str(tmp_path)]
    process = subprocess.run(
        [sys.executable, "-c", SIGTERM_SCRIPT, *arguments], capture_output=True, text=True, check=False
    )
    assert process.returncode == 128 + signal.SIGTERM
    assert process.stderr == "critcam: error: interrupted by SIGTERM\n"


def test_resume_rejects_edited_mask(video, tmp_path, monkeypatch, capsys):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "select_views", raise_interrupt)
    mask_path = tmp_path / "mask.png"
    arguments = (video, "--set", f"mask={mask_path}", "--out", tmp_path / "out")
    (tmp_path / "out/.critcam-dataset").mkdir(parents=True)  # of a job that was killed before its first file
    Image.new("L", (256, 192), 255).save(mask_path)
    assert run_dataset(*arguments) == 130
    Image.new("L", (512, 384), 255).save(mask_path)
    assert run_dataset(*arguments) == 1
    assert "other inputs or options" in capsys.readouterr().err


def test_separate_scene_does_not_take_replay_run_for_finished_dataset(video, tmp_path, capsys):
    assert main(["replay", str(video), "--end", "0.1", "--out", str(tmp_path / video.stem)]) == 0
    assert run_dataset(video, "--separate", "--out", tmp_path) == 1
    assert "is not an empty directory" in capsys.readouterr().out


def test_two_videos_of_one_scene_give_one_model_with_depth_files(images, tmp_path):
    paths = [write_video(tmp_path / "a.mkv", images[:12]), write_video(tmp_path / "b.mkv", images[:11:-1])]

    def estimate_depth(directory, result):
        assert all((directory / image.file).exists() for image in result.images)
        return {image.frame: DepthFiles(f"depths/{image.frame}.npy") for image in result.images}

    options = pipeline.DatasetOptions(count=6, estimate_depth=estimate_depth)
    result = pipeline.create_dataset(open_source(paths), tmp_path / "out", GateConfig(), options)
    assert result.grade == "good"
    assert {image.frame < 12 for image in result.images} == {True, False}
    frames = json.loads((tmp_path / "out/transforms.json").read_text())["frames"]
    assert [frame["depth_file_path"] for frame in frames] == [f"depths/{image.frame}.npy" for image in result.images]


def test_separate_scenes_report_critical_motion_and_errors_independently(images, tmp_path, capsys):
    rotation = render_sequence("yaw", frames=20, camera=CAMERA)
    paths = [
        write_video(tmp_path / "static.mkv", images[:1] * 10),
        write_video(tmp_path / "yaw.mkv", list(rotation.frames())),
    ]
    assert run_dataset(tmp_path / "absent.mkv", *paths, "--separate", "--jobs", 1, "--out", tmp_path / "out") == 1
    output = capsys.readouterr().out
    assert "absent: error:" in output
    assert "static: Not usable" in output
    assert "yaw: Not usable" in output
    assert not list((tmp_path / "out").rglob("*.bin"))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--count", 2], "--count is 2"),
        (["--seed", -1], "--seed is -1"),
        (["--dask", "local"], "expected --separate"),
        ([], "is not an empty directory"),
    ],
)
def test_invalid_options_and_used_directory_give_one_line(video, tmp_path, capsys, options, expected_message):
    (tmp_path / "notes.txt").write_text("mine")
    assert run_dataset(video, "--out", tmp_path, *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
