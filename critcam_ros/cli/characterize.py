"""critcam characterize: measure the error rates under each disturbance."""

from __future__ import annotations

import argparse

from critcam_ros.cli.ground_truth_options import add_recording_options, get_recording_paths, make_recording_loader
from critcam_ros.cli.options import load_config_from_arguments
from critcam_ros.cli.study_options import check_range, make_workers, non_negative_int, parse_name_list

MAX_CLIP_COUNT = 1000
MAX_FRAME_COUNT = 600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without INPUT, the clips are rendered."
    add_recording_options(parser, nargs="*")
    parser.add_argument("--sweeps", metavar="A,B|none", help="disturbances, such as noise,blur,exposure; default: all")
    parser.add_argument(
        "--clips", type=non_negative_int, default=24, metavar="N", help="number of clips; default: %(default)s"
    )
    parser.add_argument(
        "--frames", type=non_negative_int, default=40, metavar="N", help="frames per clip; default: %(default)s"
    )


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.evaluation.characterization import characterize_gate
    from critcam_ros.evaluation.results import create_output_directory, save_characterization
    from critcam_ros.evaluation.sweeps import SWEEPS
    from critcam_ros.evaluation.tables import format_characterization

    check_range("--clips", arguments.clips, 1, MAX_CLIP_COUNT)
    check_range("--frames", arguments.frames, 4, MAX_FRAME_COUNT)
    config = load_config_from_arguments(arguments)
    sweep_names = list(SWEEPS) if arguments.sweeps is None else parse_name_list(arguments.sweeps, SWEEPS, "--sweeps")
    workers = make_workers(arguments)
    paths = get_recording_paths(arguments)
    if arguments.out:
        create_output_directory(arguments.out)
    sequences = [recording.sequence for recording in make_recording_loader(arguments).open_recordings(paths, workers)]
    result = characterize_gate(
        sequences, sweep_names, config, arguments.clips, arguments.frames, arguments.seed, workers
    )
    if arguments.out:
        save_characterization(result, arguments.out)
    print(format_characterization(result))
