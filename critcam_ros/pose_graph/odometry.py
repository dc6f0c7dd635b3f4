"""Approximate poses from chained edges. They propose revisit candidates, and expose matches of repeated structure."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.geometry.rotations import compute_angle_deg
from critcam_ros.pose_graph.edge_scoring import EdgeCandidate

POSITION_TOLERANCE_DEPTHS = 0.25
POSITION_DRIFT_RATIO = 0.3  # added tolerance per unit of path length
SHIFT_DRIFT_RATIO = 0.3  # of the position's drift, as errors of rotation and translation cancel in the image
ROTATION_TOLERANCE_DEG = 25.0
ROTATION_DRIFT_DEG_PER_KEYFRAME = 0.5


@dataclass(frozen=True, eq=False)
class OdometryPose:
    """Every view is assumed to have a scene depth of 1. Only poses with the same `chain_id` share a world frame."""

    chain_id: int
    rotation: np.ndarray  # (3, 3), world to camera
    centre: np.ndarray  # (3,)
    path_length: float  # of all chains, up to this keyframe
    keyframe_index: int

    def is_consistent_with(self, other: OdometryPose, since: OdometryPose) -> bool:
        """Return whether the drift after the keyframe `since` explains the difference to `other`, of the same view."""
        if self.chain_id != other.chain_id:
            return True
        max_distance = POSITION_TOLERANCE_DEPTHS + POSITION_DRIFT_RATIO * (self.path_length - since.path_length)
        keyframe_count = self.keyframe_index - since.keyframe_index
        max_angle_deg = ROTATION_TOLERANCE_DEG + ROTATION_DRIFT_DEG_PER_KEYFRAME * keyframe_count
        return (
            math.dist(self.centre, other.centre) < max_distance
            and compute_angle_deg(self.rotation @ other.rotation.T) < max_angle_deg
        )


class Odometry:
    """The poses of the keyframes that can still be matched, by frame number."""

    def __init__(self) -> None:
        self.poses: dict[int, OdometryPose] = {}
        self._path_length = 0.0
        self._keyframe_count = 0
        self._rows = np.empty((0, 8))  # in the order of `poses`: centre, optical axis, chain id, path length

    def start_chain(self) -> OdometryPose:
        """Return the origin of a new chain, as the pose of the next keyframe."""
        return OdometryPose(self._keyframe_count, np.eye(3), np.zeros(3), self._path_length, self._keyframe_count)

    def apply_edge(self, frame: int, edge: EdgeCandidate) -> OdometryPose:
        """Return the pose of the next keyframe, given the edge to it from `frame`."""
        pose = self.poses[frame]
        rotation = edge.rotation @ pose.rotation
        centre = pose.centre if edge.translation is None else pose.centre - edge.ratio * edge.translation @ rotation
        return OdometryPose(pose.chain_id, rotation, centre, self._path_length + edge.ratio, self._keyframe_count)

    def add(self, frame: int, pose: OdometryPose) -> None:
        """Append the next keyframe."""
        self.poses[frame] = pose
        self._path_length = pose.path_length
        self._keyframe_count += 1
        row = np.concatenate([pose.centre, pose.rotation[2], (pose.chain_id, pose.path_length)])
        self._rows = np.concatenate([self._rows, row[None]])

    def retain(self, frames: Container[int]) -> list[int]:
        """Remove the poses that are not in `frames`, and return their frame numbers."""
        removed_frames = [frame for frame in self.poses if frame not in frames]
        if removed_frames:
            self._rows = self._rows[[frame in frames for frame in self.poses]]
            for frame in removed_frames:
                del self.poses[frame]
        return removed_frames

    def find_other_chains(self, pose: OdometryPose) -> list[int]:
        """Return the frames that share no world frame with `pose`."""
        return [frame for frame, other in self.poses.items() if other.chain_id != pose.chain_id]

    def find_overlapping(
        self, pose: OdometryPose, camera: Camera, min_overlap: float, max_distance: float, max_drift: float
    ) -> list[int]:
        """Return the frames of the chain of `pose` that, given the drift, may overlap it; the nearest first.

        Args:
            min_overlap: The fraction of the view, for a frontal scene at depth 1.
            max_distance: Between the centres, in scene depths.
            max_drift: In scene depths. The drift grows with the path length since each frame, up to this.
        """
        rows = self._rows
        offsets = rows[:, :3] - pose.centre
        distances = np.linalg.norm(offsets, axis=1)
        drifts = np.minimum(POSITION_DRIFT_RATIO * (pose.path_length - rows[:, 7]), max_drift)
        targets = (offsets + rows[:, 3:6]) @ pose.rotation.T  # the scene at the centre of each frame
        shifts = np.abs(targets[:, :2]) / np.maximum(targets[:, 2:], 1e-3)
        shifts = np.maximum(shifts - SHIFT_DRIFT_RATIO * drifts[:, None], 0)
        overlaps = np.maximum(1 - shifts * camera.focal / (camera.width, camera.height), 0).prod(axis=1)
        is_near = (rows[:, 6] == pose.chain_id) & (distances < max_distance + drifts) & (overlaps > min_overlap)
        indices = np.flatnonzero(is_near)
        costs = distances[indices] + np.linalg.norm(rows[indices, 3:6] - pose.rotation[2], axis=1)
        frames = list(self.poses)
        return [frames[index] for index in indices[np.argsort(costs, kind="stable")]]
