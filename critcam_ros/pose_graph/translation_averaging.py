"""Camera centres from edge directions. Each edge is scaled by the scene structure that it shares with other edges."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from critcam_ros.geometry.robust import compute_median
from critcam_ros.pose_graph.edges import RelativePose, estimate_inverse_ranges, get_node_pairs, normalize_rows
from critcam_ros.pose_graph.laplacian import integrate_differences, sum_by_group

CELLS_PER_UNIT = 12  # of a bearing's x and y; the points in one cell are treated as one surface
LOG_DEPTH_SIGMA = 0.15
CRITICAL_EDGE_SIGMA_DEPTHS = 0.02  # of the distance between the two centres of a critical edge
DIRECTION_SIGMA_RAD = 0.1
MIN_POINT_COUNT = 5
IRLS_ITERATIONS = 4
SCALE_ITERATIONS = 16


def average_translations(
    edges: Sequence[RelativePose], rotations: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Solve a connected graph for its positions, by iteratively reweighted least squares.

    Args:
        edges: m edges between node indices.
        rotations: (n, 3, 3) world-to-camera rotations.

    Returns:
        The (n, 3) centres, of which the first is the origin; the (n,) median scene depths, whose median is 1; and
        (m,) each edge's residual minus half its length, in scene depths.
    """
    node_count = len(rotations)
    pairs = get_node_pairs(edges)
    weights = np.array([edge.weight for edge in edges])
    log_ratios, has_baseline = _estimate_log_baseline_ratios(edges)
    # A critical edge implies only that its two views have about the same centre and scene depth.
    log_depth_changes = np.where(has_baseline, log_ratios[:, 0] - log_ratios[:, 1], 0)
    log_depth_sigmas = np.where(has_baseline, 1, 4) * LOG_DEPTH_SIGMA
    log_depths = _integrate_by_irls(node_count, pairs, log_depth_changes[:, None], weights, log_depth_sigmas)[:, 0]
    log_depths -= np.median(log_depths)
    lengths = np.exp((log_depths[pairs] + log_ratios).mean(axis=1)) * has_baseline
    directions = np.array([np.zeros(3) if edge.translation is None else -edge.translation for edge in edges])
    baselines = np.einsum("mji,mj->mi", rotations[pairs[:, 1]], directions) * lengths[:, None]
    edge_depths = np.exp(log_depths[pairs].mean(axis=1))
    sigmas = edge_depths * CRITICAL_EDGE_SIGMA_DEPTHS * np.where(has_baseline, 0.2, 1) + DIRECTION_SIGMA_RAD * lengths
    centres = _integrate_by_irls(node_count, pairs, baselines, weights, sigmas)
    residuals = _compute_residual_norms(centres, pairs, baselines)
    return centres, np.exp(log_depths), (residuals - lengths / 2) / edge_depths


def _integrate_by_irls(
    node_count: int, pairs: np.ndarray, differences: np.ndarray, weights: np.ndarray, sigmas: np.ndarray
) -> np.ndarray:
    """Return the (n, k) node values that fit the (m, k) `differences` under a Cauchy loss with (m,) scales `sigmas`."""
    residuals = np.zeros(len(pairs))
    for _ in range(IRLS_ITERATIONS):
        values = integrate_differences(node_count, pairs, differences, weights / (sigmas**2 + residuals**2))
        residuals = _compute_residual_norms(values, pairs, differences)
    return values


def _compute_residual_norms(values: np.ndarray, pairs: np.ndarray, differences: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values[pairs[:, 1]] - values[pairs[:, 0]] - differences, axis=1)


def _estimate_log_baseline_ratios(edges: Sequence[RelativePose]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (m, 2) log(baseline / scene depth) at both endpoints, and the (m,) mask of edges with a baseline.

    An edge measures the ranges of some cells of a node's view, in units of its own baseline. Where two edges cover
    the same cells, the ratio of the ranges gives the ratio of the baselines.
    """
    samples = []
    has_baseline = np.zeros(len(edges), bool)
    for edge_index, edge in enumerate(edges):
        if edge.translation is None:
            continue
        rotated = edge.first_bearings @ edge.rotation.T
        inverse_ranges = estimate_inverse_ranges(rotated, edge.second_bearings, edge.translation)
        near_mask = inverse_ranges > max(0.2 * compute_median(inverse_ranges), 1e-4)
        if near_mask.sum() < MIN_POINT_COUNT:
            continue
        has_baseline[edge_index] = True
        points = rotated[near_mask] / inverse_ranges[near_mask, None] + edge.translation
        first_log_ranges = -np.log(inverse_ranges[near_mask])
        second_log_ranges = np.log(np.linalg.norm(points, axis=1))
        samples.append(_average_by_cell(2 * edge_index, edge.first, edge.first_bearings[near_mask], first_log_ranges))
        samples.append(_average_by_cell(2 * edge_index + 1, edge.second, normalize_rows(points), second_log_ranges))
    if not samples:
        return np.zeros((len(edges), 2)), has_baseline
    endpoint_indices, cell_ids, log_ranges = np.concatenate(samples, axis=1)
    endpoint_indices = endpoint_indices.astype(int)
    unique_cell_ids, cell_indices = np.unique(cell_ids, return_inverse=True)

    # Alternate between the cells' ranges, in scene depths, and the edges' scales.
    weights = np.ones(len(endpoint_indices))
    log_ratios = -_average_by_group(endpoint_indices, log_ranges, weights, 2 * len(edges))
    for _ in range(SCALE_ITERATIONS):
        scaled_log_ranges = log_ranges + log_ratios[endpoint_indices]
        cell_log_ranges = _average_by_group(cell_indices, scaled_log_ranges, weights, len(unique_cell_ids))
        expected_log_ranges = cell_log_ranges[cell_indices]
        log_ratios = _average_by_group(endpoint_indices, expected_log_ranges - log_ranges, weights, 2 * len(edges))
        residuals = log_ranges + log_ratios[endpoint_indices] - expected_log_ranges
        weights = 1 / (1 + (residuals / LOG_DEPTH_SIGMA) ** 2)
    return log_ratios.reshape(-1, 2), has_baseline


def _average_by_group(indices: np.ndarray, values: np.ndarray, weights: np.ndarray, group_count: int) -> np.ndarray:
    total_weights = np.maximum(sum_by_group(indices, weights, group_count), 1e-12)
    return sum_by_group(indices, values * weights, group_count) / total_weights


def _average_by_cell(endpoint_index: int, node: int, bearings: np.ndarray, log_ranges: np.ndarray) -> np.ndarray:
    """Return a (3, c) array with a column per occupied cell: `endpoint_index`, a unique cell id, the mean log range."""
    grid_side = 2 * CELLS_PER_UNIT + 1
    columns, rows = ((bearings[:, :2] + 1) * CELLS_PER_UNIT).astype(int).T
    cell_indices = rows * grid_side + columns
    counts = np.bincount(cell_indices)
    occupied_cells = np.flatnonzero(counts)
    means = np.bincount(cell_indices, log_ranges)[occupied_cells] / counts[occupied_cells]
    return np.array([np.full(len(occupied_cells), endpoint_index), node * grid_side**2 + occupied_cells, means])
