"""The options with which `evaluate`, `characterize` and `tune` take recordings and their ground truth."""

from __future__ import annotations

import argparse
import math
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from critcam_ros.cli.options import add_config_options, add_source_options, open_source_from_arguments
from critcam_ros.cli.study_options import add_scene_and_seed_options, add_worker_options, non_negative_int
from critcam_ros.errors import InputError

if TYPE_CHECKING:
    from critcam_ros.ground_truth.recording_loader import RecordingLoader

_SOURCE_OPTION_DEFAULTS = {"camera": None, "camera_name": None, "topic": None, "start": 0.0, "end": math.inf}


def finite_float(text: str) -> float:
    """An argparse type: return a float other than NaN or infinity."""
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def positive_float(text: str) -> float:
    """An argparse type: return a finite float above 0."""
    if (value := finite_float(text)) <= 0:
        raise ValueError(text)
    return value


def add_recording_options(parser: argparse.ArgumentParser, nargs: str = "+") -> None:
    """Add INPUT and --out, and the ground-truth, source, parameter and worker options."""
    parser.add_argument(
        "inputs",
        nargs=nargs,
        type=Path,
        metavar="INPUT",
        help="a labelled directory or a parent of several; or a bag, video or image directory with --truth",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty directory for the JSON and the plots")
    add_scene_and_seed_options(parser)
    group = parser.add_argument_group(
        "ground truth",
        "In a file name, {path} is the recording without its suffix, and {folder} is its parent directory.",
    )
    group.add_argument(
        "--truth", metavar="FILE|TOPIC", help="poses; for TF, /tf[:WORLD[:FRAME]]; default: a bag's only pose topic"
    )
    group.add_argument("--truth-format", choices=("tum", "kitti", "euroc"), help="default: inferred from the columns")
    group.add_argument(
        "--camera-offset",
        metavar="POSE",
        help="the optical frame in the body frame: '[x y z] forward|down', 'x y z qx qy qz qw', or YAML with T_BS; "
        "default: from TF, else estimated from the motion",
    )
    group.add_argument(
        "--time-offset", type=finite_float, metavar="S", help="added to the frames' stamps to match the poses' clock"
    )
    group.add_argument("--times", metavar="FILE", help="one stamp per frame, which replaces the frame's own")
    group.add_argument(
        "--max-pose-gap",
        type=positive_float,
        metavar="S",
        help="a frame without a pose within this interval is not scored; default: 0.06",
    )
    group.add_argument(
        "--depth", metavar="FILE|TOPIC", help="lines of `time depth`, or depth images; default: triangulate"
    )
    group.add_argument("--scene-depth", type=positive_float, metavar="M", help="one median depth for all frames")
    group.add_argument("--pairs", type=non_negative_int, metavar="N", help="pairs sampled per label; default: 60")
    add_source_options(parser, inputs=False)
    add_config_options(parser)
    add_worker_options(parser)


def get_recording_paths(arguments: argparse.Namespace) -> list[Path]:
    """Return the path of each recording. Raises InputError for options that conflict or apply to none of them."""
    from critcam_ros.ground_truth.labelled_directory import is_labelled_directory
    from critcam_ros.ground_truth.recording_loader import find_recordings

    if arguments.depth and arguments.scene_depth:
        raise InputError("give --depth or --scene-depth, not both")
    paths = find_recordings(arguments.inputs)
    option_names = [name for name, default in _SOURCE_OPTION_DEFAULTS.items() if getattr(arguments, name) != default]
    option_names += [name for name in _get_ground_truth_values(arguments) if name != "seed"]
    if option_names and all(map(is_labelled_directory, paths)):
        option = "--" + option_names[0].replace("_", "-")
        raise InputError(f"{option} applies to bags, videos and image directories, not to labelled directories")
    return paths


def make_recording_loader(arguments: argparse.Namespace) -> RecordingLoader:
    """Return a loader that applies the source, ground-truth and --scenes options."""
    from critcam_ros.ground_truth.association import GroundTruthOptions
    from critcam_ros.ground_truth.recording_loader import RecordingLoader

    options = GroundTruthOptions(**_get_ground_truth_values(arguments))
    return RecordingLoader(partial(open_source_from_arguments, arguments), options, arguments.scenes)


def _get_ground_truth_values(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of GroundTruthOptions that have a value in `arguments`."""
    from critcam_ros.ground_truth.association import GroundTruthOptions

    values = {field.name: getattr(arguments, field.name) for field in fields(GroundTruthOptions)}
    return {name: value for name, value in values.items() if value is not None}
