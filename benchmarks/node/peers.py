"""Plain rclpy processes that the node's benchmarks start.

peers.py NAMESPACE TOPIC PATTERN   publishes the node's messages, and accepts the frames at the 1s of PATTERN
peers.py NAMESPACE                 subscribes reliably to the node's keyframes, overlay and markers
"""

import sys
from itertools import cycle

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Bool
from visualization_msgs.msg import MarkerArray

from critcam_ros.gate.decision import DECISION_COLUMNS


def make_relay(namespace: str, topic: str, acceptance_pattern: str) -> Node:
    node = rclpy.create_node("critcam", namespace=namespace)
    suffix = "/compressed" if topic.endswith("/compressed") else ""
    message_type = CompressedImage if suffix else Image
    acceptance_flags = cycle(acceptance_pattern)
    camera_info = None
    keys = (*DECISION_COLUMNS, "accepted", "reference_stamp", "skipped")
    decision = DiagnosticArray(status=[DiagnosticStatus(values=[KeyValue(key=key, value="0.12345") for key in keys])])
    status = DiagnosticArray(status=[DiagnosticStatus(name=f"{namespace[1:]}/critcam: gate")])
    decision_publisher = node.create_publisher(DiagnosticArray, "~/decision", 1000)
    accepted_publisher = node.create_publisher(Bool, "~/accepted", 1000)
    image_publisher = node.create_publisher(message_type, f"~/keyframe/image{suffix}", 10)
    info_publisher = node.create_publisher(CameraInfo, "~/keyframe/camera_info", 10)
    status_publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def store_camera_info(message: CameraInfo) -> None:
        nonlocal camera_info
        camera_info = message

    def relay_image(image: Image | CompressedImage) -> None:
        is_accepted = next(acceptance_flags) == "1"
        decision.header = image.header
        decision_publisher.publish(decision)
        accepted_publisher.publish(Bool(data=is_accepted))
        if is_accepted and camera_info:
            info_publisher.publish(camera_info)
            image_publisher.publish(image)

    node.create_subscription(CameraInfo, "camera/camera_info", store_camera_info, 16)
    node.create_subscription(message_type, topic, relay_image, 16)
    node.create_timer(1.0, lambda: status_publisher.publish(status))
    return node


def make_subscriber(namespace: str) -> Node:
    node = rclpy.create_node("subscriber", namespace=namespace)
    for message_type, topic in ((Image, "keyframe/image"), (MarkerArray, "markers"), (Image, "overlay")):
        node.create_subscription(message_type, f"critcam/{topic}", lambda _: None, 5, raw=True)
    return node


if __name__ == "__main__":
    rclpy.init(args=[])
    rclpy.spin(make_relay(*sys.argv[1:]) if sys.argv[2:] else make_subscriber(sys.argv[1]))
