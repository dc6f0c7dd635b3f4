"""Sparse bundle adjustment of averaged poses. Points are parameterized by inverse range from their host node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from critcam_ros.pose_graph.bundle_kernels import eliminate_points
from critcam_ros.pose_graph.edges import RelativePose, get_node_pairs
from critcam_ros.pose_graph.laplacian import factorize_matrix
from critcam_ros.pose_graph.rotation_arrays import convert_to_matrices
from critcam_ros.pose_graph.tracks import Tracks

# Weak priors, for what the images leave unobservable: depth under pure rotation, and relative scale along a chain.
EDGE_SIGMA_RAD = 0.1  # of an edge's deviation from its initial value
EDGE_SIGMA_DEPTHS = 0.1
CRITICAL_EDGE_SIGMA_DEPTHS = 0.02
# Of the radial distortion that the intrinsics lack, and of the readout time per radian of view in frame intervals.
LENS_SIGMAS = (0.03, 1.0, 1.0)
# The scales of the Cauchy loss: for the first fit of the points, and in each iteration.
POINT_ONLY_LOSS_SCALES_PX = (np.inf, 8.0)
JOINT_LOSS_SCALES_PX = (8.0, 3.0, 1.5, 0.8, 0.5, 0.3, 0.3, 0.3)


class BundleState(NamedTuple):
    rotations: np.ndarray  # (n, 3, 3), world to camera
    centres: np.ndarray  # (n, 3)
    depths: np.ndarray  # (n,), constant
    angular_steps: np.ndarray  # (n, 3), constant
    lens: np.ndarray  # (3,), in the order of LENS_SIGMAS
    inverse_ranges: np.ndarray  # (p,)


def adjust_bundle(
    tracks: Tracks,
    rotations: np.ndarray,
    centres: np.ndarray,
    depths: np.ndarray,
    edges: Sequence[RelativePose],
    pixel_angle_rad: float,
    angular_steps: np.ndarray | None = None,
) -> BundleState:
    """Return the state after reweighted Gauss-Newton, with the points eliminated by the Schur complement.

    Args:
        tracks: The observations.
        rotations: (n, 3, 3) initial world-to-camera rotations.
        centres: (n, 3) initial camera centres.
        depths: (n,) approximate scene depths, in the unit of `centres`.
        edges: The node pairs whose relative pose has a prior.
        pixel_angle_rad: The angle that one pixel subtends.
        angular_steps: (n, 3) rotation vectors over one frame interval, which a rolling shutter distorts each view by.
    """
    node_count = len(centres)
    point_starts = np.searchsorted(tracks.point_indices, np.arange(len(tracks.host_indices) + 1))
    pattern = _find_block_pattern(tracks, node_count)
    diagonal_blocks = pattern[0][1:] - 1
    prior_information = _make_prior_information(node_count, edges, depths)
    state = BundleState(
        np.ascontiguousarray(rotations),
        np.array(centres, order="C"),
        np.ascontiguousarray(depths),
        np.zeros((node_count, 3)) if angular_steps is None else angular_steps,
        lens=np.zeros(3),
        inverse_ranges=1 / depths[tracks.host_indices],
    )
    total_step = np.zeros((node_count + 1, 6))
    for iteration, loss_scale_px in enumerate(JOINT_LOSS_SCALES_PX):
        loss_scales_px = np.r_[(loss_scale_px,) if iteration else POINT_ONLY_LOSS_SCALES_PX, float(loss_scale_px)]
        blocks, gradient = eliminate_points(tracks, point_starts, state, pattern, loss_scales_px, pixel_angle_rad)
        blocks[diagonal_blocks] /= 2  # they are in both triangles
        information = sparse.bsr_matrix((blocks, pattern[1], pattern[0]), prior_information.shape).tocsc()
        del blocks
        information = (information + prior_information).T + information
        step = factorize_matrix(information.T).solve(-gradient.ravel() - prior_information @ total_step.ravel())
        step = step.reshape(-1, 6)
        total_step += step
        state = state._replace(
            rotations=state.rotations @ convert_to_matrices(-step[:-1, :3]),
            centres=state.centres + step[:-1, 3:],
            lens=total_step[-1, :3],
        )
    return state


def _find_block_pattern(tracks: Tracks, node_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row starts and sorted columns of the lower triangle: the nodes that share a point, and the lens."""
    points = np.arange(len(tracks.host_indices))
    rows = np.r_[tracks.node_indices, tracks.host_indices, np.full(len(points), node_count)]
    shape = node_count + 1, len(points)
    incidence = sparse.csr_matrix(
        (np.ones(len(rows), bool), (rows, np.r_[tracks.point_indices, points, points])), shape
    )
    pattern = sparse.tril(incidence @ incidence.T + sparse.identity(node_count + 1, bool), format="csr")
    pattern.sort_indices()
    return pattern.indptr.astype(np.intp), pattern.indices.astype(np.intp)


def _make_prior_information(node_count: int, edges: Sequence[RelativePose], depths: np.ndarray) -> sparse.spmatrix:
    """Return the (6n + 6, 6n + 6) information that keeps each edge near its initial value, and fixes node 0."""
    pairs = get_node_pairs(edges)
    has_baseline = np.array([edge.translation is not None for edge in edges])
    sigmas = np.full((len(edges), 6), EDGE_SIGMA_RAD)
    relative_sigmas = np.where(has_baseline, EDGE_SIGMA_DEPTHS, CRITICAL_EDGE_SIGMA_DEPTHS)
    sigmas[:, 3:] = (relative_sigmas * depths[pairs].mean(axis=1))[:, None]
    columns = (6 * pairs[:, None, :] + np.arange(6)[:, None]).ravel()
    values = (np.array([-1, 1]) / sigmas[:, :, None]).ravel()
    size = 6 * node_count + 6
    jacobian = sparse.csr_matrix((values, columns, np.arange(0, len(values) + 1, 2)), (sigmas.size, size))
    diagonal = np.zeros(size)
    diagonal[:6] = 1e6 / sigmas.min() ** 2
    diagonal[-6:] = np.r_[LENS_SIGMAS, 1, 1, 1] ** -2.0
    return (jacobian.T @ jacobian + sparse.diags(diagonal)).tocsc()
