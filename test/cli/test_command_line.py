"""The entry point, the shared options and `critcam pairs`."""

import argparse
import csv
import subprocess
import sys

import cv2
import pytest

from critcam_ros.cli.main import COMMANDS, main
from critcam_ros.cli.options import parse_duration_s
from critcam_ros.simulation.sequences import render_sequence


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    sequence = render_sequence("sideways", 1, frames=3, size=(320, 240), speed=0.08)
    for index, image in enumerate(sequence.frames()):
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return directory


@pytest.fixture
def pairs_argv(image_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.csv").write_text("first,second\n2,0\n1.png,1.png\n2,0\n")
    return ["pairs", str(image_directory), "--pairs", "pairs.csv", "--out", "new/verdicts.csv"]


def test_help_lists_commands_without_importing_numpy():
    process = run_python(
        "import sys, atexit\natexit.register(lambda: print('numpy' in sys.modules))\n"
        "from critcam_ros.cli.main import main\nmain(['--help'])"
    )
    assert process.stdout.endswith("False\n")
    assert all(name in process.stdout for name in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_subcommand_prints_help(command, capsys):
    with pytest.raises(SystemExit) as exception_info:
        main([command, "--help"])
    assert exception_info.value.code == 0
    assert f"critcam {command}" in capsys.readouterr().out


def test_missing_package_error_names_extra_in_one_line(tmp_path):
    (tmp_path / "video.mp4").touch()
    argv = ["pairs", str(tmp_path / "video.mp4"), "--out", str(tmp_path / "verdicts.csv")]
    process = run_python(
        f"import sys\nsys.modules['av'] = None\nfrom critcam_ros.cli.main import main\nsys.exit(main({argv}))"
    )
    assert process.returncode == 1
    assert process.stderr == "critcam: error: av is missing; install its extra: pip install 'critcam_ros[tools]'\n"


def test_pairs_writes_verdicts_in_input_order_and_replaces_earlier_output(pairs_argv):
    assert main(pairs_argv) == main([*pairs_argv, "--set", "fov_deg:=70"]) == 0
    with open("new/verdicts.csv") as file:
        rows = [(row["first"], row["second"], row["verdict"]) for row in csv.DictReader(file)]
    assert rows == [("2", "0", "good"), ("1", "1", "static"), ("2", "0", "good")]


def test_pairs_finds_overlapping_pairs_without_pair_file(pairs_argv, capsys):
    assert main([*pairs_argv[:2], *pairs_argv[4:]]) == 0
    with open("new/verdicts.csv") as file:
        assert {(row["first"], row["second"]) for row in csv.DictReader(file)} >= {("0", "1"), ("1", "2")}
    assert ".png" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--out", "pairs.csv"], "something other than verdicts"),
        (["--out", "."], "is a directory"),
        (["--out", "pairs.csv/verdicts.csv"], "pairs.csv"),
        (["--camera", "absent.yaml"], "absent.yaml: No such file"),
        (["--camera-name", "cam1"], "--camera"),
        (["--set", "buffer_size"], "NAME=VALUE"),
        (["--set", "bufer_size=1"], "did you mean"),
        (["--start", "1:00"], "time range"),
        (["--model", "absent.json"], "absent.json"),
    ],
)
def test_pairs_reports_invalid_option_in_one_line(pairs_argv, capsys, options, expected_message):
    assert main([*pairs_argv, *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("critcam: error: ")
    assert expected_message in line


def test_parse_duration_accepts_seconds_minutes_and_hours():
    assert [parse_duration_s(text) for text in ("90", "1:30", "1:00:00.5", "1e1")] == [90, 90, 3600.5, 10]


@pytest.mark.parametrize("text", ["", "abc", "-1", "nan", "1:2:3:4"])
def test_parse_duration_rejects_invalid_text(text):
    with pytest.raises(argparse.ArgumentTypeError, match=f"'{text}' is not a time"):
        parse_duration_s(text)
