"""critcam node: runs the node without `ros2 run`."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "critcam node [--ros-args -r image:=TOPIC -p NAME:=VALUE ...]"


def run(arguments: argparse.Namespace) -> None:
    from critcam_ros.ros.process import run_node

    run_node(arguments.ros_args)
