"""Solve measured edges for a Trajectory, one connected component at a time: rotations, positions, then points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from critcam_ros.pose_graph.bundle_adjustment import adjust_bundle
from critcam_ros.pose_graph.edge_scoring import EdgeMeasurement
from critcam_ros.pose_graph.edges import RelativePose, get_node_pairs
from critcam_ros.pose_graph.laplacian import label_components
from critcam_ros.pose_graph.rotation_averaging import Reweighting, synchronize_rotations
from critcam_ros.pose_graph.tracks import (
    NodeObservations,
    Tracks,
    concatenate_tracks,
    gather_landmark_tracks,
    join_tracks,
)
from critcam_ros.pose_graph.trajectory import PointCloud, Pose, Trajectory
from critcam_ros.pose_graph.translation_averaging import average_translations
from critcam_ros.pose_graph.triangulation import triangulate_tracks

MAX_ROTATION_RESIDUAL_DEG = 5.0
MAX_TRANSLATION_RESIDUAL_DEPTHS = 0.15
OBSERVATION_SIGMA_PX = 0.6  # image noise and rotation error together
CENTRE_SIGMA_DEPTHS = 0.002
MAX_POINT_SIGMA_DEPTHS = 0.25
MIN_POINT_RANGE_DEPTHS = 0.1
MIN_LANDMARKS_PER_MATCH = 0.5  # with fewer shared landmarks, the matches of an edge are adjusted too
_OPTICAL_TO_BODY = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])


class Node(NamedTuple):
    frame: int
    stamp_ns: int
    segment: int
    pixel_angle_rad: float  # the angle that one pixel subtends


_NO_OBSERVATIONS = NodeObservations(np.empty(0, np.int32), np.empty((0, 3)), np.zeros(3))


@dataclass(frozen=True, eq=False)
class _Component:
    """A connected subgraph. Its edges refer to indices into `nodes`, not to frame numbers."""

    nodes: list[Node]
    edges: list[RelativePose]
    observations: list[NodeObservations]  # of each node

    @property
    def pixel_angle_rad(self) -> float:
        return self.nodes[0].pixel_angle_rad

    @cached_property
    def tracks(self) -> Tracks:
        """The landmarks, and the matches from every node that has an edge which the landmarks do not cover."""
        ids = [observations.landmark_ids for observations in self.observations]
        tracks = gather_landmark_tracks(ids, [observations.bearings for observations in self.observations])
        hosts = {
            edge.first
            for edge in self.edges
            if len(np.intersect1d(ids[edge.first], ids[edge.second], assume_unique=True))
            < MIN_LANDMARKS_PER_MATCH * len(edge.first_bearings)
        }
        edges = [edge for edge in self.edges if edge.first in hosts]
        return concatenate_tracks(tracks, join_tracks(len(ids), edges, self.pixel_angle_rad)) if edges else tracks


class _ComponentSolution(NamedTuple):
    component: _Component
    rotations: np.ndarray  # (n, 3, 3), world to camera
    centres: np.ndarray  # (n, 3)
    depths: np.ndarray  # (n,) median scene depths


def solve_pose_graph(
    nodes: Sequence[Node],
    measurements: Sequence[EdgeMeasurement],
    reweighting: Reweighting,
    refine: bool,
    observations: Mapping[int, NodeObservations] | None = None,
) -> Trajectory:
    """Return the trajectory, with outlier edges marked `wrong`. Its points are triangulated on first use.

    Args:
        nodes: In frame order.
        measurements: Edges between the nodes' frame numbers.
        reweighting: The schedule of the rotation averaging.
        refine: Add a bundle adjustment, which costs several times as much as the rest.
        observations: By frame number, for the bundle adjustment and the points.
    """
    relative_poses = [measurement.relative_pose for measurement in measurements if measurement.relative_pose]
    rotation_by_node: dict[Node, np.ndarray] = {}
    residual_deg_by_pair: dict[tuple[int, int], float] = {}
    inlier_pairs: set[tuple[int, int]] = set()
    for component in _split_components(nodes, relative_poses, {}):
        rotations, residuals_deg, inlier_mask = _verify_edges(component, reweighting)
        rotation_by_node.update(zip(component.nodes, rotations, strict=True))
        pairs = [(component.nodes[edge.first].frame, component.nodes[edge.second].frame) for edge in component.edges]
        residual_deg_by_pair.update(zip(pairs, residuals_deg.tolist(), strict=True))
        inlier_pairs.update(pair for pair, is_inlier in zip(pairs, inlier_mask, strict=True) if is_inlier)

    inlier_poses = [pose for pose in relative_poses if (pose.first, pose.second) in inlier_pairs]
    solutions = [
        _solve_component(component, np.array([rotation_by_node[node] for node in component.nodes]), refine)
        for component in _split_components(nodes, inlier_poses, observations or {})
    ]
    poses = [
        Pose(node.frame, node.stamp_ns, node.segment, component_index, rotation.T, centre, depth)
        for component_index, (component, rotations, centres, depths) in enumerate(solutions)
        for node, rotation, centre, depth in zip(component.nodes, rotations, centres, depths.tolist(), strict=True)
    ]
    edges = tuple(
        replace(edge, residual_deg=residual_deg_by_pair.get(edge.ends, 0.0), wrong=edge.ends not in inlier_pairs)
        for edge, _ in measurements
    )
    return Trajectory(tuple(sorted(poses, key=lambda pose: pose.frame)), edges, partial(_make_point_cloud, solutions))


def _split_components(
    nodes: Sequence[Node], edges: Sequence[RelativePose], observations: Mapping[int, NodeObservations]
) -> list[_Component]:
    """Return the connected components, largest first."""
    if not nodes:
        return []
    pairs = np.searchsorted([node.frame for node in nodes], get_node_pairs(edges))
    labels = label_components(len(nodes), pairs)
    components = [_Component([], [], []) for _ in range(labels.max() + 1)]
    local_indices = []
    for node, label in zip(nodes, labels, strict=True):
        local_indices.append(len(components[label].nodes))
        components[label].nodes.append(node)
        components[label].observations.append(observations.get(node.frame, _NO_OBSERVATIONS))
    for edge, (first, second) in zip(edges, pairs, strict=True):
        components[labels[first]].edges.append(replace(edge, first=local_indices[first], second=local_indices[second]))
    return components


def _verify_edges(component: _Component, reweighting: Reweighting) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (n, 3, 3) rotations, the (m,) rotation residuals in degrees and the (m,) mask of inlier edges."""
    edges = component.edges
    if not edges:
        return np.eye(3)[None], np.empty(0), np.empty(0, bool)
    relative_rotations = np.array([edge.rotation for edge in edges])
    weights = np.array([edge.weight for edge in edges])
    rotations, residuals_deg = synchronize_rotations(
        len(component.nodes), get_node_pairs(edges), relative_rotations, weights, reweighting.make_weight_functions()
    )
    rotation_inlier_mask = residuals_deg < MAX_ROTATION_RESIDUAL_DEG
    weights = weights * np.where(rotation_inlier_mask, 1, 1e-6)
    reweighted_edges = [replace(edge, weight=weight) for edge, weight in zip(edges, weights, strict=True)]
    _, _, translation_residuals = average_translations(reweighted_edges, rotations)
    return rotations, residuals_deg, rotation_inlier_mask & (translation_residuals < MAX_TRANSLATION_RESIDUAL_DEPTHS)


def _solve_component(component: _Component, rotations: np.ndarray, refine: bool) -> _ComponentSolution:
    """Return the poses in the world frame of the component's first camera, given rotations in any world frame."""
    rotations = rotations @ rotations[0].T @ _OPTICAL_TO_BODY.T
    if not component.edges:
        return _ComponentSolution(component, rotations, np.zeros((1, 3)), np.ones(1))
    centres, depths, _ = average_translations(component.edges, rotations)
    if not refine:
        return _ComponentSolution(component, rotations, centres, depths)
    angular_steps = np.array([observations.angular_step for observations in component.observations])
    bundle = adjust_bundle(
        component.tracks, rotations, centres, depths, component.edges, component.pixel_angle_rad, angular_steps
    )
    return _ComponentSolution(component, bundle.rotations, bundle.centres, depths)


def _make_point_cloud(solutions: Sequence[_ComponentSolution]) -> PointCloud:
    clouds = [PointCloud.make_empty()]
    for component_index, solution in enumerate(solutions):
        if solution.component.edges:
            points, covariances = _triangulate_component(solution)
            clouds.append(PointCloud(points, covariances, np.full(len(points), component_index)))
    return PointCloud(*map(np.concatenate, zip(*clouds, strict=True)))


def _triangulate_component(solution: _ComponentSolution) -> tuple[np.ndarray, np.ndarray]:
    """Return the (p, 3) points and (p, 3, 3) covariances of the tracks with mostly inliers and an observable depth."""
    component, rotations, centres, depths = solution
    tracks = component.tracks
    point_indices = np.r_[np.arange(len(tracks.host_indices)), tracks.point_indices]
    node_indices = np.r_[tracks.host_indices, tracks.node_indices]
    points, covariances, inlier_counts = triangulate_tracks(
        point_indices,
        centres[node_indices],
        rays=np.einsum("sji,sj->si", rotations[node_indices], np.r_[tracks.host_bearings, tracks.bearings]),
        angle_sigma_rad=OBSERVATION_SIGMA_PX * component.pixel_angle_rad,
        centre_sigmas=CENTRE_SIGMA_DEPTHS * depths[node_indices],
    )
    host_depths = depths[tracks.host_indices]
    relative_sigmas = np.sqrt(np.abs(np.einsum("pii->p", covariances))) / host_depths
    relative_ranges = np.linalg.norm(points - centres[tracks.host_indices], axis=1) / host_depths
    has_consensus = inlier_counts >= np.maximum(2, np.bincount(point_indices) / 2)
    is_valid = has_consensus & (relative_sigmas < MAX_POINT_SIGMA_DEPTHS) & (relative_ranges > MIN_POINT_RANGE_DEPTHS)
    return points[is_valid], covariances[is_valid]
