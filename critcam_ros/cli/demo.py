"""critcam demo: runs the node and a simulated camera as two processes over DDS."""

from __future__ import annotations

import argparse

from critcam_ros.errors import InputError

MIN_FRAME_COUNT = 10
MAX_FRAME_COUNT = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frames", type=int, default=240, help="number of frames, at 20 Hz (default: 240)")
    parser.add_argument("--seed", type=int, default=1, help="random seed of the scene (default: 1)")
    parser.add_argument("--visible", action="store_true", help="use the current ROS domain, so that RViz can subscribe")


def run(arguments: argparse.Namespace) -> None:
    if not MIN_FRAME_COUNT <= arguments.frames <= MAX_FRAME_COUNT:
        raise InputError(f"--frames is {arguments.frames}; expected {MIN_FRAME_COUNT} to {MAX_FRAME_COUNT}")
    if arguments.seed < 0:
        raise InputError(f"--seed is {arguments.seed}; expected 0 or more")
    from critcam_ros.ros.demo import run_demo
    from critcam_ros.ros.process import restrict_dds_to_localhost

    if not arguments.visible:
        restrict_dds_to_localhost()
    run_demo(arguments.frames, arguments.seed)
