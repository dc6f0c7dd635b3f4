from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from critcam_ros.evaluation.pose_error import compute_pose_error
from critcam_ros.geometry import rotations
from critcam_ros.pose_graph import solver
from critcam_ros.pose_graph.edge_scoring import EdgeMeasurement, load_edge_model
from critcam_ros.pose_graph.solver import solve_pose_graph

from support.simulated_graphs import simulate_survey


def solve_graph(nodes, measurements, refine=False):
    return solve_pose_graph(nodes, measurements, load_edge_model().reweighting, refine)


@pytest.mark.parametrize("refine", [False, True])
def test_solver_returns_z_up_world_with_unit_scene_depth(refine):
    nodes, measurements, truth = simulate_survey(30, strip_length=10)
    trajectory = solve_graph(nodes, measurements, refine)
    error = compute_pose_error(trajectory.poses, truth)
    first = trajectory.poses[0]
    assert error.rotation_deg < 0.2
    assert error.relative_position_error < 0.003
    assert first.centre == pytest.approx([0, 0, 0], abs=1e-4)
    assert pytest.approx(np.array([[0, 0, -1], [1, 0, 0]]), abs=1e-3) == first.rotation[:, 1:].T
    assert len(trajectory.points) > 100
    assert np.median(trajectory.points[:, 0]) == pytest.approx(1, abs=0.2)
    assert (np.linalg.eigvalsh(trajectory.covariances) > 0).all()


def test_solver_marks_rotation_and_direction_outliers():
    nodes, measurements, truth = simulate_survey(30, strip_length=10)
    outlier_pairs = set()
    for index in range(5, len(measurements), 9):
        edge, pose = measurements[index]
        if edge.ratio > 0.25 and index % 2:
            pose = replace(pose, translation=-pose.translation)
            pose = replace(pose, first_bearings=pose.second_bearings @ pose.rotation)
            pose = replace(pose, second_bearings=measurements[index].relative_pose.first_bearings @ pose.rotation.T)
        else:
            pose = replace(pose, rotation=rotations.from_vector(np.array([0.3, 0, 0.1])) @ pose.rotation)
        measurements[index] = EdgeMeasurement(edge, pose)
        outlier_pairs.add(edge.ends)
    trajectory = solve_graph(nodes, measurements)
    assert {edge.ends for edge in trajectory.links if edge.wrong} == outlier_pairs
    assert compute_pose_error(trajectory.poses, truth).relative_position_error < 0.005
    assert trajectory.initial_pair().ends not in outlier_pairs


def test_solver_splits_components_without_inlier_edges():
    nodes, measurements, _ = simulate_survey(10, strip_length=10)
    cut_measurements = [
        EdgeMeasurement(edge, None if edge.first < 3 <= edge.second or 9 in edge.ends else pose)
        for edge, pose in measurements
    ]
    trajectory = solve_graph(nodes, cut_measurements, refine=True)
    assert [[pose.frame for pose in poses] for poses in trajectory.components] == [[3, 4, 5, 6, 7, 8], [0, 1, 2], [9]]
    assert [pose.frame for pose in trajectory.current_component] == [9]
    assert trajectory.initial_pair().first >= 3


def test_solver_returns_empty_trajectory_for_empty_graph():
    trajectory = solve_graph([], [])
    assert trajectory.poses == ()
    assert trajectory.components == []
    assert trajectory.current_component == []
    assert trajectory.initial_pair() is None
    assert trajectory.points.shape == (0, 3)


def test_solver_triangulates_points_once_and_only_on_request():
    nodes, measurements, _ = simulate_survey(10, strip_length=10)
    with mock.patch.object(solver, "triangulate_tracks", wraps=solver.triangulate_tracks) as triangulate_tracks:
        trajectory = solve_graph(nodes, measurements)
        assert trajectory.initial_pair()
        assert triangulate_tracks.call_count == 0
        assert len(trajectory.points) == len(trajectory.covariances) == len(trajectory.point_components) > 0
        assert triangulate_tracks.call_count == 1
