"""Simulated pose graphs and baseline weight functions, for tests and benchmarks."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from critcam_ros.camera.model import Camera
from critcam_ros.ground_truth.poses import GroundTruth
from critcam_ros.pose_graph.edge_scoring import EdgeMeasurement
from critcam_ros.pose_graph.edges import RelativePose, normalize_rows
from critcam_ros.pose_graph.rotation_averaging import WeightFunction
from critcam_ros.pose_graph.solver import Node
from critcam_ros.pose_graph.trajectory import Edge


def make_threshold_functions(first_deg: float, last_deg: float, round_count: int) -> list[WeightFunction]:
    """Return the baseline for the learned reweighting: hard thresholds that shrink from `first_deg` to `last_deg`."""

    def make_step_function(threshold_deg: float) -> WeightFunction:
        return lambda residuals_deg: (residuals_deg <= threshold_deg).astype(float)

    return [make_step_function(threshold_deg) for threshold_deg in np.geomspace(first_deg, last_deg, round_count)]


def simulate_survey(
    node_count: int, seed: int = 0, strip_length: int = 40
) -> tuple[list[Node], list[EdgeMeasurement], GroundTruth]:
    """Return the nodes, edges and ground truth of a nadir survey with `strip_length` nodes per strip.

    No images are rendered: the correspondences are exact bearings plus noise.
    """
    rng = np.random.default_rng(seed)
    camera = Camera.from_fov(320, 240, 70)
    strip_indices, indices_in_strip = np.divmod(np.arange(node_count), strip_length)
    columns = np.where(strip_indices % 2, strip_length - 1 - indices_in_strip, indices_in_strip)
    centres = np.c_[0.15 * columns, 0.4 * strip_indices, rng.normal(0, 0.02, node_count)]
    rotations = Rotation.from_rotvec(rng.normal(0, 0.05, (node_count, 3))).as_matrix()
    point_count = 8 * node_count + 600
    points = rng.uniform(centres.min(0) - (1, 1, -0.8), centres.max(0) + np.array([1, 1, 1.2]), (point_count, 3))
    visible_indices = cKDTree(points[:, :2]).query_ball_point(centres[:, :2], 0.6)

    def observe_points(node_index: int) -> dict[int, np.ndarray]:
        rays = normalize_rows((points[visible_indices[node_index]] - centres[node_index]) @ rotations[node_index].T)
        noisy_rays = normalize_rows(rays + rng.normal(0, 0.2 / camera.focal, rays.shape))
        return dict(zip(visible_indices[node_index], noisy_rays, strict=True))

    observations = [observe_points(node_index) for node_index in range(node_count)]
    truth = GroundTruth(camera, centres, rotations.transpose(0, 2, 1), np.ones(node_count))
    measurements = []
    for first, second in sorted(cKDTree(centres).query_pairs(0.44)):
        rotation, translation = truth.compute_relative_pose(first, second)
        shared_indices = [index for index in observations[first] if index in observations[second]]
        rays = np.array([(observations[first][index], observations[second][index]) for index in shared_indices])
        ratio = float(np.linalg.norm(translation))
        rotation_error = Rotation.from_rotvec(rng.normal(0, 0.002, 3)).as_matrix()
        pose = RelativePose(first, second, rotation_error @ rotation, translation / ratio, 1.0, rays[:, 0], rays[:, 1])
        measurements.append(EdgeMeasurement(Edge(first, second, "good", 1.0, len(rays), 0.7, ratio, 0.0, 1.0), pose))
    nodes = [Node(index, index * 10**9, 0, 1 / camera.focal) for index in range(node_count)]
    return nodes, measurements, truth
