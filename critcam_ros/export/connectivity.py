"""How well the saved keyframes are connected, which pairs to match, and which pair to start from.

Three-view overlap is a fraction of the middle view's area.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.gate.decision import Decision, Reason
from critcam_ros.pose_graph.trajectory import Edge, Pose, Trajectory

MIN_THREE_VIEW_OVERLAP = 1 / 3  # below it, too few points propagate the scale from pair to pair
MIN_SURVEY_THREE_VIEW_OVERLAP = 0.05  # for consecutive photos whose baselines GPS or odometry has measured
# Two saved frames that only unsaved ones connect are matchable within these limits.
MIN_PAIR_OVERLAP = 0.05
MAX_PAIR_ANGLE_DEG = 60.0  # between the viewing rays to the centre of the scene
SEQUENTIAL_PAIR_COUNT = 5  # each keyframe is paired with this many later ones
GRID_SIZE = 16  # samples along each side of the middle view
MIN_RAY_Z = 0.3  # bounds the range of the samples in a fisheye view


@dataclass(frozen=True)
class WeakLink:
    """Three consecutive keyframes with too little overlap, or two with no edge between them."""

    first: Decision
    last: Decision
    three_view_overlap: float | None  # fraction of the middle view; None if the keyframes are disconnected
    is_compensated: bool = False  # earlier keyframes of the same area provide the overlap

    @property
    def is_broken(self) -> bool:
        return self.three_view_overlap is None


def is_graph_vertex(decision: Decision) -> bool:
    """Return whether a frame has a pose in the graph: it became a reference, or `--count` added it."""
    return decision.becomes_reference or (decision.accepted and decision.reason == Reason.BUDGET)


def restrict_trajectory(trajectory: Trajectory, cameras: Mapping[int, Camera]) -> Trajectory:
    """Return the trajectory of the frames in `cameras`. Each edge to another frame moves to the nearest of them."""
    poses = [pose for pose in trajectory.poses if pose.frame in cameras]
    if len(poses) == len(trajectory.poses):
        return trajectory
    restricted = replace(trajectory, poses=tuple(poses))
    components = {component[0].component: component for component in restricted.components}
    nearest_poses = {
        pose.frame: _find_nearest_pose(components[pose.component], pose.frame)
        for pose in trajectory.poses
        if pose.component in components
    }
    edges = {edge.ends: edge for edge in trajectory.links if edge.first in cameras and edge.second in cameras}
    for edge in trajectory.links:
        if not edge.wrong and edge.first in nearest_poses:
            first = nearest_poses[edge.first]
            second = nearest_poses[edge.second]
            if first is not second and (first.frame, second.frame) not in edges:
                edges[first.frame, second.frame] = _move_edge(edge, first, second, cameras)
    return replace(restricted, links=tuple(edges.values()))


def find_weak_links(
    decisions: Sequence[Decision], cameras: Mapping[int, Camera], trajectory: Trajectory | None
) -> list[WeakLink]:
    """Return the weak links among the saved frames, from their poses or else from their pairwise overlaps.

    `cameras` is keyed by frame number.
    """
    references = list(filter(is_graph_vertex, decisions))
    poses = {pose.frame: pose for pose in trajectory.poses} if trajectory else {}
    if poses:
        references = [decision for decision in references if decision.frame in poses]
    earlier_neighbours: defaultdict[int, list[Pose]] = defaultdict(list)
    for edge in trajectory.links if trajectory else ():
        if edge.inliers and not edge.wrong:
            earlier_neighbours[max(edge.ends)].append(poses[min(edge.ends)])
    broken_pairs = _find_broken_pairs(trajectory) if trajectory else set()

    def is_connected(first: Decision, second: Decision) -> bool:
        if poses:
            is_broken = (first.frame, second.frame) in broken_pairs
            return not is_broken and poses[first.frame].component == poses[second.frame].component
        return first.segment == second.segment and second.overlap is not None

    def is_compensated(middle: int, following: int) -> bool:
        # After a revisit, both frames may be connected to earlier keyframes rather than to each other.
        return any(pose.frame < middle for pose in earlier_neighbours[following]) and all(
            _project_overlap(poses[frame], earlier_neighbours[frame], cameras, 2) >= MIN_THREE_VIEW_OVERLAP
            for frame in (middle, following)
        )

    weak_links = []
    for previous, middle, following in zip([None, *references], references, references[1:], strict=False):
        if not is_connected(middle, following):
            weak_links.append(WeakLink(middle, following, None))
        elif previous and is_connected(previous, middle):
            if poses:
                neighbours = poses[previous.frame], poses[following.frame]
                overlap = _project_overlap(poses[middle.frame], neighbours, cameras, 2)
            else:
                overlap = _bound_three_view_overlap(middle, following)
            is_survey = following.frame - previous.frame == 2 and middle.baseline_m and following.baseline_m
            if overlap < (MIN_SURVEY_THREE_VIEW_OVERLAP if is_survey else MIN_THREE_VIEW_OVERLAP):
                weak_links.append(WeakLink(previous, following, overlap, is_compensated(middle.frame, following.frame)))
    return weak_links


def select_match_pairs(decisions: Sequence[Decision], trajectory: Trajectory | None) -> list[tuple[int, int]]:
    """Return sorted pairs of saved frames: temporal neighbours, references and inlier edges, but no outlier edge."""
    frames = [decision.frame for decision in decisions]
    edges = trajectory.links if trajectory else ()
    pairs = {
        (first, second)
        for index, first in enumerate(frames)
        for second in frames[index + 1 : index + 1 + SEQUENTIAL_PAIR_COUNT]
    }
    reference_pairs = [(decision.reference, decision.frame) for decision in decisions if decision.reference is not None]
    for first, second in reference_pairs + [edge.ends for edge in edges if not edge.wrong]:
        index = bisect_left(frames, first)
        neighbours = frames[max(index - 1, 0) : index + 2]
        pairs |= {(min(frame, second), max(frame, second)) for frame in neighbours if frame != second}
    outlier_pairs = {(min(edge.ends), max(edge.ends)) for edge in edges if edge.wrong}
    saved_frames = set(frames)
    return sorted(pair for pair in pairs - outlier_pairs if saved_frames.issuperset(pair))


def select_initial_pair(decisions: Sequence[Decision], trajectory: Trajectory | None) -> tuple[int, int] | None:
    """Return the saved frames to start a reconstruction from: an edge of the graph, else a frame and its reference."""
    edge = (trajectory and trajectory.initial_pair()) or _make_reference_graph(decisions).initial_pair()
    return edge.ends if edge else None


def _find_broken_pairs(trajectory: Trajectory) -> set[tuple[int, int]]:
    """Return the ends of the edges without inliers, unless a path of edges with inliers connects them."""
    from critcam_ros.pose_graph.laplacian import label_components  # deferred: it loads SciPy

    edges = [edge for edge in trajectory.links if not edge.wrong]
    pairs = np.array([edge.ends for edge in edges if edge.inliers], int).reshape(-1, 2)
    labels = label_components(max((pose.frame for pose in trajectory.poses), default=0) + 1, pairs)
    return {(min(edge.ends), max(edge.ends)) for edge in edges if labels[edge.first] != labels[edge.second]}


def _is_matchable(first: Pose, second: Pose, cameras: Mapping[int, Camera]) -> bool:
    """Return whether two views are within MIN_PAIR_OVERLAP and MAX_PAIR_ANGLE_DEG, in both directions."""
    for source, target in ((first, second), (second, first)):
        optical_axis = source.rotation[:, 2]
        target_ray = source.centre + source.depth * optical_axis - target.centre
        if target_ray @ optical_axis < math.cos(math.radians(MAX_PAIR_ANGLE_DEG)) * np.linalg.norm(target_ray):
            return False
        if _project_overlap(source, [target], cameras) < MIN_PAIR_OVERLAP:
            return False
    return True


def _find_nearest_pose(poses: Sequence[Pose], frame: int) -> Pose:
    """Return the pose nearest in frame number, of `poses` in frame order."""
    index = bisect_left(poses, frame, key=lambda pose: pose.frame)
    return min(poses[max(index - 1, 0) : index + 1], key=lambda pose: abs(pose.frame - frame))


def _move_edge(edge: Edge, first: Pose, second: Pose, cameras: Mapping[int, Camera]) -> Edge:
    """Return the edge between two poses, with the inliers of `edge` in proportion to the overlap; 0 if unmatchable."""
    baseline = (second.centre - first.centre) @ second.rotation
    length = float(np.linalg.norm(baseline))
    overlap = _project_overlap(first, [second], cameras)
    inlier_count = math.ceil(edge.inliers * overlap / max(edge.overlap, overlap, 1e-9))
    return replace(
        edge,
        first=first.frame,
        second=second.frame,
        inliers=inlier_count if _is_matchable(first, second, cameras) else 0,
        overlap=overlap,
        ratio=length / first.depth,
        forward=abs(float(baseline[2])) / max(length, 1e-9),
    )


def _make_reference_graph(decisions: Sequence[Decision]) -> Trajectory:
    """Return the unsolved graph of each frame against its reference: identity poses, and one component per segment."""
    segments_by_size = Counter(decision.segment for decision in decisions).most_common()
    components = {segment: rank for rank, (segment, _) in enumerate(segments_by_size)}
    identity = np.eye(3), np.zeros(3)
    poses = tuple(
        Pose(decision.frame, decision.stamp_ns, decision.segment, components[decision.segment], *identity, depth=1.0)
        for decision in decisions
    )
    frames = {decision.frame for decision in decisions}
    edges = tuple(
        Edge(
            first=decision.reference,
            second=decision.frame,
            verdict=decision.verdict,
            probability=decision.probability or 0.0,
            inliers=decision.inliers or 0,
            overlap=decision.overlap or 0.0,
            ratio=1 / decision.D if decision.D else 0.0,
            forward=decision.forward or 0.0,
            score=1.0,
        )
        for decision in decisions
        if decision.reference is not None and decision.reference in frames
    )
    return Trajectory(poses, edges)


def _project_overlap(
    middle: Pose, neighbours: Sequence[Pose], cameras: Mapping[int, Camera], min_view_count: int = 1
) -> float:
    """Return the fraction of a view that `min_view_count` neighbours see, for a frontal plane at its median depth."""
    camera = cameras[middle.frame]
    samples = (np.mgrid[:GRID_SIZE, :GRID_SIZE].reshape(2, -1).T + 0.5) / GRID_SIZE * (camera.width, camera.height)
    rays = camera.unproject(samples)
    points = (rays * middle.depth / np.maximum(rays[:, 2:], MIN_RAY_Z)) @ middle.rotation.T + middle.centre
    view_counts = np.zeros(len(points))
    for neighbour in neighbours:
        camera = cameras[neighbour.frame]
        pixels = camera.project((points - neighbour.centre) @ neighbour.rotation)
        view_counts += ((pixels >= 0) & (pixels <= (camera.width, camera.height))).all(axis=1)
    return float(np.mean(view_counts >= min_view_count))


def _bound_three_view_overlap(middle: Decision, following: Decision) -> float:
    """Return a lower bound on the three-view overlap, from the overlap of each frame with its reference."""
    return max(0.0, (middle.overlap or 0) + (following.overlap or 0) - 1)
