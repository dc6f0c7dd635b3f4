"""The entry point. A subcommand is a module of this package with `add_arguments(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from critcam_ros import __version__
from critcam_ros.errors import InputError
from critcam_ros.interrupts import InterruptHandler

SIGNAL_EXIT_STATUS_BASE = 128  # plus the signal number, as in a shell
COMMANDS = {
    "demo": "run the node on a rendered sequence",
    "node": "run the node without `ros2 run`",
    "replay": "select the keyframes of a bag, a video or a directory of images",
    "dataset": "reconstruct a video, a bag or photos, and write a dataset for NeRF or Gaussian splatting",
    "report": "write the report and the COLMAP files of a recorded run",
    "depth": "learn depth from a sequence without labels, and predict it from single images",
    "pairs": "classify pairs of images",
    "train": "train the classifier on labelled sequences",
    "edges": "train the keyframe graph's edge model",
    "evaluate": "score the gate and the reference methods against ground truth",
    "adapt": "retrain the classifier on your own sequences, without ground truth",
    "characterize": "measure the error rates under noise, blur and other degradations",
    "tune": "search for the best parameters for your sequences",
    "study": "compare metrics and classifiers as the paper does",
}
PACKAGES_BY_EXTRA = {
    "tools": (
        "av",
        "jinja2",
        "joblib",
        "lz4",
        "matplotlib",
        "mcap",
        "pillow_heif",
        "rich",
        "rosbags",
        "sklearn",
        "tqdm",
        "zstandard",
    ),
    "dask": ("dask", "distributed"),
    "colmap": ("pycolmap",),
    "networks": ("huggingface_hub", "safetensors", "torch"),
    "test": ("evo",),
    "ros": ("cv_bridge", "rclpy", "sensor_msgs"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line (default: sys.argv) and return the exit status. Invalid input prints one line."""
    _limit_thread_pools()
    logging.basicConfig(format="critcam: %(message)s")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a file name may not be representable in its encoding
    interrupt_handler = InterruptHandler()
    try:
        with interrupt_handler:
            return _run_command(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        return _report_error(str(error))
    except OSError as error:
        return _report_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        for extra, packages in PACKAGES_BY_EXTRA.items():
            if package in packages:
                return _report_error(f"{package} is missing; install its extra: pip install 'critcam_ros[{extra}]'")
        raise
    except KeyboardInterrupt as interrupt:
        stop_signal = interrupt_handler.received_signal or signal.SIGINT
        _report_error("; ".join([f"interrupted by {stop_signal.name}", *interrupt.args]))
        return SIGNAL_EXIT_STATUS_BASE + stop_signal


def _limit_thread_pools() -> None:
    """Default OpenBLAS and OpenCV to one thread: between small operations, their idle workers busy-wait.

    The libraries read these variables when they load. OMP_NUM_THREADS stays unset, as it would limit PyTorch too.
    """
    if not os.environ.keys() & {"GOTO_NUM_THREADS", "OMP_NUM_THREADS"}:  # OpenBLAS reads these with a lower priority
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")


def _run_command(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="critcam", description="A keyframe gate that rejects critical configurations such as pure rotation."
    )
    parser.add_argument("--version", action="version", version=f"critcam {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        # Only the selected subcommand is imported, so that it does not load the libraries of the others.
        if argv[:1] == [name]:
            module = import_module(f"{__package__}.{name}")
            module.add_arguments(subparser)
    ros_args_index = argv.index("--ros-args") if "--ros-args" in argv else len(argv)
    arguments = parser.parse_args(argv[:ros_args_index], argparse.Namespace(ros_args=argv[ros_args_index:]))
    return module.run(arguments) or 0


def _report_error(message: str) -> int:
    """Print the message on one line, and return the exit status."""
    print("critcam: error:", *message.splitlines(), file=sys.stderr)
    return 1
