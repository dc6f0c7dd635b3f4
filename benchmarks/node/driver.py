"""Publish a rendered sequence to the node or to a peer, and measure the response."""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CompressedImage, Image

from benchmarks.context import RENDER_SEED, Context, make_camera
from critcam_ros import Camera
from critcam_ros.ground_truth.poses import GroundTruth
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.stamps import get_stamp_ns

from support.node_harness import PERIOD_NS, START_NS, NodeTestHarness, encode_sequence, make_header
from support.videos import encode_packets

QOS_DEPTH = 10  # of ROS's default profile, which camera drivers use
FRAME_RATE_HZ = 30
QVGA = (320, 240)
VGA = (640, 480)
HD = (1280, 720)


class Stream(NamedTuple):
    camera: Camera
    images: list[np.ndarray]  # grey
    encoding: str
    truth: GroundTruth | None = None

    @property
    def is_compressed(self) -> bool:
        return self.encoding in ("jpeg", "png", "h264")

    @property
    def topic(self) -> str:
        return "camera/image_raw/compressed" if self.is_compressed else "camera/image_raw"

    @property
    def message_type(self) -> type:
        return CompressedImage if self.is_compressed else Image

    def list_indices(self, count: int) -> list[int]:
        """Return the indices of `count` images, forwards and backwards."""
        indices = list(range(len(self.images)))
        return list(islice(cycle(indices + indices[-2:0:-1]), count))

    def make_messages(self, count: int, period_ns: int = PERIOD_NS) -> Iterator[Any]:
        """Return `count` messages that play the images forwards and backwards. Message objects are reused."""
        if self.encoding == "h264":
            images = [cv2.cvtColor(self.images[index], cv2.COLOR_GRAY2BGR) for index in self.list_indices(count)]
            messages = [_make_packet_message(data) for _, data in encode_packets(images, gop_length=FRAME_RATE_HZ)]
        else:
            image_messages = encode_sequence(self.images, self.encoding)
            messages = [image_messages[index] for index in self.list_indices(count)]

        def set_stamp(index: int, message: Any) -> Any:
            message.header = make_header(START_NS + index * period_ns)
            return message

        return (set_stamp(*item) for item in enumerate(messages))


class Response(NamedTuple):
    latencies_ms: list[float]  # one per decision
    cpu_ms: float  # per published frame

    def compute_latency_ms(self, percentile: float) -> float:
        return np.percentile(self.latencies_ms or np.nan, percentile)


def make_stream(context: Context, size: tuple[int, int], encoding: str = "mono8") -> Stream:
    """Return a rendered tour at `size` (width, height)."""
    images, truth = _render_tour(size, context.choose(150, 10))
    return Stream(make_camera(*size), images, encoding, truth)


def start_node(harness: NodeTestHarness, stream: Stream, qos: Any = QOS_DEPTH, **parameters: object) -> None:
    """Start the node with `parameters`, and connect the stream's topics to it."""
    harness.start_node(stream.topic, **parameters).connect_camera(stream.topic, stream.message_type, qos)


def start_peer(harness: NodeTestHarness, *arguments: str) -> subprocess.Popen:
    """Return a process that runs peers.py in the harness's namespace, and is killed when the harness exits."""
    command = [sys.executable, Path(__file__).with_name("peers.py"), harness.namespace, *arguments]
    process = harness.enter_context(subprocess.Popen(command))
    harness.callback(process.kill)
    return process


def publish_in_real_time(
    harness: NodeTestHarness,
    stream: Stream,
    count: int,
    rate_hz: int = FRAME_RATE_HZ,
    sensor_messages: Iterable[tuple[Any, Any]] = (),
) -> Response:
    """Publish `count` frames at `rate_hz`, and return the response of `harness.process`.

    `sensor_messages` are (publisher, message) pairs, each of which is published at its stamp.
    """
    arrivals = harness.collect_messages(
        DiagnosticArray, "critcam/decision", lambda decision: (get_stamp_ns(decision), time.monotonic())
    )
    messages = stream.make_messages(count, 10**9 // rate_hz)
    harness.spin_for(1.0)  # for discovery
    pending_sensor_messages = deque(sorted(sensor_messages, key=lambda pair: get_stamp_ns(pair[1])))
    publish_times_s = {}
    start_s = time.monotonic()
    start_cpu_s = get_cpu_time_s(harness.process)
    for index, message in enumerate(messages):
        while pending_sensor_messages and get_stamp_ns(pending_sensor_messages[0][1]) <= get_stamp_ns(message):
            publisher, sensor_message = pending_sensor_messages.popleft()
            time.sleep(max(start_s + (get_stamp_ns(sensor_message) - START_NS) / 1e9 - time.monotonic(), 0))
            publisher.publish(sensor_message)
            harness.executor.spin_once(0)
        harness.spin_for(max(start_s + index / rate_hz - time.monotonic(), 0.002))
        publish_times_s[get_stamp_ns(message)] = time.monotonic()
        harness.publish_image(message, stream.camera)
    cpu_s = get_cpu_time_s(harness.process) - start_cpu_s
    harness.spin_for(1.5)  # for the last decisions and the next status
    latencies_ms = [1e3 * (arrival_s - publish_times_s[stamp_ns]) for stamp_ns, arrival_s in arrivals]
    return Response(latencies_ms, 1e3 * cpu_s / count)


def get_cpu_time_s(process: subprocess.Popen) -> float:
    return time.clock_gettime(~process.pid << 3 | 2)  # Linux's clock id for the CPU time of another process


def describe_dds_profile() -> str:
    """Return a sentence that names the Fast DDS profile in the environment."""
    path = os.environ.get("FASTRTPS_DEFAULT_PROFILES_FILE")
    return f"`FASTRTPS_DEFAULT_PROFILES_FILE` {f'names `{Path(path).name}`' if path else 'is not set'}."


def _make_packet_message(data: bytes) -> CompressedImage:
    message = CompressedImage(format="h264")
    message.data.frombytes(data)
    return message


@cache
def _render_tour(size: tuple[int, int], frame_count: int) -> tuple[list[np.ndarray], GroundTruth]:
    """Return grey images and their poses. Those larger than VGA are enlarged from half their size, to save time."""
    render_size = size if size[0] <= VGA[0] else (size[0] // 2, size[1] // 2)
    tour = render_sequence("tour", RENDER_SEED, frames=frame_count, camera=make_camera(*render_size), texture="blocks")
    return [cv2.resize(grey, size) for grey in tour.frames()], tour.truth
