"""Runs the node, in this process or in a child process."""

from __future__ import annotations

import ctypes
import os
import random
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from critcam_ros.errors import InputError
from critcam_ros.ros.dds_profile import use_node_profile

SHUTDOWN_TIMEOUT_S = 20
M_TRIM_THRESHOLD = -1  # the parameter numbers of mallopt(3)
M_MMAP_THRESHOLD = -3
MAX_HEAP_ALLOCATION_BYTES = 32 * 2**20  # glibc's limit; it exceeds a raw 4K colour image
MAX_RETAINED_BYTES = 128 * 2**20


def run_node(ros_args: Sequence[str]) -> None:
    """Spin until SIGINT or SIGTERM, then finish the current frame and the recording."""
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # Under launch, SIGINT arrives twice. An exception from the second would truncate the recording.
        signal.signal(signal_number, lambda received_signal, _: received_signals.append(received_signal))
    retain_freed_memory()
    try:
        rclpy.init(args=["critcam", *ros_args], signal_handler_options=SignalHandlerOptions.NO)
    except Exception as error:  # rclpy does not export the exception classes
        raise InputError(f"cannot start ROS: {str(error).split(', at ')[0]}") from None
    import cv2

    from critcam_ros.ros.node import GateNode

    cv2.setNumThreads(1)  # at the working size, a thread pool only adds CPU time
    with use_node_profile():
        node = GateNode()
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not received_signals:
            executor.spin_once()  # the diagnostics timer ends each wait within a second
    finally:
        node.destroy_node()
        rclpy.shutdown()


def retain_freed_memory() -> None:
    """Make glibc reuse the buffers of large messages, of which rclpy allocates several for each image.

    By default it returns them to the kernel, and their page faults are three quarters of the cost of receiving 720p.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, MAX_HEAP_ALLOCATION_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, MAX_RETAINED_BYTES)


def restrict_dds_to_localhost() -> None:
    """Restrict DDS in this process and its children to localhost, in a random domain other than the default."""
    for name in ("ROS_DISCOVERY_SERVER", "ROS_STATIC_PEERS"):
        os.environ.pop(name, None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID=str(random.randrange(30, 100)))


@contextmanager
def spawn_node(ros_args: Sequence[str], **popen_options: Any) -> Iterator[subprocess.Popen]:
    """Yield a child process that runs the node. On exit it gets SIGINT, and SIGKILL after SHUTDOWN_TIMEOUT_S."""
    command = [sys.executable, "-m", "critcam_ros", "node", "--ros-args", *ros_args]
    with subprocess.Popen(command, **popen_options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(SHUTDOWN_TIMEOUT_S)
            process.kill()
