"""Sparse least squares on a graph of n nodes. `pairs` is the (m, 2) array of the edges' node indices."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import SuperLU, splu


def label_components(node_count: int, pairs: np.ndarray) -> np.ndarray:
    """Return the (n,) connected component labels of the nodes. Component 0 is the largest."""
    adjacency = sparse.coo_matrix((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), (node_count, node_count))
    labels = connected_components(adjacency, directed=False)[1]
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def factorize_matrix(matrix: sparse.spmatrix) -> SuperLU:
    """Return the LU factorization of a symmetric positive definite matrix, without pivoting."""
    return splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def integrate_differences(
    node_count: int, pairs: np.ndarray, differences: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the (n,) or (n, k) least-squares solution of x[second] - x[first] = differences, with x[0] = 0.

    Args:
        pairs: (m, 2) edges of a connected graph.
        differences: (m,) or (m, k).
        weights: (m,) positive weights.
    """
    row_starts = np.arange(0, pairs.size + 1, 2)
    signs = np.tile([-1.0, 1.0], len(pairs))
    incidence = sparse.csr_matrix((signs, pairs.ravel(), row_starts), (len(pairs), node_count))
    weighted_transpose = incidence.T @ sparse.diags(weights)
    gauge_constraint = sparse.coo_matrix(([weights.max()], ([0], [0])), (node_count, node_count))
    return factorize_matrix(weighted_transpose @ incidence + gauge_constraint).solve(weighted_transpose @ differences)


def sum_by_group(group_indices: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Return the (group_count, ...) sums of (m, ...) values, grouped by (m,) `group_indices`."""
    columns = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
    sums = np.stack([np.bincount(group_indices, column, group_count) for column in columns], 1)
    return sums.reshape(group_count, *values.shape[1:])
