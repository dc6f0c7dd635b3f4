from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from critcam_ros.pose_graph.bundle_adjustment import adjust_bundle
from critcam_ros.pose_graph.edge_refinement import refine_edge
from critcam_ros.pose_graph.edges import RelativePose, normalize_rows
from critcam_ros.pose_graph.rotation_averaging import compute_rotation_errors_deg
from critcam_ros.pose_graph.tracks import gather_landmark_tracks, join_tracks
from critcam_ros.pose_graph.translation_averaging import average_translations
from critcam_ros.pose_graph.triangulation import triangulate_tracks

PIXEL_ANGLE_RAD = 1 / 300


def make_chain(x_positions, seed=0):
    """Return edges, rotations and centres of collinear cameras, whose directions do not determine the baselines."""
    rng = np.random.default_rng(seed)
    centres = np.outer(x_positions, (1.0, 0, 0))
    rotations = Rotation.from_rotvec(rng.normal(0, 0.05, (len(x_positions), 3))).as_matrix()
    points = rng.uniform((-0.6, -0.5, 0.8), (1.2, 0.5, 1.4), (150, 3))
    rays = [normalize_rows((points - centre) @ rotation.T) for centre, rotation in zip(centres, rotations, strict=True)]
    edges = []
    for node in range(len(x_positions) - 1):
        translation = rotations[node + 1] @ (centres[node] - centres[node + 1])
        direction = translation / np.linalg.norm(translation) if translation.any() else None
        edges.append(
            RelativePose(node, node + 1, rotations[node + 1] @ rotations[node].T, direction, 1, *rays[node : node + 2])
        )
    return edges, rotations, centres


@pytest.mark.parametrize("seed", range(3))
def test_translation_averaging_recovers_relative_scale_of_collinear_edges(seed):
    edges, rotations, centres = make_chain([0, 0.05, 0.3, 0.4], seed)
    estimated_centres, depths, _ = average_translations(edges, rotations)
    assert estimated_centres / estimated_centres[-1, 0] == pytest.approx(centres / 0.4, abs=0.01)
    assert np.median(depths) == pytest.approx(1, abs=0.01)
    assert estimated_centres[-1, 0] == pytest.approx(0.4 / 1.25, rel=0.15)


def test_translation_averaging_keeps_centre_across_critical_edge():
    edges, rotations, _ = make_chain([0, 0.1, 0.1, 0.3])
    estimated_centres, _, _ = average_translations(edges, rotations)
    assert estimated_centres[2] == pytest.approx(estimated_centres[1], abs=1e-6)
    assert estimated_centres[3, 0] / estimated_centres[1, 0] == pytest.approx(3, rel=0.05)


def test_join_tracks_extends_tracks_along_chain():
    edges, _, _ = make_chain([0, 0.1, 0.2, 0.3])
    tracks = join_tracks(4, edges, PIXEL_ANGLE_RAD / 100)
    assert tracks.host_indices.tolist() == [0] * 150
    assert np.bincount(tracks.point_indices).tolist() == [3] * 150


@pytest.mark.parametrize("seed", range(3))
def test_bundle_adjustment_refines_perturbed_poses_with_outliers(seed):
    edges, rotations, centres = make_chain([0, 0.1, 0.3, 0.35, 0.5], seed)
    rng = np.random.default_rng(seed)
    outlier_offsets = rng.normal(0, 0.03, (150, 3)) * (np.arange(150) % 10 == 0)[:, None]
    edges = [replace(edge, second_bearings=normalize_rows(edge.second_bearings + outlier_offsets)) for edge in edges]
    initial_rotations = rotations @ Rotation.from_rotvec(rng.normal(0, 0.01, (5, 3))).as_matrix()
    initial_centres = centres + rng.normal(0, 0.01, (5, 3))
    bundle = adjust_bundle(
        join_tracks(5, edges, PIXEL_ANGLE_RAD), initial_rotations, initial_centres, np.ones(5), edges, PIXEL_ANGLE_RAD
    )
    assert compute_rotation_errors_deg(initial_rotations, rotations).max() > 0.4
    assert compute_rotation_errors_deg(bundle.rotations, rotations).max() < 0.08
    baselines = np.linalg.norm(np.diff(bundle.centres, axis=0), axis=1)
    assert baselines / baselines.sum() == pytest.approx([0.2, 0.4, 0.1, 0.3], abs=0.004)


def test_bundle_adjustment_recovers_rolling_shutter_readout():
    readout = 0.8
    edges, rotations, centres = make_chain([0, 0.1, 0.3, 0.35, 0.5])
    angular_steps = np.random.default_rng(0).normal(0, 0.02, (5, 3))

    def skew_bearings(bearings, node):
        rows = bearings[:, 1:2] / np.maximum(bearings[:, 2:], 0.5)
        return normalize_rows(bearings - readout * rows * np.cross(angular_steps[node], bearings))

    bearings = [edges[0].first_bearings, *(edge.second_bearings for edge in edges)]
    tracks = gather_landmark_tracks([np.arange(150)] * 5, list(map(skew_bearings, bearings, range(5))))
    arguments = tracks, rotations, centres, np.ones(5), edges, PIXEL_ANGLE_RAD
    bundle = adjust_bundle(*arguments, angular_steps)
    assert bundle.lens == pytest.approx([0, readout, 0], abs=0.02)
    assert compute_rotation_errors_deg(bundle.rotations, rotations).max() < 0.03
    assert compute_rotation_errors_deg(adjust_bundle(*arguments).rotations, rotations).max() > 0.2


def simulate_observations(trial_count, angle_sigma_rad, centre_sigma):
    rng = np.random.default_rng(0)
    true_point = np.array([0.2, -0.1, 2])
    centres = np.tile([[0, 0, 0], [0.3, 0, 0], [0.5, 0.1, 0.2], [-0.2, 0.2, 0], [0.1, -0.3, 0.1]], (trial_count, 1))
    rays = normalize_rows(normalize_rows(true_point - centres) + rng.normal(0, angle_sigma_rad, centres.shape))
    return true_point, np.repeat(np.arange(trial_count), 5), centres + rng.normal(0, centre_sigma, centres.shape), rays


@pytest.mark.parametrize("centre_sigma", [0, 0.005])
def test_triangulation_covariance_matches_monte_carlo(centre_sigma):
    true_point, *observations = simulate_observations(2000, 0.001, centre_sigma)
    points, covariances, _ = triangulate_tracks(*observations, 0.001, np.full(10_000, centre_sigma))
    mahalanobis = np.einsum("pi,pij,pj->p", points - true_point, np.linalg.inv(covariances), points - true_point)
    assert 0.92 < np.mean(mahalanobis < 7.815) < 0.97


def test_triangulation_rejects_outlier_observation():
    true_point, point_indices, centres, rays = simulate_observations(200, 0.001, 0)
    rays[::5] = normalize_rows(rays[::5] + np.array([0.05, 0.03, 0]))
    points, _, inlier_counts = triangulate_tracks(point_indices, centres, rays, 0.001, np.zeros(1000))
    assert np.median(inlier_counts) == 4
    assert np.quantile(np.linalg.norm(points - true_point, axis=1), 0.9) < 0.02


def test_edge_refinement_replaces_wrong_pose():
    (edge,), _, _ = make_chain([0, 0.1])
    wrong_edge = replace(edge, rotation=np.eye(3), translation=np.array([0, 0, 1.0]))
    refined_edge = refine_edge(wrong_edge, edge.first_bearings, edge.second_bearings, PIXEL_ANGLE_RAD)
    assert refined_edge.rotation == pytest.approx(edge.rotation, abs=1e-3)
    assert refined_edge.translation == pytest.approx(edge.translation, abs=0.01)


def test_edge_refinement_gives_pure_rotation_no_translation():
    (edge,), _, _ = make_chain([0, 0])
    noise = np.random.default_rng(0).normal(0, 0.2 * PIXEL_ANGLE_RAD, edge.second_bearings.shape)
    assert refine_edge(edge, edge.first_bearings, normalize_rows(edge.second_bearings + noise), PIXEL_ANGLE_RAD) is edge
