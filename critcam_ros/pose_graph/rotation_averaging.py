"""Rotation synchronization with soft reweighting (Huang et al., Learning Transformation Synchronization, 2019).

Absolute rotations map world to camera, so an edge measures R[second] @ R[first].T.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from critcam_ros.geometry.rotations import project_to_rotation
from critcam_ros.pose_graph.laplacian import factorize_matrix, integrate_differences, sum_by_group
from critcam_ros.pose_graph.min_cut import compute_cycle_errors, refine_by_min_cut
from critcam_ros.pose_graph.rotation_arrays import convert_to_matrices, convert_to_vectors

# Maps (m,) residuals in degrees to the (m,) factors of the edges' initial weights.
WeightFunction = Callable[[np.ndarray], np.ndarray]
MIN_WEIGHT_FACTOR = 1e-6  # keeps the graph connected under any weight function
EXTRA_BASIS_VECTOR_COUNT = 3  # inverse iteration converges by the gap to the first eigenvalue outside its block
MAX_INVERSE_ITERATIONS = 12


@dataclass(frozen=True)
class Reweighting:
    """w = w0 c^power / (c^power + residual^power). Over the rounds, c falls geometrically from first to last."""

    first_deg: float
    last_deg: float
    power: float
    rounds: int

    def make_weight_functions(self) -> list[WeightFunction]:
        """Return the weight function of each round."""

        def make_weight_function(scale_deg: float) -> WeightFunction:
            return lambda residuals_deg: 1 / (1 + (residuals_deg / scale_deg) ** self.power)

        return list(map(make_weight_function, np.geomspace(self.first_deg, self.last_deg, self.rounds)))


def synchronize_rotations(
    node_count: int,
    pairs: np.ndarray,
    relative_rotations: np.ndarray,
    weights: np.ndarray,
    weight_functions: Sequence[WeightFunction],
    use_min_cut: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, 3, 3) rotations, of which the first is the identity, and the (m,) edge residuals in degrees.

    Args:
        pairs: (m, 2) node indices of a connected graph.
        relative_rotations: (m, 3, 3) measurements.
        weights: (m,) initial weights.
        weight_functions: One for each round of reweighting.
        use_min_cut: After the last round, apply `refine_by_min_cut` and repeat that round.
    """
    basis = np.random.default_rng(0).normal(size=(3 * node_count, 3 + EXTRA_BASIS_VECTOR_COUNT))
    current_weights = weights
    schedule = (*weight_functions, *(weight_functions[-1:] if use_min_cut else ()), None)
    for round_index, weight_function in enumerate(schedule):
        basis = _compute_lowest_eigenvectors(node_count, pairs, relative_rotations, current_weights, basis)
        rotations = _project_to_rotations(basis[:, :3].reshape(node_count, 3, 3))
        rotations = _apply_gauss_newton_step(rotations, pairs, relative_rotations, current_weights)
        if weight_function is not None and round_index == len(weight_functions):
            rotations = refine_by_min_cut(rotations, pairs, relative_rotations, weights)
        residuals_deg = np.degrees(np.linalg.norm(_compute_residuals(rotations, pairs, relative_rotations), axis=1))
        if weight_function is not None:
            current_weights = weights * np.maximum(weight_function(residuals_deg), MIN_WEIGHT_FACTOR)
    return rotations @ rotations[0].T, residuals_deg


def compute_rotation_errors_deg(rotations: np.ndarray, true_rotations: np.ndarray) -> np.ndarray:
    """Return the (n,) errors of (n, 3, 3) world-to-camera rotations, after aligning the two world frames."""
    offsets = true_rotations.transpose(0, 2, 1) @ rotations
    mean_offset = project_to_rotation(offsets.sum(axis=0))
    return np.degrees(np.linalg.norm(convert_to_vectors(offsets @ mean_offset.T), axis=1))


def _compute_lowest_eigenvectors(
    node_count: int, pairs: np.ndarray, relative_rotations: np.ndarray, weights: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return the lowest eigenvectors of the connection Laplacian, by block inverse iteration from `basis`.

    Lanczos iteration is unsuitable: it misses copies of the threefold eigenvalue.
    """
    rows, columns = np.broadcast_arrays(
        3 * pairs[:, 1, None, None] + np.arange(3)[:, None], 3 * pairs[:, 0, None, None] + np.arange(3)
    )
    blocks = (weights[:, None, None] * relative_rotations).ravel()
    adjacency = sparse.csr_matrix((blocks, (rows.ravel(), columns.ravel())), (3 * node_count, 3 * node_count))
    # Without normalization by degree, the eigenvectors would localize on a node whose edges all have low weights.
    degrees = np.repeat(sum_by_group(pairs.ravel(), np.repeat(weights, 2), node_count), 3)
    sqrt_degrees = np.sqrt(degrees)[:, None]
    laplacian = sparse.diags(degrees * (1 + 1e-10)) - adjacency - adjacency.T
    factorization = factorize_matrix(laplacian)
    previous_eigenvalue = np.inf
    for _ in range(MAX_INVERSE_ITERATIONS):
        basis = np.linalg.qr(sqrt_degrees * factorization.solve(degrees[:, None] * basis))[0] / sqrt_degrees
        eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ (laplacian @ basis))
        basis = basis @ eigenvectors
        if previous_eigenvalue - eigenvalues[2] < 1e-3 * eigenvalues[2]:
            break
        previous_eigenvalue = eigenvalues[2]
    return basis


def _project_to_rotations(blocks: np.ndarray) -> np.ndarray:
    """Return the rotations nearest to the (n, 3, 3) eigenvector blocks."""
    u, _, vt = np.linalg.svd(blocks)
    signs = np.sign(np.linalg.det(u @ vt))
    handedness = 1.0 if signs.sum() >= 0 else -1.0  # the sign of an eigenvector is arbitrary
    u[:, :, 2] *= (signs * handedness)[:, None]
    return handedness * u @ vt


def _apply_gauss_newton_step(
    rotations: np.ndarray, pairs: np.ndarray, relative_rotations: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return refined rotations. Over thousands of keyframes the eigenvectors decay, and their blocks lose accuracy."""
    residuals = _compute_residuals(rotations, pairs, relative_rotations)
    angles_rad = np.linalg.norm(residuals, axis=1)
    # With these weights, the angular cost has the gradient of the spectral step's chordal cost.
    chordal_weights = weights * np.maximum(np.sinc(angles_rad / np.pi), MIN_WEIGHT_FACTOR)
    steps = integrate_differences(len(rotations), pairs, residuals, chordal_weights)
    return rotations @ convert_to_matrices(steps)


def _compute_residuals(rotations: np.ndarray, pairs: np.ndarray, relative_rotations: np.ndarray) -> np.ndarray:
    """Return the edges' (m, 3) residuals as rotation vectors in the world frame, in radians."""
    return convert_to_vectors(compute_cycle_errors(rotations, pairs, relative_rotations))
