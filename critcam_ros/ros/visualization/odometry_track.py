"""The camera's poses in the odometry's frame, for the markers and the path."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from geometry_msgs.msg import PoseStamped

from critcam_ros.gate.decision import Decision
from critcam_ros.geometry import rotations
from critcam_ros.pose_graph.trajectory import Pose
from critcam_ros.ros.messages import make_pose_stamped
from critcam_ros.ros.visualization.markers import ORIGIN_POSE
from critcam_ros.sensors import quaternions

MAX_PATH_LENGTH = 1000  # beyond it, every second pose of the older half is dropped
MAX_FRUSTUM_COUNT = 100


class OdometryTrack(NamedTuple):
    """An immutable state, so that the display's thread can read it. Lengths are in metres."""

    frame_id: str = ""  # empty until a decision has a pose
    accepted_poses: tuple[Pose, ...] = ()  # the last MAX_FRUSTUM_COUNT
    path: tuple[PoseStamped, ...] = ()
    reference_pose: Pose | None = None  # of the latest reference that has one
    scene_depth_m: float = 1.0  # the latest known

    def add_decision(self, decision: Decision) -> OdometryTrack:
        """Return the track with the pose of an accepted frame. Another odometry frame starts a new track."""
        if not (decision.accepted and decision.pose):
            return self
        track = self if decision.pose.frame_id == self.frame_id else OdometryTrack(decision.pose.frame_id)
        track = track._replace(scene_depth_m=decision.scene_depth_m or track.scene_depth_m)
        pose = track.make_camera_pose(decision)
        path = (*track.path, make_pose_stamped(decision.pose, decision.stamp_ns))
        if len(path) > MAX_PATH_LENGTH:
            path = path[: MAX_PATH_LENGTH // 2 : 2] + path[MAX_PATH_LENGTH // 2 :]
        return track._replace(
            accepted_poses=(*track.accepted_poses, pose)[-MAX_FRUSTUM_COUNT:] if pose else (),
            path=path,
            reference_pose=pose if decision.becomes_reference else track.reference_pose,
        )

    def make_camera_pose(self, decision: Decision) -> Pose | None:
        """Return the pose of a frame's optical frame. While the mounting is unknown, the camera looks forward."""
        if not (pose := decision.pose):
            return None
        rotation = rotations.from_vector(np.array(quaternions.to_vector(pose.camera_orientation or pose.orientation)))
        if not pose.camera_orientation:
            rotation = rotation @ ORIGIN_POSE.rotation
        centre = np.array(pose.position)
        return Pose(decision.frame, decision.stamp_ns, decision.segment, 0, rotation, centre, self.scene_depth_m)

    def get_reference_pose(self, decision: Decision) -> Pose | None:
        """Return the pose of the decision's reference with the current scene depth; None if it has no pose."""
        for pose in (self.reference_pose, *self.accepted_poses):
            if pose and pose.frame == decision.reference:
                return replace(pose, depth=self.scene_depth_m)
        return None
