"""critcam adapt: adapt the classifier to a recording, without ground truth."""

from __future__ import annotations

import argparse
from pathlib import Path

from critcam_ros.cli.options import (
    add_config_options,
    add_source_options,
    load_config_from_arguments,
    open_source_from_arguments,
)
from critcam_ros.cli.study_options import add_worker_options, make_workers, non_negative_int
from critcam_ros.errors import InputError

DEFAULT_RENDER_COUNT = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("adapted.json"), metavar="FILE", help="default: %(default)s")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="also write the estimated labels, as CSV")
    parser.add_argument(
        "--renders",
        type=non_negative_int,
        default=DEFAULT_RENDER_COUNT,
        metavar="N",
        help="rendered sequences to add; default: %(default)s",
    )
    parser.add_argument("--seed", type=non_negative_int, default=0, help="default: %(default)s")
    add_source_options(parser)
    add_config_options(parser)
    add_worker_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.classification.classifier import load_classifier
    from critcam_ros.export.output_files import OutputFile
    from critcam_ros.training.adaptation import adapt_classifier, require_enough_labels
    from critcam_ros.training.self_labelling import format_label_counts, label_source, write_labels
    from critcam_ros.training.training_set import collect_samples

    model_file = OutputFile(arguments.out)
    label_file = arguments.labels and OutputFile(arguments.labels)
    if label_file and arguments.labels.resolve() == arguments.out.resolve():
        raise InputError(f"--out and --labels are both {arguments.out}; expected two different files")
    config = load_config_from_arguments(arguments)
    source = open_source_from_arguments(arguments)
    classifier = load_classifier(config.model)
    recorded_samples = label_source(source, config)
    print(format_label_counts(recorded_samples))
    if label_file:
        label_file.write(lambda path: write_labels(path, recorded_samples))
    require_enough_labels(recorded_samples)  # before the slow rendering
    rendered_samples = collect_samples([], arguments.renders, arguments.seed, make_workers(arguments))
    result = adapt_classifier(classifier, recorded_samples, rendered_samples, config.min_probability, arguments.seed)
    model_file.write(result.selected.save)
    print(f"{result.format_summary()}: use it with --model {arguments.out}")
