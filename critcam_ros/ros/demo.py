"""Publishes a rendered sequence to the node, which runs as a child process, and prints its decisions."""

from __future__ import annotations

import subprocess
import time
from collections import Counter
from collections.abc import Callable

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from critcam_ros.camera.model import Camera
from critcam_ros.errors import InputError
from critcam_ros.gate.decision import Action
from critcam_ros.ros.messages import make_camera_info, make_image_message, parse_key_values
from critcam_ros.ros.process import spawn_node
from critcam_ros.simulation.sequences import render_sequence

RESPONSE_TIMEOUT_S = 30
FRAME_RATE_HZ = 20
IMAGE_SIZE_PX = (480, 360)
FOV_DEG = 75
ROW_FORMAT = "{frame:>5}  {verdict:<14}  {probability:>6.6}  {overlap:>7.4}  {action:<8}  {reason}"
TABLE_HEADER = "frame  verdict              p  overlap  action    reason"


def run_demo(frame_count: int, seed: int) -> None:
    """Publish `frame_count` frames of the scene with this `seed` in real time, and print a summary."""
    camera = Camera.from_fov(*IMAGE_SIZE_PX, FOV_DEG)
    sequence = render_sequence(
        "tour", seed, frames=frame_count, size=IMAGE_SIZE_PX, camera=camera, rate=FRAME_RATE_HZ, texture="blocks"
    )
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    node = Node("demo_camera")
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    image_publisher = node.create_publisher(Image, "/demo/image_raw", 100)
    info_publisher = node.create_publisher(CameraInfo, "/demo/camera_info", 100)
    decisions: list[dict[str, str]] = []

    def receive_decision(message: DiagnosticArray) -> None:
        decision = parse_key_values(message)
        if decision["accepted"] == "1" or len(decisions) % FRAME_RATE_HZ == 0:
            print(ROW_FORMAT.format(**decision), flush=True)
        decisions.append(decision)

    def spin_until(process: subprocess.Popen, condition: Callable[[], object]) -> None:
        deadline_s = time.monotonic() + RESPONSE_TIMEOUT_S
        while not condition():
            if process.poll() is not None or time.monotonic() > deadline_s:
                raise InputError("the node did not answer over DDS: see docs/troubleshooting.md")
            executor.spin_once(0.005)

    node.create_subscription(DiagnosticArray, "/critcam/decision", receive_decision, 1000)
    with spawn_node(["-r", "image:=/demo/image_raw", "-p", "queue:=all"]) as process:
        spin_until(process, image_publisher.get_subscription_count)
        spin_until(process, info_publisher.get_subscription_count)
        print("The camera hovers, moves sideways, makes a pure rotation, moves forward and hovers again.")
        print("The table lists every accepted frame, and one other frame per second.")
        print(TABLE_HEADER)
        start_s = time.monotonic()
        for index, (pixels, stamp_ns) in enumerate(zip(sequence.frames(), sequence.stamps_ns, strict=True)):
            header = Header(stamp=Time(nanoseconds=int(stamp_ns)).to_msg(), frame_id="demo_camera")
            due_s = start_s + index / FRAME_RATE_HZ
            spin_until(process, lambda due_s=due_s: time.monotonic() >= due_s)  # type: ignore[misc]
            info_publisher.publish(make_camera_info(camera, header))
            image_publisher.publish(make_image_message(pixels, header))
        spin_until(process, lambda: decisions and int(decisions[-1]["frame"]) == frame_count - 1)
    counts = Counter(Action(decision["action"]) for decision in decisions)
    print(
        f"{frame_count} frames: {counts[Action.KEYFRAME]} keyframes, {counts[Action.BRIDGE]} bridges, "
        f"{counts[Action.REJECT]} rejected"
    )
    node.destroy_node()
    rclpy.shutdown()
