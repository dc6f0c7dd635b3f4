"""critcam depth: train and run the depth network, and train the pose-scoring CNN."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from critcam_ros.cli.options import (
    add_config_options,
    add_source_options,
    load_config_from_arguments,
    open_source_from_arguments,
    parse_duration_s,
)
from critcam_ros.cli.study_options import add_sequence_options, check_range, load_sequences, non_negative_int

DEFAULT_STEP_COUNT = 5000
DEFAULT_POSE_STEP_COUNT = 200
MAX_POSE_STEP_COUNT = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(metavar="ACTION", required=True)
    for name, summary, add_action_arguments, run_action in (
        ("train", "learn depth from a sequence, without labels or poses", _add_train_arguments, _run_train),
        ("predict", "write a depth map and a preview of each image", _add_predict_arguments, _run_predict),
        ("train-poses", "train the CNN that scores relative poses", _add_pose_arguments, _run_train_poses),
    ):
        subparser = subparsers.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        add_action_arguments(subparser)
        subparser.add_argument(
            "--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: cuda if it is available"
        )
        subparser.set_defaults(run_action=run_action)


def run(arguments: argparse.Namespace) -> None:
    arguments.run_action(arguments)


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="the model file, as safetensors")
    parser.add_argument("--steps", type=int, default=DEFAULT_STEP_COUNT, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--time-limit", type=parse_duration_s, default=math.inf, metavar="TIME", help="of the command: 600 or 10:00"
    )
    parser.add_argument("--resume", action="store_true", help="continue MODEL up to a total of --steps")
    parser.add_argument(
        "--encoder", default="", metavar="NAME|DIR", help="a pretrained ResNet, such as timm/resnet18.a1_in1k"
    )
    parser.add_argument("--seed", type=non_negative_int, default=0, help="the random seed; default: %(default)s")
    add_config_options(parser)


def _run_train(arguments: argparse.Namespace) -> None:
    from critcam_ros.networks.depth.source_training import TrainingOptions, train_on_source

    options = TrainingOptions(
        arguments.steps, arguments.time_limit, arguments.resume, arguments.encoder, arguments.device, arguments.seed
    )
    config = load_config_from_arguments(arguments)
    print(train_on_source(open_source_from_arguments(arguments), arguments.out, config, options))


def _add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_options(parser)
    parser.add_argument("--model", type=Path, required=True, help="a file of `critcam depth train`")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty directory")


def _run_predict(arguments: argparse.Namespace) -> None:
    from critcam_ros.networks.depth.model_file import load_training_state
    from critcam_ros.networks.depth.prediction import predict_source
    from critcam_ros.networks.devices import select_device

    network = load_training_state(arguments.model, select_device(arguments.device)).network
    map_count = predict_source(open_source_from_arguments(arguments, order_by_name=True), network, arguments.out)
    print(f"Wrote {map_count} depth maps: {arguments.out}")


def _add_pose_arguments(parser: argparse.ArgumentParser) -> None:
    add_sequence_options(parser, nargs="*")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE", help="the model; shipped as models/poses.safetensors"
    )
    parser.add_argument("--steps", type=int, default=DEFAULT_POSE_STEP_COUNT, metavar="N", help="default: %(default)s")
    parser.add_argument("--renders", type=int, metavar="N", help="the number of rendered sequences; default: all")


def _run_train_poses(arguments: argparse.Namespace) -> None:
    from critcam_ros.export.output_files import OutputFile
    from critcam_ros.networks.devices import select_device
    from critcam_ros.networks.pose.network import POSE_MODEL_FORMAT, save_pose_network
    from critcam_ros.networks.pose.training import collect_samples_by_scene, fit_pose_network
    from critcam_ros.training.edge_model import RENDER_COUNT, render_wide_baseline_sequences

    check_range("--steps", arguments.steps, 10, MAX_POSE_STEP_COUNT)
    check_range("--renders", arguments.renders or 0, 0, RENDER_COUNT)
    device = select_device(arguments.device)
    output_file = OutputFile(arguments.out, POSE_MODEL_FORMAT.description, POSE_MODEL_FORMAT.matches)
    sequences = load_sequences(arguments) + render_wide_baseline_sequences(arguments.seed)[: arguments.renders]
    samples_by_scene = collect_samples_by_scene(sequences, device, arguments.seed)
    samples = [sample for scene_samples in samples_by_scene.values() for sample in scene_samples]
    network = fit_pose_network(samples, arguments.steps, device, arguments.seed)
    output_file.write(lambda path: save_pose_network(network, path, sorted(samples_by_scene)))
    print(f"Trained on {len(samples)} relative poses of {len(samples_by_scene)} scenes: {arguments.out}")
