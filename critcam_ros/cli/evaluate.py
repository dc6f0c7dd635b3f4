"""critcam evaluate: score the gate and the reference methods against ground truth."""

from __future__ import annotations

import argparse
import logging

from critcam_ros.cli.ground_truth_options import add_recording_options, get_recording_paths, make_recording_loader
from critcam_ros.cli.options import load_config_from_arguments
from critcam_ros.cli.study_options import make_workers, parse_name_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording_options(parser)
    parser.add_argument(
        "--rivals", metavar="A,B|none", help="the reference methods; default: throttle,flow,gric,orb-slam,colmap"
    )


def run(arguments: argparse.Namespace) -> int:
    from critcam_ros.evaluation.comparison import evaluate_recordings
    from critcam_ros.evaluation.reference_methods import REFERENCE_METHODS, list_available_methods
    from critcam_ros.evaluation.results import create_output_directory, save_evaluation
    from critcam_ros.evaluation.tables import format_evaluation

    config = load_config_from_arguments(arguments)
    if arguments.rivals is None:
        method_names = list_available_methods()
    else:
        method_names = parse_name_list(arguments.rivals, REFERENCE_METHODS, "--rivals")
    paths = get_recording_paths(arguments)
    if arguments.out:
        create_output_directory(arguments.out)
    result = evaluate_recordings(paths, make_recording_loader(arguments), config, method_names, make_workers(arguments))
    if arguments.out:
        save_evaluation(result, arguments.out)
    print(format_evaluation(result))
    for failure in result["failures"]:
        logging.getLogger(__name__).error("skipped %s", failure)
    return 1 if result["failures"] else 0
