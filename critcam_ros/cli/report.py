"""critcam report: export a run directory that the node recorded, or that an interrupted replay left."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from critcam_ros.errors import InputError

if TYPE_CHECKING:
    from critcam_ros.pose_graph.edge_scoring import EdgeWeighting


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="RUN", help="a directory with run.json and keyframes/")
    parser.add_argument("--model", default="", metavar="FILE", help="a classifier file, or `paper`")
    parser.add_argument("--mask", metavar="FILE", help="default: the run's own mask; '' for none")
    group = parser.add_argument_group("initial weights of the pose synchronization")
    group.add_argument(
        "--edge-weights",
        choices=("score", "cnn", "both"),
        default="score",
        help="from the edge score, the pose-scoring CNN or both; default: %(default)s",
    )
    group.add_argument("--depth-model", type=Path, metavar="FILE", help="for the CNN: of `critcam depth train` on RUN")
    group.add_argument("--pose-model", type=Path, metavar="FILE", help="the CNN; default: the shipped one")


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.pipelines.run_export import export_recorded_run

    compute_weights = _load_edge_weighting(arguments)
    print(export_recorded_run(arguments.directory, arguments.model, arguments.mask, compute_weights).format_text())


def _load_edge_weighting(arguments: argparse.Namespace) -> EdgeWeighting | None:
    if arguments.edge_weights == "score":
        if arguments.depth_model or arguments.pose_model:
            raise InputError("--depth-model and --pose-model are for the CNN; expected --edge-weights cnn or both")
        return None
    if not arguments.depth_model:
        raise InputError(f"--edge-weights is {arguments.edge_weights}; expected --depth-model too")

    from critcam_ros.networks.depth.model_file import load_training_state
    from critcam_ros.networks.devices import select_device
    from critcam_ros.networks.pose.edge_weights import SHIPPED_POSE_MODEL_PATH, CnnEdgeWeighting
    from critcam_ros.networks.pose.network import load_pose_network

    return CnnEdgeWeighting(
        load_training_state(arguments.depth_model, select_device()).network,
        load_pose_network(arguments.pose_model or SHIPPED_POSE_MODEL_PATH),
        uses_edge_score=arguments.edge_weights == "both",
    )
