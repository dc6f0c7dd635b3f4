"""The node's recording after SIGKILL, and on a full disk."""

import random
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2

from benchmarks.context import RENDER_SEED, Context, make_camera
from benchmarks.node.driver import VGA, Stream, start_node
from benchmarks.page import format_table
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.simulation.sequences import render_sequence

from support.node_harness import NodeTestHarness

RUN_COLUMNS = ("Runs on disk", "Decisions on disk", "Indexed keyframes", "Of them missing or damaged")
QUEUED_FRAME_COUNT = 12  # published just before the kill, without waiting for their decisions
JPEG_END_MARKER = b"\xff\xd9"


def measure_kills(context: Context) -> Iterator[str]:
    kill_count = context.choose(50, 1)
    stream = _make_fast_stream()
    directory = context.make_directory()
    rng = random.Random(0)
    for _ in range(kill_count):
        with NodeTestHarness() as harness:
            start_node(harness, stream, qos=100, record=directory)
            decided_count = rng.randrange(1, 8)
            messages = stream.make_messages(decided_count + QUEUED_FRAME_COUNT)
            harness.play_messages(islice(messages, decided_count), stream.camera)
            for message in messages:
                harness.publish_image(message, stream.camera)
            harness.spin_for(rng.uniform(0, 0.06))
            harness.process.kill()
    yield "The node gets SIGKILL at a random moment while it records. This does not simulate a loss of power."
    yield format_table(("Kills", *RUN_COLUMNS), [(kill_count, *_inspect_runs(directory))])


def measure_full_disk(context: Context) -> Iterator[str]:
    frame_count = context.choose(400, 60)
    stream = _make_fast_stream()
    with tempfile.TemporaryDirectory(dir=context.inputs["small-disk"]) as directory:
        with NodeTestHarness() as harness:
            start_node(harness, stream, record=directory)
            decisions = harness.play_messages(stream.make_messages(frame_count), stream.camera)
            harness.wait_for_status("cannot record")
        row = (frame_count, len(decisions), *_inspect_runs(Path(directory)))
    yield "The node records until the file system is full, and reports that on `/diagnostics`."
    yield format_table(("Frames", "Decisions published", *RUN_COLUMNS), [row])


def _make_fast_stream() -> Stream:
    """Return a stream in which about every second frame is a keyframe."""
    camera = make_camera(*VGA)
    video = render_sequence("sideways", RENDER_SEED, frames=20, camera=camera, speed=0.04, texture="leaves")
    return Stream(camera, list(video.frames()), "mono8")


def _inspect_runs(parent_directory: Path) -> tuple[int, int, int, int]:
    """Return the values of RUN_COLUMNS."""
    runs = list(map(RunDirectory, parent_directory.iterdir()))
    decision_count = sum(len(list(run.read_decisions())) for run in runs)
    indexed_count = sum(len((run.directory / "keyframes.csv").read_text().splitlines()) - 1 for run in runs)
    paths = [run.get_image_path(saved_frame) for run in runs for saved_frame in run.read_saved_frames()]
    intact_count = sum(
        path.read_bytes().endswith(JPEG_END_MARKER) and cv2.imread(str(path)) is not None for path in paths
    )
    return len(runs), decision_count, indexed_count, indexed_count - intact_count
