"""A camera driver and a subscriber for the real node, over DDS. The tests and the benchmarks use it."""

import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParameters
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from critcam_ros.ros.messages import make_camera_info, make_image_message, parse_key_values
from critcam_ros.ros.node import GateNode
from critcam_ros.ros.process import restrict_dds_to_localhost, spawn_node

TIMEOUT_S = 30
START_NS = 1_700_000_000_123_456_789
PERIOD_NS = 33_333_333
LOSSLESS_ENCODINGS = (
    *("rgb8", "bgr8", "rgba8", "bgra8", "mono16", "12-bit", "big-endian", "padded"),
    *("yuyv", "uyvy", "nv12", "nv21", "png"),
)
LOSSY_ENCODINGS = ("bayer_rggb8", "bayer_grbg16", "jpeg")


def start_ros():
    if not rclpy.ok():
        restrict_dds_to_localhost()
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)


def make_header(stamp_ns):
    return Header(stamp=Time(nanoseconds=int(stamp_ns)).to_msg(), frame_id="camera")


def encode_image(grey, encoding="mono8", stamp_ns=0):
    """Return a (height, width) uint8 image as a message with one of the encodings above."""
    if encoding == "mono8":
        return make_image_message(grey, make_header(stamp_ns))
    if encoding in ("jpeg", "png"):
        message = CompressedImage(header=make_header(stamp_ns), format=f"mono8; {encoding} compressed ")
        message.data.frombytes(cv2.imencode(f".{encoding}", grey)[1].tobytes())
        return message
    height, width = grey.shape
    chroma = np.full_like(grey, 128)
    ros_encoding, rows = {
        "mono16": lambda: (encoding, grey.astype("<u2") << 8),
        "12-bit": lambda: ("mono16", grey.astype("<u2") << 4),
        "big-endian": lambda: ("mono16", (grey.astype("<u2") << 8).astype(">u2")),
        "padded": lambda: ("mono8", np.pad(grey, ((0, 0), (0, 13)))),
        "yuyv": lambda: ("yuv422_yuy2", np.dstack([grey, chroma])),
        "uyvy": lambda: ("yuv422", np.dstack([chroma, grey])),
        "nv12": lambda: (encoding, np.vstack([grey, chroma[: height // 2]])),
        "nv21": lambda: (encoding, np.vstack([grey, chroma[: height // 2]])),
        "bayer_rggb8": lambda: (encoding, grey),
        "bayer_grbg16": lambda: (encoding, grey.astype("<u2") << 8),
    }.get(encoding, lambda: (encoding, cv2.merge([grey] * (len(encoding) - 1))))()
    message = Image(
        header=make_header(stamp_ns), width=width, height=height, encoding=ros_encoding, step=rows[0].nbytes
    )
    message.is_bigendian = int(encoding == "big-endian")
    message.data.frombytes(rows.tobytes())
    return message


def encode_sequence(frames, encoding="mono8", start_ns=START_NS):
    """Return the messages of a sequence, stamped PERIOD_NS apart."""
    return [encode_image(grey, encoding, start_ns + index * PERIOD_NS) for index, grey in enumerate(frames)]


def get_accepted_indices(decisions, action=None):
    """Return the indices of the accepted frames, or of those with this action."""
    return [
        index for index, row in enumerate(decisions) if (row["action"] == action if action else row["accepted"] == "1")
    ]


class NodeTestHarness(ExitStack):
    """Runs everything in a unique namespace, until the end of the `with` block."""

    def __init__(self, namespace=None):
        super().__init__()
        start_ros()
        self.namespace = namespace or f"/harness_{uuid.uuid4().hex[:8]}"
        self.node = rclpy.create_node("harness", namespace=self.namespace, start_parameter_services=False)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.callback(self.node.destroy_node)
        self.callback(self.executor.shutdown)
        self.process = None
        self.image_publisher = None
        self.info_publisher = None
        self.decisions = self.collect_messages(DiagnosticArray, "critcam/decision", parse_key_values, depth=1000)
        self._diagnostics = self.collect_messages(DiagnosticArray, "/diagnostics")
        self._log_path = Path(self.enter_context(tempfile.TemporaryDirectory()), "log")
        self._clients = {}

    def start_node(self, image_topic="camera/image_raw", **parameters):
        """Run the node as a child process, by default with `queue: all`."""
        arguments = ["-r", f"__ns:={self.namespace}", "-r", f"image:={image_topic}"]
        for name, value in ({"queue": "all"} | parameters).items():
            arguments += ["-p", f"{name}:={value}"]
        log_file = self.enter_context(self._log_path.open("a"))
        self.process = self.enter_context(spawn_node(arguments, stdout=log_file, stderr=subprocess.STDOUT))
        return self

    def embed_node(self, **parameters):
        """Run the node in this process, on `image` and `camera_info`. It runs only while the harness spins."""
        overrides = [Parameter(name, value=value) for name, value in parameters.items()]
        node = GateNode(namespace=self.namespace, parameter_overrides=overrides)
        self.callback(node.destroy_node)
        self.executor.add_node(node)
        return self

    def connect_camera(self, topic="camera/image_raw", message_type=Image, qos=100, info_topic="camera/camera_info"):
        """Advertise the camera's topics, and wait until the node has subscribed and has published its status."""
        self.image_publisher = self.node.create_publisher(message_type, topic, qos)
        self.wait_until(self.image_publisher.get_subscription_count)
        if info_topic:
            self.info_publisher = self.node.create_publisher(CameraInfo, info_topic, 100)
            self.wait_until(self.info_publisher.get_subscription_count)
        self.wait_until(lambda: self.status)
        return self

    def collect_messages(self, message_type, topic, convert=lambda message: message, depth=100):
        """Subscribe to a topic, and return the list to which its converted messages are appended."""
        messages = []
        self.node.create_subscription(
            message_type, topic, lambda message: messages.append(convert(message)), QoSProfile(depth=depth)
        )
        return messages

    def publish_image(self, message, camera=None):
        """Publish an image, preceded by `camera`, which is a Camera or a CameraInfo."""
        if camera:
            self.info_publisher.publish(
                camera if isinstance(camera, CameraInfo) else make_camera_info(camera, message.header)
            )
        self.image_publisher.publish(message)

    def publish_calibration(self, camera):
        """Publish a CameraInfo and wait for its acknowledgement. One sent with an image may arrive after that image."""
        self.info_publisher.publish(make_camera_info(camera, make_header(0)))
        assert self.info_publisher.wait_for_all_acked(Duration(seconds=TIMEOUT_S))

    def play_messages(self, messages, camera=None, max_in_flight=4):
        """Publish images as fast as the node processes them, and return their decisions."""
        first_index = len(self.decisions)
        expected_count = first_index
        for message in messages:
            self.publish_image(message, camera)
            expected_count += 1
            self.wait_until(lambda min_count=expected_count - max_in_flight: len(self.decisions) >= min_count)
        self.wait_until(lambda: len(self.decisions) >= expected_count)
        return self.decisions[first_index:]

    def wait_until(self, condition):
        """Spin until `condition()` is true, and return its value."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not (result := condition()):
            assert not self.process or self.process.poll() is None, f"the node has exited:\n{self.log}"
            assert time.monotonic() < deadline_s, f"timeout; the node's status is {self.status}\n{self.log}"
            self.executor.spin_once(0.02)
        return result

    def wait_for_status(self, text):
        """Wait for a status whose message contains `text`, and return it."""
        return self.wait_until(lambda: text in self.status.get("message", "") and self.status)

    def spin_for(self, duration_s):
        deadline_s = time.monotonic() + duration_s
        while (remaining_s := deadline_s - time.monotonic()) > 0:
            self.executor.spin_once(remaining_s)

    def call_service(self, name, request=None, service_type=Trigger):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(service_type, f"critcam/{name}")
        self.wait_until(self._clients[name].service_is_ready)
        future = self._clients[name].call_async(request or service_type.Request())
        self.wait_until(future.done)
        return future.result()

    def set_parameter(self, name, value):
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self.call_service("set_parameters", request, SetParameters).results[0]

    @property
    def log(self):
        """The child process's stdout and stderr."""
        return self._log_path.read_text() if self._log_path.exists() else ""

    @property
    def status(self):
        """The node's latest status on /diagnostics: its values, `level` and `message`."""
        for message in reversed(self._diagnostics):
            status = message.status[0]
            if status.name == f"{self.namespace[1:]}/critcam: gate":
                return parse_key_values(message) | {"level": ord(status.level), "message": status.message}
        return {}
