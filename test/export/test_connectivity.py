import math
from dataclasses import replace

import numpy as np
import pytest

from critcam_ros import Camera, Decision
from critcam_ros.classification.verdict import Verdict
from critcam_ros.export.connectivity import (
    find_weak_links,
    restrict_trajectory,
    select_initial_pair,
    select_match_pairs,
)
from critcam_ros.gate.decision import Action, Reason
from critcam_ros.geometry import rotations
from critcam_ros.pose_graph.trajectory import Edge, Pose, Trajectory

CAMERA = Camera.from_fov(400, 400, math.degrees(2 * math.atan(0.5)))  # the view is one unit wide at depth 1


def make_keyframes(count, overlap=0.9, **values):
    values |= {"verdict": Verdict.GOOD, "action": Action.KEYFRAME, "overlap": overlap}
    return [Decision(frame, frame, frame - 1 if frame else None, **values) for frame in range(count)]


def make_pose(frame, x=0.0, z=0.0, yaw_rad=0.0, component=0):
    return Pose(frame, frame, 0, component, rotations.from_vector([0, yaw_rad, 0]), np.array([x, 0, z]), 1.0)


def make_edge(first, second, wrong=False):
    return Edge(first, second, Verdict.GOOD, 1.0, 50, 0.8, 0.1, 0.0, 1.0, wrong=wrong)


def list_weak_links(poses, edges=()):
    cameras = dict.fromkeys(range(len(poses)), CAMERA)
    weak_links = find_weak_links(make_keyframes(len(poses)), cameras, Trajectory(poses, edges))
    return [(link.first.frame, link.last.frame, link.three_view_overlap, link.is_compensated) for link in weak_links]


def test_three_view_overlap_falls_with_sideways_steps():
    assert list_weak_links([make_pose(frame, x=0.3 * frame) for frame in range(3)]) == []
    poses = [make_pose(frame, x=0.375 * frame) for frame in range(3)]
    assert list_weak_links(poses) == [(0, 2, pytest.approx(0.25), False)]


def test_three_view_overlap_is_measured_in_middle_view_for_forward_motion_and_rotation():
    assert list_weak_links([make_pose(frame, z=0.3 * frame) for frame in range(3)]) == []
    poses = [make_pose(frame, z=0.5 * frame) for frame in range(3)]
    assert list_weak_links(poses) == [(0, 2, pytest.approx(0.25), False)]
    assert list_weak_links([make_pose(frame, yaw_rad=0.5 * frame) for frame in range(3)]) == [(0, 2, 0, False)]


def test_link_between_components_is_broken():
    poses = [make_pose(0), make_pose(1, 0.1), make_pose(2, component=1), make_pose(3, 0.1, component=1)]
    assert list_weak_links(poses) == [(1, 2, None, False)]


def list_broken_links(poses, saved_frames, extra_edges=()):
    cameras = dict.fromkeys(saved_frames, CAMERA)
    edges = [make_edge(frame - 1, frame) for frame in range(1, len(poses))]
    trajectory = restrict_trajectory(Trajectory(poses, [*edges, *extra_edges]), cameras)
    decisions = [decision for decision in make_keyframes(len(poses)) if decision.frame in cameras]
    weak_links = find_weak_links(decisions, cameras, trajectory)
    return [(link.first.frame, link.last.frame) for link in weak_links if link.is_broken]


@pytest.mark.parametrize(
    "poses",
    [
        [make_pose(frame, x=0.15 * frame) for frame in range(11)],
        [make_pose(frame, z=0.15 * frame) for frame in range(11)],
        [make_pose(frame, z=-0.15 * frame) for frame in range(11)],
        [make_pose(frame, -math.sin(frame / 5), -math.cos(frame / 5), frame / 5) for frame in range(11)],
    ],
    ids=["sideways", "forward", "backward", "orbit"],
)
def test_link_through_unsaved_frames_is_broken_unless_views_are_matchable(poses):
    assert list_broken_links(poses, [0, 3, 6, 10]) == []
    assert list_broken_links(poses, [0, 10]) == [(0, 10)]


def test_unmatchable_link_is_not_broken_if_revisit_connects_frames():
    poses = [make_pose(frame, x) for frame, x in enumerate([0, 0.3, 0.6, 0.1, -0.6])]
    assert list_broken_links(poses, [0, 2, 4]) == [(2, 4)]
    assert list_broken_links(poses, [0, 2, 4], [make_edge(0, 4)]) == []


def test_weak_link_at_revisit_is_compensated_by_earlier_views():
    poses = [make_pose(frame, 0.2 * frame) for frame in range(7)] + [make_pose(7, -0.1)]
    edges = [make_edge(frame - step, frame) for frame in range(7) for step in (1, 2) if step <= frame]
    assert list_weak_links(poses, edges) == [(5, 7, 0, False)]
    assert list_weak_links(poses, [*edges, make_edge(0, 7), make_edge(1, 7)]) == [(5, 7, 0, True)]


def test_three_view_overlap_is_bounded_by_pairwise_overlaps_without_graph():
    def list_overlaps(decisions):
        return [link.three_view_overlap for link in find_weak_links(decisions, {}, None)]

    assert list_overlaps(make_keyframes(3, overlap=0.7)) == []
    assert list_overlaps(make_keyframes(3, overlap=0.6)) == [pytest.approx(0.2)]
    segment_start = Decision(3, 3, segment=1, action=Action.BRIDGE, reason=Reason.FIRST)
    assert list_overlaps([*make_keyframes(3), segment_start]) == [None]


def test_match_pairs_include_revisits_and_exclude_outlier_edges():
    edges = make_edge(2, 25), make_edge(3, 25, wrong=True), make_edge(10, 11, wrong=True)
    pairs = set(select_match_pairs(make_keyframes(30), Trajectory(links=edges)))
    assert {(0, 1), (0, 5), (2, 25), (1, 25)} <= pairs
    assert not {(3, 25), (10, 11), (0, 20)} & pairs


def test_initial_pair_without_graph_consists_of_saved_frames():
    decisions = [*make_keyframes(3, inliers=50, D=20.0), make_keyframes(6, inliers=90, D=5.0)[5]]
    assert select_initial_pair(decisions, None) == (0, 1)
    assert select_initial_pair(decisions[:1], None) is None


def test_initial_pair_without_graph_is_wide_sideways_and_in_largest_segment():
    decisions = make_keyframes(6, inliers=50, D=20.0, forward=0.0)
    decisions[1] = replace(decisions[1], D=5.0, forward=0.99)
    decisions[2] = replace(decisions[2], D=10.0)
    decisions[4] = replace(decisions[4], segment=1, reference=None)
    decisions[5] = replace(decisions[5], segment=1, D=5.0)
    assert select_initial_pair(decisions, None) == (1, 2)


def test_initial_pair_prefers_graph_edge_to_reference_pairs():
    trajectory = Trajectory([make_pose(frame) for frame in range(3)], [make_edge(0, 2)])
    assert select_initial_pair(make_keyframes(3, inliers=500, D=5.0), trajectory) == (0, 2)


def test_consecutive_photos_with_measured_baselines_need_little_three_view_overlap():
    cameras = dict.fromkeys(range(3), CAMERA)
    assert find_weak_links(make_keyframes(3, overlap=0.6), cameras, None)
    assert not find_weak_links(make_keyframes(3, overlap=0.6, baseline_m=12.0), cameras, None)
