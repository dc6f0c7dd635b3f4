"""The static transforms that make the frame `critcam`, RViz's fixed frame, exist in TF."""

from __future__ import annotations

from importlib.util import find_spec

from geometry_msgs.msg import Quaternion, Transform, TransformStamped
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Header

from critcam_ros.ros.visualization.markers import WORLD_FRAME_ID

ORIGIN_FRAME_ID = "critcam_origin"  # TF knows a frame only as a part of a transform


class WorldFramePublisher:
    """Publishes `critcam` as a tree of its own, or as a child of the odometry's frame, which gains no parent."""

    def __init__(self, node: Node) -> None:
        self._publisher = None
        self._parent_frame_id: str | None = None
        if find_spec("tf2_msgs"):  # every ROS install has it, but there is no wheel of it
            from tf2_msgs.msg import TFMessage

            qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            self._publisher = node.create_publisher(TFMessage, "/tf_static", qos)
        self.set_parent_frame("")

    def set_parent_frame(self, frame_id: str) -> None:
        """Make `critcam` coincide with `frame_id`, unless that is empty."""
        if not self._publisher or frame_id == self._parent_frame_id:
            return
        self._parent_frame_id = frame_id
        transforms = [_make_identity_transform(WORLD_FRAME_ID, ORIGIN_FRAME_ID)]
        if frame_id not in ("", WORLD_FRAME_ID):
            transforms.append(_make_identity_transform(frame_id, WORLD_FRAME_ID))
        self._publisher.publish(self._publisher.msg_type(transforms=transforms))


def _make_identity_transform(parent_frame_id: str, child_frame_id: str) -> TransformStamped:
    identity = Transform(rotation=Quaternion(w=1.0))
    return TransformStamped(header=Header(frame_id=parent_frame_id), child_frame_id=child_frame_id, transform=identity)
