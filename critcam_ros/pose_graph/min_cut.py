"""Escape the local minima of rotation averaging by graph cuts.

A set of nodes can be attached to the rest by outlier edges while more edges across the cut agree on another rotation.
Reweighting cannot correct that, because those edges have already lost their weight.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

MAX_AGREEMENT_ANGLE_DEG = 5.0
MAX_CAPACITY = 100  # of the edge with the largest weight; maximum_flow requires integers
MAX_ITERATIONS = 6
_MIN_AGREEMENT_TRACE = 1 + 2 * np.cos(np.radians(MAX_AGREEMENT_ANGLE_DEG))


def compute_cycle_errors(rotations: np.ndarray, pairs: np.ndarray, relative_rotations: np.ndarray) -> np.ndarray:
    """Return, for each edge, the (m, 3, 3) world-frame correction of its second node that would satisfy it.

    Args:
        rotations: (n, 3, 3) world-to-camera rotations.
        pairs: (m, 2) node indices.
        relative_rotations: (m, 3, 3) measurements of R[second] @ R[first].T.
    """
    return rotations[pairs[:, 1]].transpose(0, 2, 1) @ relative_rotations @ rotations[pairs[:, 0]]


def refine_by_min_cut(
    rotations: np.ndarray, pairs: np.ndarray, relative_rotations: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return (n, 3, 3) rotations that satisfy at least as much edge weight as `rotations` do.

    Each unsatisfied edge proposes its correction, and a minimum cut selects the nodes that receive it. `weights` is
    (m,); the other arguments are those of `compute_cycle_errors`.
    """
    rotations = rotations.copy()
    capacities = np.ceil(MAX_CAPACITY * weights / weights.max()).astype(np.int32)
    corrections = compute_cycle_errors(rotations, pairs, relative_rotations)
    for _ in range(MAX_ITERATIONS):
        has_changed = False
        is_proposed = np.zeros(len(pairs), bool)
        is_satisfied = _find_agreeing(corrections, np.eye(3))
        for edge_index in np.flatnonzero(~is_satisfied):
            if is_proposed[edge_index] or is_satisfied[edge_index]:
                continue
            correction = corrections[edge_index]
            forward_mask = _find_agreeing(corrections, correction) & ~is_satisfied
            backward_mask = _find_agreeing(corrections, correction.T) & ~is_satisfied & ~forward_mask
            is_proposed |= forward_mask | backward_mask
            node_indices = _select_nodes_to_rotate(
                len(rotations),
                satisfied_pairs=pairs[is_satisfied],
                satisfied_capacities=capacities[is_satisfied],
                proposing_pairs=np.r_[pairs[forward_mask], pairs[backward_mask, ::-1]],
                proposing_capacities=np.r_[capacities[forward_mask], capacities[backward_mask]],
            )
            if len(node_indices):
                rotations[node_indices] = rotations[node_indices] @ correction
                corrections = compute_cycle_errors(rotations, pairs, relative_rotations)
                is_satisfied = _find_agreeing(corrections, np.eye(3))
                has_changed = True
        if not has_changed:
            break
    return rotations


def _find_agreeing(rotations: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the (m,) mask of the (m, 3, 3) rotations within MAX_AGREEMENT_ANGLE_DEG of `reference`."""
    return rotations.reshape(-1, 9) @ reference.ravel() > _MIN_AGREEMENT_TRACE


def _select_nodes_to_rotate(
    node_count: int,
    satisfied_pairs: np.ndarray,
    satisfied_capacities: np.ndarray,
    proposing_pairs: np.ndarray,
    proposing_capacities: np.ndarray,
) -> np.ndarray:
    """Return the nodes whose correction gains more capacity of proposing edges than it loses of satisfied ones."""
    # The cut overcharges for a proposing edge that leaves the set, so single nodes are evaluated exactly first.
    gains = np.bincount(proposing_pairs[:, 1], proposing_capacities, node_count)
    losses = np.bincount(satisfied_pairs.ravel(), np.repeat(satisfied_capacities, 2), node_count)
    net_gains = gains - losses
    if net_gains.max() > 0:
        return np.array([net_gains.argmax()])
    source = node_count
    sink = node_count + 1
    proposal_count = len(proposing_pairs)
    tails = np.r_[satisfied_pairs[:, 0], satisfied_pairs[:, 1], np.full(proposal_count, source), proposing_pairs[:, 0]]
    heads = np.r_[satisfied_pairs[:, 1], satisfied_pairs[:, 0], proposing_pairs[:, 1], np.full(proposal_count, sink)]
    capacities = np.r_[satisfied_capacities, satisfied_capacities, proposing_capacities, proposing_capacities]
    network = sparse.csr_matrix((capacities, (tails, heads)), (node_count + 2, node_count + 2))
    result = maximum_flow(network, source, sink)
    flow = result.flow if hasattr(result, "flow") else result.residual  # its name in SciPy 1.8
    return breadth_first_order(network - flow > 0, source, return_predecessors=False)[1:]
