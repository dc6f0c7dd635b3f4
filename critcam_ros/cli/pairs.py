"""critcam pairs: the verdicts on listed pairs of frames, or on all pairs that overlap."""

from __future__ import annotations

import argparse
from pathlib import Path

from critcam_ros.cli.options import (
    add_config_options,
    add_source_options,
    load_config_from_arguments,
    open_source_from_arguments,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pairs",
        type=Path,
        metavar="FILE",
        help="a CSV with the columns first,second: frame numbers or image names; default: all pairs that overlap",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the CSV of verdicts to write")
    add_source_options(parser)
    add_config_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.pipelines.pair_export import export_pair_verdicts

    config = load_config_from_arguments(arguments)
    source = open_source_from_arguments(arguments, order_by_name=True)
    print(export_pair_verdicts(source, arguments.pairs, config, arguments.out))
