"""critcam edges: train the keyframe graph's edge model."""

from __future__ import annotations

import argparse
from pathlib import Path

from critcam_ros.cli.study_options import add_sequence_options, add_worker_options, load_sequences, make_workers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sequence_options(parser, nargs="*")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="the model, as JSON; shipped as models/edges.json"
    )
    add_worker_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.export.output_files import OutputFile, make_json_format_check
    from critcam_ros.pose_graph.edge_scoring import MODEL_FORMAT
    from critcam_ros.training.edge_model import collect_edge_samples, train_edge_model

    output_file = OutputFile(arguments.out, "an edge model", make_json_format_check(MODEL_FORMAT))
    samples = collect_edge_samples(load_sequences(arguments), arguments.seed, make_workers(arguments))
    model = train_edge_model(samples, arguments.seed)
    output_file.write(model.save)
    inlier_count = model.provenance["right"]
    outlier_count = model.provenance["wrong"]
    print(f"Trained on {inlier_count} inlier and {outlier_count} outlier relative poses: {arguments.out}")
