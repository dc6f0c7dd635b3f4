"""The CPU time of whole commands, start-up included, each against a baseline."""

import sys
from collections.abc import Iterator

import numpy as np

from benchmarks.context import Context, SectionSkipped, has_translation, require_sequences
from benchmarks.page import format_cell, format_table
from benchmarks.timing import CRITCAM_COMMAND, time_call, time_command
from critcam_ros.evaluation.reference_methods import compute_pair_scores, list_available_methods

DECODE_SCRIPT = """
import sys
from critcam_ros.ground_truth.labelled_directory import open_sequence
sum(1 for _ in open_sequence(sys.argv[1]).frames())
"""


def measure_pairs(context: Context) -> Iterator[str]:
    if "colmap" not in list_available_methods():
        raise SectionSkipped("it needs pycolmap")
    sources = [(directory, sequence) for directory, sequence in context.sources.items() if sequence.pairs]
    rows = []
    for directory, sequence in require_sequences(sources, "labelled pair")[: context.choose(None, 1)]:
        output_directory = context.make_directory()
        pairs_file = output_directory / "pairs.txt"
        pairs_file.write_text("".join(f"{first} {second}\n" for first, second, _ in sequence.pairs))
        source = next(directory.glob("video.*"), directory / "images")
        options = ("--camera", directory / "camera.yaml", "--pairs", pairs_file, "--out", output_directory / "out.csv")
        critcam_s = time_command(*CRITCAM_COMMAND, "pairs", source, *options).cpu_s
        colmap_s = time_call(compute_pair_scores, sequence, ["colmap"])[1].cpu_s
        rows.append((sequence.name, len(sequence.pairs), critcam_s, colmap_s))
    total = ("All", *map(sum, list(zip(*rows, strict=True))[1:]))
    yield (
        "The CPU time of `critcam pairs` against SIFT and COLMAP's two-view geometry on the same pairs. Both decode "
        "the input; only `critcam` pays for start-up, once per sequence."
    )
    header = ("Sequence", "Pairs", "critcam, s", "COLMAP, s", "Speed-up")
    yield format_table(header, [(*row, row[3] / row[2]) for row in (total, *rows)])


def measure_commands(context: Context) -> Iterator[str]:
    def time_startup_s(*command: str) -> float:
        return np.mean([time_command(*command).cpu_s for _ in range(context.choose(20, 1))])

    directories = (
        path for path, sequence in context.sources.items() if sequence.is_video and has_translation(sequence)
    )
    directory = max(
        require_sequences(directories, "video with translation"), key=lambda path: len(context.sources[path])
    )
    numpy_s = time_startup_s(sys.executable, "-c", "import numpy")
    decoding_s = time_command(sys.executable, "-c", DECODE_SCRIPT, directory).cpu_s
    rows = [("--help", time_startup_s(*CRITCAM_COMMAND, "--help"), "import numpy", numpy_s)]
    for command, options, output_options in (
        ("evaluate", ("--rivals", "none"), ()),
        ("train", ("--renders", "0"), ("--out", context.make_directory() / "model.json")),
    ):
        cpu_s = time_command(*CRITCAM_COMMAND, command, directory, "--jobs", 1, *options, *output_options).cpu_s
        rows.append((" ".join([command, *options]), cpu_s, "decoding the video", decoding_s))
    yield (
        "The CPU time of each command in one process, against a lower bound of its work. The input is the longest "
        f"video with translation, {format_cell(directory.name)}."
    )
    header = ("Command", "CPU, s", "Baseline", "Baseline CPU, s", "Ratio")
    yield format_table(header, [(*row, row[1] / row[3]) for row in rows])
