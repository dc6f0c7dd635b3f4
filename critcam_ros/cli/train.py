"""critcam train: train the classifier on labelled and rendered sequences."""

from __future__ import annotations

import argparse
from pathlib import Path

from critcam_ros.cli.study_options import (
    add_sequence_options,
    add_worker_options,
    load_sequences,
    make_workers,
    non_negative_int,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sequence_options(parser, nargs="*")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the model, as JSON")
    parser.add_argument("--leave-out", action="append", default=[], metavar="SCENE", help="do not train on this scene")
    parser.add_argument(
        "--renders", type=non_negative_int, metavar="N", help="rendered sequences to add; default: as shipped"
    )
    parser.add_argument("--paper", action="store_true", help="stumps on V, D and K, as in Michelini and Mayer")
    add_worker_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.classification.classifier import FILE_FORMAT
    from critcam_ros.export.output_files import OutputFile, make_json_format_check
    from critcam_ros.training.classifier import train_classifier
    from critcam_ros.training.training_set import DEFAULT_RENDER_COUNT, collect_samples, exclude_scenes

    output_file = OutputFile(arguments.out, "a classifier", make_json_format_check(FILE_FORMAT))
    sequences = exclude_scenes(load_sequences(arguments), arguments.leave_out)
    render_count = DEFAULT_RENDER_COUNT if arguments.renders is None else arguments.renders
    samples = collect_samples(sequences, render_count, arguments.seed, make_workers(arguments))
    classifier = train_classifier(samples, arguments.seed, arguments.paper)
    output_file.write(classifier.save)
    label_counts = ", ".join(f"{total} {label}" for label, total in classifier.provenance["samples"].items())
    print(f"Trained on {len(sequences)} real and {render_count} rendered sequences ({label_counts}): {arguments.out}")
