"""The solution of a pose graph: poses, verified edges and points."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from critcam_ros.classification.verdict import Verdict
from critcam_ros.pose_graph.rotation_arrays import convert_to_quaternions

SUFFICIENT_INITIAL_BASELINE_RATIO = 0.2  # a wider pair does not initialize a reconstruction better


@dataclass(frozen=True, eq=False)
class Pose:
    """A keyframe's optical frame in the world frame of its component.

    That frame has its origin at the component's first camera, x along its optical axis and z up in its image.
    The unit is the median scene depth. Component 0 is the largest; two components share no frame or scale.
    """

    frame: int
    stamp_ns: int
    segment: int
    component: int
    rotation: np.ndarray  # (3, 3), camera to world
    centre: np.ndarray  # (3,)
    depth: float  # the median scene depth of this view

    @property
    def quaternion(self) -> np.ndarray:
        """`rotation` as x, y, z, w."""
        return convert_to_quaternions(self.rotation[None])[0]


@dataclass(frozen=True)
class Edge:
    """The metrics of a relative pose between two frames, and its consistency with the other edges."""

    first: int
    second: int
    verdict: str
    probability: float  # of `good`
    inliers: int
    overlap: float
    ratio: float  # baseline / median scene depth, from this pair alone
    forward: float  # the absolute component of the unit translation along the optical axis
    score: float  # the probability that the relative pose is correct, from this pair alone
    residual_deg: float = 0.0  # against the synchronized rotations
    wrong: bool = False  # an outlier, which the poses do not depend on

    @property
    def ends(self) -> tuple[int, int]:
        return self.first, self.second


class PointCloud(NamedTuple):
    points: np.ndarray
    covariances: np.ndarray
    components: np.ndarray

    @classmethod
    def make_empty(cls) -> PointCloud:
        return cls(np.empty((0, 3)), np.empty((0, 3, 3)), np.empty(0, int))


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The solved graph. Poses are in frame order. The points are triangulated on first use."""

    poses: tuple[Pose, ...] = ()
    links: tuple[Edge, ...] = ()
    make_point_cloud: Callable[[], PointCloud] = field(default=PointCloud.make_empty, repr=False)

    @property
    def points(self) -> np.ndarray:
        """The (p, 3) points, each in the world frame of its component."""
        return self._point_cloud.points

    @property
    def covariances(self) -> np.ndarray:
        """The (p, 3, 3) covariances of `points`."""
        return self._point_cloud.covariances

    @property
    def point_components(self) -> np.ndarray:
        """The (p,) components of `points`."""
        return self._point_cloud.components

    @property
    def components(self) -> list[list[Pose]]:
        """The poses of each component, largest first."""
        poses_by_component: dict[int, list[Pose]] = {}
        for pose in self.poses:
            poses_by_component.setdefault(pose.component, []).append(pose)
        return [poses_by_component[component] for component in sorted(poses_by_component)]

    @property
    def current_component(self) -> list[Pose]:
        """The poses in the component of the newest keyframe."""
        return [pose for pose in self.poses if pose.component == self.poses[-1].component]

    def initial_pair(self) -> Edge | None:
        """Return the best `good` inlier edge to initialize a reconstruction, or None if there is none.

        The largest component takes precedence; then the product of score, inlier count and lateral baseline decides.
        """
        component_by_frame = {pose.frame: pose.component for pose in self.poses}

        def compute_rank(edge: Edge) -> tuple[int, float]:
            lateral_ratio = min(edge.ratio * (1 - edge.forward**2) ** 0.5, SUFFICIENT_INITIAL_BASELINE_RATIO)
            return -component_by_frame[edge.first], edge.score * edge.inliers * lateral_ratio

        candidates = (edge for edge in self.links if edge.verdict == Verdict.GOOD and not edge.wrong)
        return max(candidates, key=compute_rank, default=None)

    @cached_property
    def _point_cloud(self) -> PointCloud:
        return self.make_point_cloud()
