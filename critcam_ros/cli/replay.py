"""critcam replay: keyframes, COLMAP files and a report from a bag, a video or a directory of images."""

from __future__ import annotations

import argparse
from pathlib import Path

from critcam_ros.cli.options import (
    add_config_options,
    add_image_options,
    add_source_options,
    load_config_from_arguments,
    load_image_options,
    open_source_from_arguments,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty directory")
    parser.add_argument("--count", type=int, metavar="N", help="select N sharp frames that cover the whole input")
    parser.add_argument("--even", action="store_true", help="space --count frames by the change of view alone")
    parser.add_argument("--bag", action="store_true", help="also write DIR/thinned, a bag of the accepted frames")
    parser.add_argument(
        "--carry", action="append", default=[], metavar="TOPIC", help="copy this topic into the thinned bag; repeatable"
    )
    add_image_options(parser)
    add_source_options(parser)
    add_config_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.pipelines.replay import ReplayOptions, replay_source

    options = ReplayOptions(
        count=arguments.count,
        even=arguments.even,
        write_bag=arguments.bag or bool(arguments.carry),
        carried_topics=arguments.carry,
        image_options=load_image_options(arguments),
    )
    config = load_config_from_arguments(arguments)
    print(replay_source(open_source_from_arguments(arguments), arguments.out, config, options).format_text())
