"""The publishers of the decisions and the accepted frames."""

from __future__ import annotations

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Bool, Header

from critcam_ros.gate.decision import Decision
from critcam_ros.io.pixels import EncodedImage
from critcam_ros.ros.messages import (
    ImageMessage,
    encode_jpeg,
    make_image_message,
    make_jpeg_message,
    serialize_decision,
)

# The histories are keep-last, so a stalled subscriber loses the oldest messages and does not block the node.
DECISION_QUEUE_DEPTH = 1000
KEYFRAME_QUEUE_DEPTH = 10
VIDEO_KEYFRAME_JPEG_QUALITY = 95


class DecisionPublisher:
    """Publishes `~/decision`, `~/accepted` and the topics under `~/keyframe`."""

    def __init__(self, node: Node) -> None:
        self._node_name = node.get_fully_qualified_name()
        self._flag_messages = {flag: serialize_message(Bool(data=flag)) for flag in (False, True)}
        self._decision_publisher = node.create_publisher(DiagnosticArray, "~/decision", DECISION_QUEUE_DEPTH)
        self._accepted_publisher = node.create_publisher(Bool, "~/accepted", DECISION_QUEUE_DEPTH)
        self._info_publisher = node.create_publisher(CameraInfo, "~/keyframe/camera_info", KEYFRAME_QUEUE_DEPTH)
        image_topic = node.resolve_topic_name("~/keyframe/image")
        self._image_publishers = {
            Image: node.create_publisher(Image, "~/keyframe/image", KEYFRAME_QUEUE_DEPTH),
            CompressedImage: node.create_publisher(CompressedImage, f"{image_topic}/compressed", KEYFRAME_QUEUE_DEPTH),
        }

    def publish_decision(self, decision: Decision, header: Header, skipped_count: int) -> None:
        self._decision_publisher.publish(serialize_decision(decision, header, self._node_name, skipped_count))
        self._accepted_publisher.publish(self._flag_messages[decision.accepted])

    def publish_camera_info(self, info: CameraInfo | None) -> None:
        if info:
            self._info_publisher.publish(info)

    def forward_image(self, message: ImageMessage) -> None:
        publisher = self._image_publishers[type(message)]
        if publisher.get_subscription_count():  # rclpy copies the pixels even without a subscriber
            publisher.publish(message)

    def publish_video_frame(self, image: EncodedImage, header: Header) -> None:
        """Publish a decoded frame as a raw image and as a JPEG, each only if it has a subscriber."""
        raw_publisher = self._image_publishers[Image]
        jpeg_publisher = self._image_publishers[CompressedImage]
        if not (raw_publisher.get_subscription_count() or jpeg_publisher.get_subscription_count()):
            return
        pixels = image.decode()
        if raw_publisher.get_subscription_count():
            raw_publisher.publish(make_image_message(pixels, header))
        if jpeg_publisher.get_subscription_count():
            jpeg = encode_jpeg(pixels, VIDEO_KEYFRAME_JPEG_QUALITY)
            jpeg_publisher.publish(make_jpeg_message(jpeg, pixels.ndim == 3, header))
