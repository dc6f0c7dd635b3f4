"""`critcam depth` and `critcam report --edge-weights`, end to end on a tiny input."""

import contextlib
import io
import re
import shutil
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

pytest.importorskip("torch")

from critcam_ros.cli.main import main
from critcam_ros.networks.depth import prediction, training
from critcam_ros.networks.depth.model_file import DEPTH_MODEL_FORMAT
from critcam_ros.simulation.sequences import render_sequence

from support.labelled_directories import save_labelled_directory
from support.rendered_depths import compute_true_depths


def run_command(*arguments):
    return main(list(map(str, arguments)))


def read_step(model_path):
    return DEPTH_MODEL_FORMAT.read(model_path)[1]["step"]


@pytest.fixture(scope="module")
def labelled_directory(sequence, tmp_path_factory):
    directory = tmp_path_factory.mktemp("input") / "sequence"
    save_labelled_directory(sequence, directory)
    return directory


@pytest.fixture(scope="module")
def input_arguments(labelled_directory):
    return labelled_directory / "images", "--camera", labelled_directory / "camera.yaml"


@pytest.fixture(scope="module")
def model_and_summary(input_arguments, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "depth.safetensors"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert run_command("depth", "train", *input_arguments, "--steps", 50, "--out", path) == 0
    return path, output.getvalue()


def test_training_reports_held_out_error_below_constant_depth(model_and_summary):
    error, constant_error = re.search(r"abs_rel +([\d.]+) \(constant depth: ([\d.]+)", model_and_summary[1]).groups()
    assert float(error) < 0.7 * float(constant_error)


def test_prediction_writes_accurate_map_and_preview_per_image(sequence, model_and_summary, tmp_path):
    image = list(sequence.frames())[5]
    (tmp_path / "images").mkdir()
    cv2.imwrite(str(tmp_path / "images/a.b.png"), image)
    cv2.imwrite(str(tmp_path / "images/large.jpg"), cv2.resize(np.dstack([image] * 3), (400, 300)))
    (tmp_path / "images/broken.png").write_bytes(b"broken")
    assert (
        run_command("depth", "predict", tmp_path / "images", "--model", model_and_summary[0], "--out", tmp_path / "out")
        == 0
    )
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert names == ["a.b.npy", "a.b.preview.jpg", "large.npy", "large.preview.jpg"]
    large_depths = np.load(tmp_path / "out/large.npy")
    assert (large_depths.shape, large_depths.dtype) == ((300, 400), np.float32)
    ratios = np.load(tmp_path / "out/a.b.npy") / compute_true_depths(sequence, 5)
    assert np.nanmedian(np.abs(ratios / np.nanmedian(ratios) - 1)) < 0.12


def test_interrupted_training_saves_model_that_resumes(input_arguments, tmp_path, monkeypatch, capsys):
    arguments = "depth", "train", *input_arguments, "--steps", 4, "--out", tmp_path / "model"
    make_batch = training.make_batch
    batch_count = 0

    def interrupt_third_batch(*batch_arguments):
        nonlocal batch_count
        batch_count += 1
        if batch_count == 3:
            raise KeyboardInterrupt
        return make_batch(*batch_arguments)

    monkeypatch.setattr(training, "make_batch", interrupt_third_batch)
    assert run_command(*arguments) == 130
    assert "--resume" in capsys.readouterr().err
    assert read_step(tmp_path / "model") == 2
    assert run_command(*arguments) == 1
    assert "expected --resume or a new file" in capsys.readouterr().err
    shutil.copy(tmp_path / "model", tmp_path / "copy")
    assert run_command(*arguments, "--resume", "--out", tmp_path / "copy") == 0
    assert (read_step(tmp_path / "model"), read_step(tmp_path / "copy")) == (2, 4)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--steps", 0], "--steps is 0"),
        (["--time-limit", 0], "--time-limit is 0"),
        (["--seed", 10**30], "--seed is"),
        (["--resume"], "no such file"),
        (["--resume", "--encoder", "."], "--encoder"),
        (["--encoder", "."], "model.safetensors"),
        (["--out", "notes.txt"], "something other than a depth model"),
    ],
)
def test_training_reports_invalid_option_in_one_line(
    input_arguments, tmp_path, monkeypatch, capsys, options, expected_message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("notes")
    assert run_command("depth", "train", *input_arguments, "--out", "model", *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_training_rejects_pure_rotation(tmp_path, capsys):
    for index, image in enumerate(render_sequence("yaw", 1, frames=6, size=(192, 144), yaw_deg=3).frames()):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    assert run_command("depth", "train", tmp_path, "--out", tmp_path / "model") == 1
    assert "expected a camera that translates" in capsys.readouterr().err


def test_prediction_refuses_directory_with_files(input_arguments, model_and_summary, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("notes")
    assert run_command("depth", "predict", input_arguments[0], "--model", model_and_summary[0], "--out", tmp_path) == 1
    assert "not an empty directory" in capsys.readouterr().err


def test_prediction_skips_unwritable_name_and_warns_once_about_aspect_ratio(model_and_summary, tmp_path, caplog):
    (tmp_path / "images").mkdir()
    for name in ("a", "b" * 248, "c"):
        cv2.imwrite(str(tmp_path / "images" / f"{name}.png"), np.zeros((64, 48), np.uint8))
    arguments = tmp_path / "images", "--model", model_and_summary[0], "--out", tmp_path / "out"
    assert run_command("depth", "predict", *arguments) == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a.npy", "a.preview.jpg", "c.npy", "c.preview.jpg"}
    assert caplog.text.count("48x64 is stretched") == caplog.text.count("skipped bbb") == 1


def test_interrupted_prediction_keeps_finished_maps(input_arguments, model_and_summary, tmp_path, monkeypatch):
    monkeypatch.setattr(
        prediction, "predict_depths", Mock(side_effect=[np.ones((9, 9), np.float32), KeyboardInterrupt])
    )
    assert (
        run_command("depth", "predict", input_arguments[0], "--model", model_and_summary[0], "--out", tmp_path) == 130
    )
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".jpg", ".npy"]


def test_prediction_refuses_maps_that_exceed_free_space(
    input_arguments, model_and_summary, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(shutil, "disk_usage", Mock(return_value=Mock(free=7 * 192 * 144 * 4)))
    assert run_command("depth", "predict", input_arguments[0], "--model", model_and_summary[0], "--out", tmp_path) == 1
    assert "8 depth maps need" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_report_synchronizes_poses_with_trained_cnn(input_arguments, model_and_summary, tmp_path):
    pose_model_path = tmp_path / "poses.safetensors"
    run_directory = tmp_path / "run"
    assert run_command("depth", "train-poses", "--renders", 1, "--steps", 30, "--out", pose_model_path) == 0
    assert run_command("replay", *input_arguments, "--out", run_directory) == 0
    shutil.copytree(run_directory, tmp_path / "default")
    models = "--depth-model", model_and_summary[0], "--pose-model", pose_model_path
    assert run_command("report", run_directory, "--edge-weights", "cnn", *models) == 0
    assert run_command("report", tmp_path / "default") == 0
    poses, default_poses = (np.loadtxt(tmp_path / name / "keyframes.tum") for name in ("run", "default"))
    assert len(poses) >= 6
    assert 0 < np.abs(poses - default_poses).max() < 0.05
