"""Read ground-truth poses from a bag: a pose or odometry topic, or TF."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from critcam_ros.errors import InputError
from critcam_ros.ground_truth.pose_interpolation import PoseSeries, make_pose_matrices
from critcam_ros.io.rosbag.bag import Bag
from critcam_ros.sensors.messages import normalize_frame_id
from critcam_ros.sensors.topics import TF_TYPES, get_type_name
from critcam_ros.stamps import get_stamp_ns
from critcam_ros.text_files import prefix_errors

_POSE_TYPES = ("PoseStamped", "PoseWithCovarianceStamped", "TransformStamped", "Odometry")
_MAX_LISTED_TRANSFORMS = 12  # in an error message


class TransformTree:
    """Each TF frame's parent, and its poses in that parent as rows of time, x, y, z, qx, qy, qz, qw."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._dynamic_rows: dict[str, list[list[float]]] = defaultdict(list)
        self._static_rows: dict[str, list[float]] = {}

    def add_transform(self, message: Any, is_static: bool) -> None:
        """Add a geometry_msgs/TransformStamped."""
        child = normalize_frame_id(message.child_frame_id)
        self._parents[child] = normalize_frame_id(message.header.frame_id)
        if is_static:
            self._static_rows[child] = _parse_pose_message(message)
        else:
            self._dynamic_rows[child].append(_parse_pose_message(message))

    def get_path_to_root(self, frame: str) -> list[str]:
        """Return `frame` and its ancestors, the root last."""
        path = [frame]
        while (parent := self._parents.get(path[-1])) is not None:
            if parent in path:
                raise InputError(f"the transforms form a cycle through {parent!r}")
            path.append(parent)
        return path

    def lookup_poses(self, frame: str, world: str | None, times: np.ndarray, max_gap_s: float) -> np.ndarray:
        """Return the (n, 4, 4) poses of `frame` in `world`, by default its root, at the (n,) `times` in seconds.

        A position is NaN if a transform of the chain has no sample within `max_gap_s`.
        """
        frame_path = self.get_path_to_root(frame)
        world_path = self.get_path_to_root(world or frame_path[-1])
        if frame_path[-1] != world_path[-1] or frame_path == world_path:
            transforms = [f"{parent} > {child}" for child, parent in sorted(self._parents.items())]
            raise InputError(
                f"no transform leads from {world or 'a parent'} to {frame!r}; "
                f"the bag has: {', '.join(transforms[:_MAX_LISTED_TRANSFORMS]) or 'none'}"
            )

        def compose_to_common_ancestor(path: list[str]) -> np.ndarray:
            poses = np.tile(np.eye(4), (len(times), 1, 1))
            for child in path:
                if not (child in frame_path and child in world_path):
                    poses = self._lookup_poses_in_parent(child, times, max_gap_s) @ poses
            return poses

        frame_poses = compose_to_common_ancestor(frame_path)
        world_poses = compose_to_common_ancestor(world_path)
        is_unmeasured = np.isnan(frame_poses + world_poses).any(axis=(1, 2))
        frame_poses[is_unmeasured] = world_poses[is_unmeasured] = np.eye(4)
        poses = np.linalg.solve(world_poses, frame_poses)
        poses[is_unmeasured, :3, 3] = np.nan
        return poses

    def _lookup_poses_in_parent(self, child: str, times: np.ndarray, max_gap_s: float) -> np.ndarray:
        """Return (n, 4, 4) poses, or (1, 4, 4) for a constant transform."""
        rows = np.array(self._dynamic_rows.get(child) or [self._static_rows[child]])
        with prefix_errors(f"{self._parents[child]} > {child}"):
            # ROS 1 repeats static transforms on /tf, often only once a second.
            if (rows[:, 1:] == rows[0, 1:]).all() and 0.9 < np.linalg.norm(rows[0, 4:]) < 1.1:
                return make_pose_matrices(rows[:1, 1:4], Rotation.from_quat(rows[:1, 4:]))
            return PoseSeries.from_rows(rows).interpolate(times, max_gap_s)


def read_topic_poses(
    bag: Bag, selector: str | None, optical_frame: str, times: np.ndarray, max_gap_s: float, has_camera_offset: bool
) -> np.ndarray:
    """Return the (n, 4, 4) poses in the world frame, at the (n,) `times` in seconds.

    Args:
        selector: `TOPIC` or `TF_TOPIC[:WORLD[:FRAME]]`; None for the bag's only pose topic.
        optical_frame: The images' frame_id. The poses are this frame's if the bag's static transforms lead to it.
        max_gap_s: A position is NaN if no pose lies within this interval.
        has_camera_offset: Whether the caller applies its own body-to-camera transform, instead of the bag's.
    """
    topic, world_frame, target_frame = [*(selector or _find_default_topic(bag)).split(":"), "", ""][:3]
    pose_topics = _list_pose_topics(bag)
    if topic not in pose_topics:
        raise InputError(f"{topic} is neither a file nor a pose topic; the bag has: {', '.join(pose_topics) or 'none'}")
    static_topics = [name for name in pose_topics if name.endswith("tf_static") and name != topic]
    optical_frame = normalize_frame_id(optical_frame)
    tree = TransformTree()
    body_frame = ""
    rows = []
    for name, _, message in bag.read_messages([topic, *static_topics]):
        if _get_message_type(bag, name) in TF_TYPES:
            for transform in message.transforms:
                tree.add_transform(transform, is_static=name in static_topics)
        else:
            rows.append(_parse_pose_message(message))
            body_frame = normalize_frame_id(getattr(message, "child_frame_id", ""))
    with prefix_errors(topic):
        if _get_message_type(bag, topic) in TF_TYPES:
            target_frame = normalize_frame_id(target_frame) or optical_frame
            return tree.lookup_poses(target_frame, normalize_frame_id(world_frame) or None, times, max_gap_s)
        poses = PoseSeries.from_rows(np.reshape(rows, (-1, 8))).interpolate(times, max_gap_s)
        body_frame = body_frame or "base_link"
        if has_camera_offset or body_frame == optical_frame:
            return poses
        if tree.get_path_to_root(optical_frame)[-1] != tree.get_path_to_root(body_frame)[-1]:
            return poses
        return poses @ tree.lookup_poses(optical_frame, body_frame, times, max_gap_s)


def _list_pose_topics(bag: Bag) -> list[str]:
    return [topic for topic in sorted(bag.topics) if _get_message_type(bag, topic) in _POSE_TYPES + TF_TYPES]


def _find_default_topic(bag: Bag) -> str:
    """Return the only pose topic or, if there is none, the only TF topic."""
    topics = [topic for topic in _list_pose_topics(bag) if not topic.endswith("tf_static")]
    topics = [topic for topic in topics if _get_message_type(bag, topic) in _POSE_TYPES] or topics
    if len(topics) != 1:
        raise InputError(f"choose the ground truth with --truth; the bag's pose topics: {', '.join(topics) or 'none'}")
    return topics[0]


def _get_message_type(bag: Bag, topic: str) -> str:
    return get_type_name(bag.topics[topic].message_type)


def _parse_pose_message(message: Any) -> list[float]:
    """Return the time in seconds, x, y, z, qx, qy, qz and qw of a message of one of _POSE_TYPES."""
    if hasattr(message, "transform"):
        position = message.transform.translation
        quaternion = message.transform.rotation
    else:
        pose = getattr(message.pose, "pose", message.pose)
        position = pose.position
        quaternion = pose.orientation
    time = get_stamp_ns(message) / 1e9
    return [time, position.x, position.y, position.z, quaternion.x, quaternion.y, quaternion.z, quaternion.w]
