"""Conversions of arrays of rotations. Importing scipy.spatial for them would take longer than solving a short video."""

from __future__ import annotations

import numpy as np


def convert_to_matrices(vectors: np.ndarray) -> np.ndarray:
    """Return the (n, 3, 3) rotation matrices of (n, 3) axis-angle vectors in radians."""
    angles_rad = np.linalg.norm(vectors, axis=1)[:, None, None]
    generators = np.cross(np.eye(3), vectors[:, None])
    quadratic_factors = np.sinc(angles_rad / (2 * np.pi)) ** 2 / 2
    return np.eye(3) + np.sinc(angles_rad / np.pi) * generators + quadratic_factors * generators @ generators


def convert_to_quaternions(rotations: np.ndarray) -> np.ndarray:
    """Return the (n, 4) unit quaternions x, y, z, w of (n, 3, 3) rotation matrices, with w >= 0."""
    # This is 4 q q^T. Its row with the largest diagonal element is the best-conditioned multiple of q.
    products = np.empty((len(rotations), 4, 4))
    traces = np.einsum("nii->n", rotations)
    products[:, :3, :3] = rotations + rotations.transpose(0, 2, 1) + (1 - traces)[:, None, None] * np.eye(3)
    products[:, 3, :3] = products[:, :3, 3] = rotations[:, (2, 0, 1), (1, 2, 0)] - rotations[:, (1, 2, 0), (2, 0, 1)]
    products[:, 3, 3] = 1 + traces
    quaternions = products[np.arange(len(rotations)), np.einsum("nii->ni", products).argmax(axis=1)]
    return quaternions / np.copysign(np.linalg.norm(quaternions, axis=1), quaternions[:, 3])[:, None]


def convert_to_vectors(rotations: np.ndarray) -> np.ndarray:
    """Return the (n, 3) axis-angle vectors, in radians, of (n, 3, 3) rotation matrices."""
    quaternions = convert_to_quaternions(rotations)
    half_angles_rad = np.arctan2(np.linalg.norm(quaternions[:, :3], axis=1), quaternions[:, 3])
    return quaternions[:, :3] * (2 / np.sinc(half_angles_rad / np.pi))[:, None]
