"""The poses of the accepted frames. Live odometry lags the images, so a pose is final only after the decision."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node

from critcam_ros.gate.decision import Decision
from critcam_ros.ros.messages import make_pose_stamped
from critcam_ros.ros.priors import PriorInput
from critcam_ros.ros.publishers import KEYFRAME_QUEUE_DEPTH

ODOMETRY_TIMEOUT_S = 1.0


class _PendingFrame(NamedTuple):
    decision: Decision
    callback: Callable[[Decision], None]
    deadline_s: float  # monotonic time


class KeyframePosePublisher:
    """Publishes `~/keyframe/pose` once the odometry has passed the frame's stamp, so that it is interpolated."""

    def __init__(self, node: Node, priors: PriorInput) -> None:
        self._publisher = node.create_publisher(PoseStamped, "~/keyframe/pose", KEYFRAME_QUEUE_DEPTH)
        self._priors = priors
        self._pending_frames: deque[_PendingFrame] = deque()

    @property
    def has_pending_frames(self) -> bool:
        return bool(self._pending_frames)

    def add_frame(self, decision: Decision, callback: Callable[[Decision], None]) -> None:
        """Queue an accepted frame. `callback` receives its decision with the final pose, which may be None."""
        self._pending_frames.append(_PendingFrame(decision, callback, time.monotonic() + ODOMETRY_TIMEOUT_S))

    def publish_poses(self, waits_for_odometry: bool = True) -> None:
        """Finish the queued frames whose odometry has arrived or timed out; without `waits_for_odometry`, all."""
        while self._pending_frames:
            decision, callback, deadline_s = self._pending_frames[0]
            if waits_for_odometry and time.monotonic() < deadline_s and self._priors.awaits_odometry(decision.stamp_ns):
                return
            self._pending_frames.popleft()
            if pose := self._priors.get_pose(decision.stamp_ns) or decision.pose:
                self._publisher.publish(make_pose_stamped(pose, decision.stamp_ns))
            callback(replace(decision, pose=pose))
