"""Robust multi-view triangulation, with the covariance of each point (Haralick, 1996)."""

from __future__ import annotations

import numpy as np

from critcam_ros.pose_graph.edges import dot_rows, normalize_rows
from critcam_ros.pose_graph.laplacian import sum_by_group

CHI_SQUARE_99 = 9.21  # two degrees of freedom
IRLS_ITERATIONS = 8


def triangulate_tracks(
    point_indices: np.ndarray, centres: np.ndarray, rays: np.ndarray, angle_sigma_rad: float, centre_sigmas: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (p, 3) points, (p, 3, 3) covariances and the (p,) counts of rays that pass the self-consistency test.

    Args:
        point_indices: (s,) the point that each ray observes.
        centres: (s, 3) origins of the rays.
        rays: (s, 3) unit directions in the world frame.
        angle_sigma_rad: The combined error of the image measurement and the camera's rotation.
        centre_sigmas: (s,) errors of the origins, in the unit of `centres`.
    """
    point_count = int(point_indices.max()) + 1
    projectors = np.eye(3) - rays[:, :, None] * rays[:, None, :]  # onto the plane normal to each ray
    projected_centres = np.einsum("sij,sj->si", projectors, centres)
    weights = np.ones(len(rays))
    for remaining_iterations in reversed(range(IRLS_ITERATIONS)):
        information = sum_by_group(point_indices, projectors * weights[:, None, None], point_count)
        information += np.eye(3) * (1e-12 * np.einsum("pii->p", information) + 1e-30)[:, None, None]
        covariances = np.linalg.inv(information)
        information_vectors = sum_by_group(point_indices, projected_centres * weights[:, None], point_count)
        points = np.einsum("pij,pj->pi", covariances, information_vectors)
        offsets = points[point_indices] - centres
        squared_ranges = np.maximum(dot_rows(offsets, offsets), 1e-12)
        variances = angle_sigma_rad**2 * squared_ranges + centre_sigmas**2
        residuals = normalize_rows(offsets) - rays
        chi_squares = dot_rows(residuals, residuals) * squared_ranges / variances
        is_inlier = chi_squares < CHI_SQUARE_99
        # Cauchy weights find the inliers. The last fit is least squares on those, so that its covariance is valid.
        weights = (is_inlier + 1e-9 if remaining_iterations <= 1 else 1 / (1 + chi_squares / CHI_SQUARE_99)) / variances
    return points, covariances, np.bincount(point_indices, is_inlier, point_count).astype(int)
