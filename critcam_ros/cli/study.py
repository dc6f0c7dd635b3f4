"""critcam study: reproduce the paper's tables on labelled sequences."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from critcam_ros.cli.study_options import (
    add_sequence_options,
    add_worker_options,
    load_sequences,
    make_workers,
    non_negative_int,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sequence_options(parser)
    parser.add_argument(
        "--pairs", type=non_negative_int, default=1500, metavar="N", help="maximum pair count; default: %(default)s"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="also write all results, as JSON")
    add_worker_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.export.output_files import OutputFile, make_json_format_check
    from critcam_ros.training.paper.experiments import FORMAT_NAME, collect_study_samples, run_experiments
    from critcam_ros.training.paper.tables import format_tables

    output_file = arguments.out and OutputFile(arguments.out, "a study", make_json_format_check(FORMAT_NAME))
    workers = make_workers(arguments)
    samples = collect_study_samples(load_sequences(arguments), workers)
    results = run_experiments(samples, arguments.pairs, arguments.seed, workers)
    if output_file:
        output_file.write_text(json.dumps(results, indent=1) + "\n")
    print(format_tables(results), end="")
