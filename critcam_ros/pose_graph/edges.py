"""A measured relative pose between two nodes of a graph, with its correspondences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class RelativePose:
    """x_second = rotation @ x_first + translation."""

    first: int
    second: int
    rotation: np.ndarray  # (3, 3)
    translation: np.ndarray | None  # (3,) unit vector; None for a critical edge
    weight: float
    first_bearings: np.ndarray  # (n, 3)
    second_bearings: np.ndarray  # (n, 3)


def get_node_pairs(edges: Sequence[RelativePose]) -> np.ndarray:
    """Return the (m, 2) first and second nodes of m edges."""
    return np.array([(edge.first, edge.second) for edge in edges], int).reshape(-1, 2)


def dot_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n,) dot products of the corresponding rows of two (n, k) arrays."""
    return np.einsum("ij,ij->i", first, second)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return (n, k) vectors scaled to unit length. A zero vector stays zero."""
    return vectors / np.maximum(np.sqrt(dot_rows(vectors, vectors)), 1e-12)[:, None]


def estimate_inverse_ranges(rotated: np.ndarray, observed: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Return the (n,) inverse ranges q for which `rotated + q * translation` is nearest to the ray `observed`.

    Args:
        rotated: (n, 3) bearings of the first camera, rotated into the second camera's frame.
        observed: (n, 3) bearings of the second camera.
        translation: (3,) in the second camera's frame.
    """
    parallel_components = observed @ translation
    squared_normal_components = np.maximum(translation @ translation - parallel_components**2, 1e-9)
    return (dot_rows(rotated, observed) * parallel_components - rotated @ translation) / squared_normal_components
