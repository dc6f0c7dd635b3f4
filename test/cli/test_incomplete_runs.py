"""A run that is stopped, or that loses frames, cleans up and says so in its verdict."""

import json
import os
import signal
import subprocess
import sys

import pytest
import zstandard

from critcam_ros import Camera
from critcam_ros.cli.main import main
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.simulation.sequences import render_sequence

from support.recordings import make_sequence_records, write_bag

# The command sends itself a signal, twice as `timeout` does, when it records frame 9.
SIGNALLING_SCRIPT = """
import os, signal, sys
from critcam_ros.cli.main import main
from critcam_ros.export.recorder import Recorder

def record(recorder, decision, *arguments, original_record=Recorder.record, **options):
    if decision.frame == 9:
        try:
            signal.raise_signal(int(sys.argv[1]))
        finally:
            signal.raise_signal(int(sys.argv[1]))
    original_record(recorder, decision, *arguments, **options)

Recorder.record = record
sys.exit(main(sys.argv[2:]))
"""
# One worker leaves a temporary file, and sends SIGINT to the process group as a terminal does.
WORKER_SCRIPT = """
import os, signal, tempfile, time
from critcam_ros.interrupts import InterruptHandler
from critcam_ros.pipelines.parallel import Workers, map_parallel

def wait_for_all_workers(index):
    directory = tempfile.gettempdir()
    tempfile.mkstemp()
    while len(os.listdir(directory)) < 2:
        time.sleep(0.01)
    if index == 0:
        os.killpg(0, signal.SIGINT)
    time.sleep(30)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with InterruptHandler():
        map_parallel(wait_for_all_workers, range(2), workers=Workers(2))
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.fixture(scope="module")
def bag_content(tmp_path_factory):
    camera = Camera.from_fov(320, 240, 70)
    images = render_sequence("sideways", 3, frames=12, camera=camera, speed=0.04, texture="leaves").frames()
    records = make_sequence_records("mcap", images, camera)
    return write_bag(tmp_path_factory.mktemp("input") / "bag", "mcap-unchunked", records).read_bytes()


def run_script(script, temporary_directory, *arguments):
    temporary_directory.mkdir()
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, start_new_session=True)


def test_replay_cleans_up_and_reports_interruption_after_sigterm(bag_content, tmp_path, capsys):
    bag_path = tmp_path / "bag.mcap.zstd"
    bag_path.write_bytes(zstandard.compress(bag_content))
    arguments = (int(signal.SIGTERM), "replay", bag_path, "--out", tmp_path / "run")
    process = run_script(SIGNALLING_SCRIPT, tmp_path / "tmp", *arguments)
    assert process.returncode == 128 + signal.SIGTERM
    (line,) = process.stderr.splitlines()
    assert "interrupted by SIGTERM" in line
    assert os.listdir(tmp_path / "tmp") == []
    assert main(["report", str(tmp_path / "run")]) == 0
    assert capsys.readouterr().out.startswith("Incomplete: the run was interrupted")


def test_parallel_workers_exit_silently_and_leave_no_files_after_sigint(tmp_path):
    process = run_script(WORKER_SCRIPT, tmp_path / "tmp")
    assert (process.stdout, process.stderr) == ("interrupted\n", "")
    assert os.listdir(tmp_path / "tmp") == []


def test_replay_and_report_name_truncated_input_in_verdict(bag_content, tmp_path, capsys):
    (tmp_path / "cut.mcap").write_bytes(bag_content[: len(bag_content) * 9 // 10])
    for argv in (["replay", str(tmp_path / "cut.mcap"), "--out"], ["report"]):
        assert main([*argv, str(tmp_path / "run")]) == 0
        assert capsys.readouterr().out.startswith("Incomplete: cut.mcap is truncated")


def test_report_treats_run_of_release_0_1_as_finished(bag_content, tmp_path, capsys):
    (tmp_path / "bag.mcap").write_bytes(bag_content)
    assert main(["replay", str(tmp_path / "bag.mcap"), "--out", str(tmp_path / "run")]) == 0
    assert capsys.readouterr().out.startswith("Good capture")
    decisions = list(RunDirectory(tmp_path / "run").read_decisions())
    metadata = json.loads((tmp_path / "run/run.json").read_text())
    assert (metadata.pop("finished"), metadata.pop("losses")) == (True, [])
    (tmp_path / "run/run.json").write_text(json.dumps(metadata))
    table_path = tmp_path / "run/decisions.csv"
    table_path.write_text("".join(line.rpartition(",")[0] + "\n" for line in table_path.read_text().splitlines()))
    assert [row.reason for row in RunDirectory(tmp_path / "run").read_decisions()] == [row.reason for row in decisions]
    assert main(["report", str(tmp_path / "run")]) == 0
    assert capsys.readouterr().out.startswith("Good capture")
