"""Every command that writes, onto existing files, onto a full disk, and under SIGINT and SIGTERM."""

import resource
import shutil
import signal
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import pytest

from critcam_ros import Camera
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.cli.main import COMMANDS, main
from critcam_ros.errors import InputError
from critcam_ros.export import output_files
from critcam_ros.pose_graph.edge_scoring import load_edge_model
from critcam_ros.simulation.sequences import render_sequence

from support.labelled_directories import save_labelled_directory

OUTPUT_NAME = "M\udcfcnchen #1 $x%d"  # Latin-1, with characters that URIs, matplotlib and FFmpeg interpret
ARGUMENTS = {
    "replay": "{input}/images",
    "report": "",
    "pairs": "{input}/images --pairs {input}/pairs.csv",
    "train": "",
    "edges": "",
    "adapt": "{input}/images",
    "study": "{input}",
    "evaluate": "{input} --rivals none --jobs 1",
    "characterize": "{input} --clips 1 --frames 4 --sweeps none --jobs 1",
    "tune": "{input} --samples 2 --fresh 1 --limit late_share=1 --limit false_share=1 --jobs 1",
}
REPLACING_COMMANDS = ("report", "pairs", "train", "edges", "study")
DIRECTORY_COMMANDS = ("replay", "evaluate", "characterize", "tune")
FILE_SIZE_LIMIT_BYTES = 100


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    camera = Camera.from_fov(320, 240, 70)
    sequence = render_sequence("sideways", 1, frames=5, camera=camera, speed=0.08, texture="leaves")
    directory = save_labelled_directory(sequence, tmp_path_factory.mktemp("input") / "sequence")
    (directory / "pairs.csv").write_text("first,second,label\n0,2,good\n1,1,critical\n")
    return directory


@pytest.fixture(autouse=True)
def skip_training(monkeypatch):
    """Replace the slow computations, which have their own tests, by finished results."""
    results = {
        "training_set.collect_samples": [],
        "classifier.train_classifier": load_classifier(),
        "edge_model.collect_edge_samples": [],
        "edge_model.train_edge_model": load_edge_model(),
        "self_labelling.label_source": [],
        "adaptation.require_enough_labels": None,
        "adaptation.adapt_classifier": Mock(selected=load_classifier()),
        "paper.experiments.collect_study_samples": [],
        "paper.experiments.run_experiments": {"format": "critcam-study", "scenes": list(range(100))},
        "paper.tables.format_tables": "",
    }
    for name in results:  # before any patch, which a later import would keep
        import_module(f"critcam_ros.training.{name.rpartition('.')[0]}")
    for name, result in results.items():
        monkeypatch.setattr(f"critcam_ros.training.{name}", Mock(return_value=result))


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / OUTPUT_NAME


@pytest.fixture(scope="module")
def exported_run(input_directory):
    directory = input_directory.with_name("run")
    assert main(["replay", str(input_directory / "images"), "--out", str(directory)]) == 0
    return directory


@pytest.fixture
def run_command(command, input_directory, exported_run, output_path):
    """A function that runs `command` onto `output_path`, and returns its exit status."""
    if command == "report":
        shutil.copytree(exported_run, output_path)
        return partial(main, [command, str(output_path)])
    arguments = [word.format(input=input_directory) for word in ARGUMENTS[command].split()]
    return partial(main, [command, *arguments, "--out", str(output_path)])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@contextmanager
def expect_clean_failure(directory, capsys, expected_message):
    """Assert that the block leaves the files in `directory` as they were, and prints one line of error."""
    earlier_files = read_files(directory)
    capsys.readouterr()
    yield
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("critcam: error: ")
    assert expected_message in line
    assert read_files(directory) == earlier_files
    assert not list(directory.rglob(".critcam-partial-*"))


@contextmanager
def limit_file_size():
    """Make writes fail as on a full disk, without a mount."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_SIZE_LIMIT_BYTES, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_arguments_cover_every_offline_command():
    tested_with_their_extra = {"dataset", "depth"}
    assert set(ARGUMENTS) == set(COMMANDS) - {"demo", "node"} - tested_with_their_extra


@pytest.mark.parametrize("command", sorted(set(ARGUMENTS) - {"report"}))
def test_command_refuses_output_that_holds_user_file(command, run_command, output_path, capsys):
    user_path = output_path / "params.yaml" if command in DIRECTORY_COMMANDS else output_path
    user_path.parent.mkdir(exist_ok=True)
    user_path.write_text("image_width: 640\n")
    with expect_clean_failure(output_path.parent, capsys, "expected a new"):
        assert run_command() == 1


@pytest.mark.parametrize("command", sorted(set(REPLACING_COMMANDS) - {"report"}))
def test_command_replaces_own_output_until_user_edits_it(command, run_command, output_path, capsys):
    assert run_command() == 0
    assert run_command() == 0
    output_path.write_text(output_path.read_text() + "\n")
    with expect_clean_failure(output_path.parent, capsys, "was edited"):
        assert run_command() == 1


@pytest.mark.parametrize("command", ["report"])
def test_report_keeps_edited_and_added_files(run_command, output_path, capsys):
    names = ["report.html", "colmap/cameras.txt", "keyframes.tum", "keyframes_1.tum", "colmap/masks/own.png"]
    expected_cameras = (output_path / "colmap/cameras.txt").read_text()
    for name in names:
        (output_path / name).write_text("the user's")
    assert run_command() == 0
    assert {(output_path / name).read_text() for name in names} == {"the user's"}
    assert (output_path / "colmap/cameras.new.txt").read_text() == expected_cameras
    assert capsys.readouterr().out.endswith("report.new.html\n")


@pytest.mark.parametrize("command", ARGUMENTS)
def test_command_keeps_earlier_files_on_full_disk_and_succeeds_on_retry(command, run_command, output_path, capsys):
    if command in REPLACING_COMMANDS:
        assert run_command() == 0
    with expect_clean_failure(output_path.parent, capsys, "cannot write to"), limit_file_size():
        assert run_command() == 1
    assert run_command() == 0


@pytest.mark.parametrize("command", ARGUMENTS)
def test_command_keeps_earlier_files_when_signal_arrives_during_write(
    command, run_command, output_path, capsys, monkeypatch
):
    if command in REPLACING_COMMANDS:
        assert run_command() == 0
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        monkeypatch.setattr(output_files, "_move_outputs", lambda _, number=stop_signal: signal.raise_signal(number))
        with expect_clean_failure(output_path.parent, capsys, f"interrupted by {stop_signal.name}"):
            assert run_command() == 128 + stop_signal


@pytest.mark.parametrize("command", ["pairs"])
def test_pairs_writes_partial_result_beside_earlier_one(run_command, input_directory, output_path, capsys, monkeypatch):
    from critcam_ros.pipelines import pair_export

    def classify_one_pair(*arguments, classify_pairs=pair_export.classify_pairs):
        yield next(classify_pairs(*arguments))
        signal.raise_signal(signal.SIGTERM)

    assert run_command() == 0
    earlier_lines = output_path.read_text().splitlines()
    monkeypatch.setattr(pair_export, "classify_pairs", classify_one_pair)
    assert run_command() == 128 + signal.SIGTERM
    assert output_path.read_text().splitlines() == earlier_lines
    header, row = Path(f"{output_path}.partial").read_text().splitlines()
    assert header == earlier_lines[0]
    assert row in earlier_lines[1:]
    assert "1 of 2 pairs" in capsys.readouterr().err


def test_verdict_file_without_checksum_is_not_replaced(tmp_path):
    path = tmp_path / "annotated.csv"
    path.write_text("first,second\n0,1 checked by hand\n")
    with pytest.raises(InputError, match="no record of writing it"):
        output_files.OutputFile(path, "verdicts", lambda content: content.startswith(b"first,second"))
