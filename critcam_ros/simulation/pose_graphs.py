"""Simulated rotation graphs with outlier edges, and the reweighting that is learned on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from critcam_ros.pose_graph.laplacian import label_components
from critcam_ros.pose_graph.rotation_averaging import (
    Reweighting,
    WeightFunction,
    compute_rotation_errors_deg,
    synchronize_rotations,
)

REWEIGHTING_ROUND_COUNT = 8
_GROUP_COUNT = 5
_MAX_NEIGHBOURHOOD_SIZE = 40


@dataclass(frozen=True)
class RotationGraph:
    """A rotation averaging problem with n nodes and m edges, and its ground truth."""

    true_rotations: np.ndarray  # (n, 3, 3) absolute rotations
    pairs: np.ndarray  # (m, 2) node indices
    relative_rotations: np.ndarray  # (m, 3, 3) measured relative rotations
    is_outlier: np.ndarray  # (m,) outlier mask

    def compute_error_deg(self, weight_functions: Sequence[WeightFunction], use_min_cut: bool = False) -> float:
        """Return the mean rotation error after averaging. Scores are equal, so only reweighting rejects outliers."""
        scores = np.ones(len(self.pairs))
        estimated_rotations, _ = synchronize_rotations(
            len(self.true_rotations), self.pairs, self.relative_rotations, scores, weight_functions, use_min_cut
        )
        return float(compute_rotation_errors_deg(estimated_rotations, self.true_rotations).mean())


def simulate_rotation_graph(
    seed: int, node_count: int = 60, outlier_ratio: float = 0.3, grouped: bool = False, neighbour_count: int = 8
) -> RotationGraph:
    """Return a connected nearest-neighbour graph of cameras at random positions in a plane.

    Inlier edges have an error of about 0.6 degrees, a few of 2. Outlier edges are independent or, if `grouped`,
    mutually consistent: they fit a false solution that rotates each group of cameras rigidly, as matches between
    repeated structures do. Inliers remain the majority in the cut around every node, neighbourhood, group and edge.
    """
    rng = np.random.default_rng(seed)
    while True:
        positions = rng.random((node_count, 2))
        neighbours = cKDTree(positions).query(positions, min(node_count, _MAX_NEIGHBOURHOOD_SIZE))[1]
        pairs = np.c_[np.repeat(np.arange(node_count), neighbour_count), neighbours[:, 1 : neighbour_count + 1].ravel()]
        pairs = np.unique(np.sort(pairs), axis=0)
        if not label_components(node_count, pairs).any():
            break
    true_rotations = Rotation.from_quat(rng.normal(size=(node_count, 4))).as_matrix()
    group_ids = rng.permutation(node_count) % (_GROUP_COUNT if grouped else node_count)
    is_outlier = _select_outlier_edges(pairs, neighbours, group_ids, outlier_ratio, rng)
    first_rotations = true_rotations[pairs[:, 0]]
    second_rotations = true_rotations[pairs[:, 1]]
    if grouped:
        false_rotations = true_rotations @ _sample_rotations(_GROUP_COUNT, rng)[group_ids]
        first_rotations[is_outlier] = false_rotations[pairs[is_outlier, 0]]
        second_rotations[is_outlier] = false_rotations[pairs[is_outlier, 1]]
    else:
        second_rotations[is_outlier] = second_rotations[is_outlier] @ _sample_rotations(is_outlier.sum(), rng)
    noise_rad = rng.normal(size=(len(pairs), 3)) * np.radians(0.35) * rng.lognormal(0, 0.5, (len(pairs), 1))
    measurements = Rotation.from_rotvec(noise_rad).as_matrix() @ second_rotations @ first_rotations.transpose(0, 2, 1)
    return RotationGraph(true_rotations, pairs, measurements, is_outlier)


def _sample_rotations(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 3, 3) rotations by 10 to 180 degrees."""
    axes = rng.normal(size=(count, 3))
    angles_rad = np.radians(rng.uniform(10, 180, (count, 1)))
    return Rotation.from_rotvec(axes / np.linalg.norm(axes, axis=1, keepdims=True) * angles_rad).as_matrix()


def _select_outlier_edges(
    pairs: np.ndarray, neighbours: np.ndarray, group_ids: np.ndarray, outlier_ratio: float, rng: np.random.Generator
) -> np.ndarray:
    """Return an (m,) mask of edges between groups that leaves an inlier majority in each cut."""
    node_count, max_size = neighbours.shape
    in_neighbourhood = np.zeros((node_count, max_size, node_count), bool)
    for rank in range(max_size):
        in_neighbourhood[np.arange(node_count), rank:, neighbours[:, rank]] = True
    in_group = group_ids == np.unique(group_ids)[:, None]
    in_edge = (pairs[:, :, None] == np.arange(node_count)).any(axis=1)
    cuts = np.vstack([in_neighbourhood.reshape(-1, node_count), in_group, in_edge])
    crosses_cut = (cuts[:, pairs[:, 0]] != cuts[:, pairs[:, 1]]).T  # (edges, cuts)
    outlier_budgets = (crosses_cut.sum(axis=0) - 1) // 2
    is_outlier = np.zeros(len(pairs), bool)
    for edge_index in rng.permutation(np.flatnonzero(group_ids[pairs[:, 0]] != group_ids[pairs[:, 1]])):
        if is_outlier.sum() < outlier_ratio * len(pairs) and (outlier_budgets[crosses_cut[edge_index]] > 0).all():
            is_outlier[edge_index] = True
            outlier_budgets[crosses_cut[edge_index]] -= 1
    return is_outlier


def learn_reweighting(graphs: Sequence[RotationGraph], evaluations: int = 60) -> Reweighting:
    """Return the scales and exponent that minimize the rotation error on `graphs`, in `evaluations` of the loss."""

    def make_reweighting(log_parameters: np.ndarray) -> Reweighting:
        first_deg, last_deg, power = np.exp(log_parameters).round(3).tolist()
        return Reweighting(first_deg, last_deg, power, REWEIGHTING_ROUND_COUNT)

    def compute_loss(log_parameters: np.ndarray) -> float:
        weight_functions = make_reweighting(log_parameters).make_weight_functions()
        return float(np.mean([np.sqrt(graph.compute_error_deg(weight_functions)) for graph in graphs]))

    simplex = np.log([40.0, 3.0, 2.0]) + np.vstack([np.zeros(3), np.diag([0.7, -0.6, -0.3])])
    options = {"maxfev": evaluations, "initial_simplex": simplex}
    return make_reweighting(minimize(compute_loss, simplex[0], method="Nelder-Mead", options=options).x)
