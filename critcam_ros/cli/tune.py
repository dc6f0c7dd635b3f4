"""critcam tune: search for parameters that suit given recordings."""

from __future__ import annotations

import argparse

from critcam_ros.cli.ground_truth_options import (
    add_recording_options,
    finite_float,
    get_recording_paths,
    make_recording_loader,
)
from critcam_ros.cli.options import load_config_from_arguments
from critcam_ros.cli.study_options import check_range, make_workers, non_negative_int
from critcam_ros.errors import InputError

MAX_SAMPLE_COUNT = 10_000


def parameter_range(text: str) -> tuple[str, tuple[float, float]]:
    """An argparse type: return the name and the bounds in NAME=LOW:HIGH."""
    name, bounds = text.split("=")
    low, high = map(finite_float, bounds.split(":"))
    return name, (low, high)


def metric_limit(text: str) -> tuple[str, float]:
    """An argparse type: return the name and the limit in METRIC=FRACTION."""
    name, limit = text.split("=")
    return name, finite_float(limit)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording_options(parser)
    group = parser.add_argument_group("search")
    group.add_argument(
        "--samples",
        type=non_negative_int,
        default=60,
        metavar="N",
        help="random parameter sets to search; default: %(default)s",
    )
    group.add_argument(
        "--fresh",
        type=non_negative_int,
        default=40,
        metavar="N",
        help="validation samples of the hyperbox; default: %(default)s",
    )
    group.add_argument(
        "--vary",
        type=parameter_range,
        action="append",
        metavar="NAME=LOW:HIGH",
        help="a parameter to search, instead of the default four; repeatable",
    )
    group.add_argument(
        "--limit",
        type=metric_limit,
        action="append",
        metavar="METRIC=FRACTION",
        help="a metric's acceptable maximum, such as late_share=0.02; repeatable",
    )
    group.add_argument(
        "--hold-out",
        action="append",
        metavar="SCENE",
        help="a validation scene; repeatable; default: scenes with about half of the frames",
    )


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.evaluation.results import PARAMETER_FILE_NAME, create_output_directory, save_tuning
    from critcam_ros.evaluation.tables import format_tuning
    from critcam_ros.evaluation.tuning import (
        DEFAULT_LIMITS,
        DEFAULT_RANGES,
        ParameterSearch,
        split_recordings,
        tune_parameters,
    )

    check_range("--samples", arguments.samples, 2, MAX_SAMPLE_COUNT)
    check_range("--fresh", arguments.fresh, 1, MAX_SAMPLE_COUNT)
    workers = make_workers(arguments)
    ranges = dict(arguments.vary or DEFAULT_RANGES)
    limits = DEFAULT_LIMITS | dict(arguments.limit or ())
    search = ParameterSearch(load_config_from_arguments(arguments), ranges, limits, workers)
    paths = get_recording_paths(arguments)
    if arguments.out:
        create_output_directory(arguments.out)
    recordings = make_recording_loader(arguments).open_recordings(paths, workers)
    search_set, validation_set = split_recordings(recordings, arguments.hold_out or (), arguments.seed)
    result = tune_parameters(search, search_set, validation_set, arguments.samples, arguments.fresh, arguments.seed)
    if arguments.out:
        save_tuning(result, arguments.out)
    print(format_tuning(result))
    if not result["box"]:
        raise InputError("no sample met the limits; `chosen` has the lowest score. Widen --vary or --limit")
    if arguments.out:
        print(f"Launch with params_file:={arguments.out / PARAMETER_FILE_NAME}")
