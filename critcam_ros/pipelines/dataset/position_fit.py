"""The robust similarity from camera centres to the positions that a sensor has measured."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

MAX_INDEPENDENT_POSITION_COUNT = 20  # the errors of consecutive positions are correlated
ROLL_SIGMA_RAD = 0.1  # of a camera's x axis against the horizontal
TILT_SIGMA_RAD = 1.0  # of the up direction that the model suggests; it matters only where the positions leave it open
_UP = np.array([0.0, 0.0, 1.0])


class Similarity(NamedTuple):
    """target = scale * rotation @ source + translation."""

    scale: float
    rotation: np.ndarray  # (3, 3)
    translation: np.ndarray  # (3,)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Return the target coordinates of (n, 3) or (3,) points."""
        return self.scale * points @ self.rotation.T + self.translation

    def compose(self, first: Similarity) -> Similarity:
        """Return the similarity that applies `first` and then this one."""
        return Similarity(self.scale * first.scale, self.rotation @ first.rotation, self.apply(first.translation))


def measure_extent(positions: np.ndarray) -> float:
    """Return a robust extent: the length of a straight path with the same median distance from its centre."""
    return 4 * float(np.median(np.linalg.norm(positions - np.median(positions, axis=0), axis=1)))


def fit_positions(
    centres: np.ndarray,
    x_axes: np.ndarray,
    positions: np.ndarray,
    sigmas_m: np.ndarray,
    datum_ids: np.ndarray | None = None,
    known_scale: float | None = None,
) -> tuple[Similarity, np.ndarray]:
    """Return the similarity from `centres` to `positions`, and the (n, 3) fitted centres minus the positions.

    Args:
        centres: (n, 3) camera centres, in a frame that is about upright.
        x_axes: (m, 3) camera x axes in that frame. Their being level fixes the roll about a straight path.
        positions: (n, 3) metres, with z up.
        sigmas_m: (3,) errors of a position.
        datum_ids: (n,) integers from 0. The z of a position has an unknown offset for each id but the most common.
        known_scale: Metres per unit of `centres`, if it is not to be fitted.
    """
    from scipy.optimize import least_squares  # deferred: its import takes a quarter of a second

    groups = np.zeros(len(positions), int) if datum_ids is None else datum_ids
    group_sizes = np.bincount(groups)
    centre_mean = centres.mean(axis=0)
    offsets = centres - centre_mean
    position_median = np.median(positions, axis=0)
    scale = known_scale or measure_extent(positions) / max(measure_extent(offsets), 1e-9)
    weight = min(MAX_INDEPENDENT_POSITION_COUNT / len(positions), 1) ** 0.5
    targets, sources = (
        np.vstack([weight * vectors / sigmas_m[0], _UP / TILT_SIGMA_RAD])
        for vectors in (positions - position_median, scale * offsets)
    )
    initial_rotation = Rotation.align_vectors(targets, sources)[0]

    def make_similarity(parameters: np.ndarray) -> Similarity:
        rotation = (Rotation.from_rotvec(parameters[:3]) * initial_rotation).as_matrix()
        fitted_scale = known_scale or scale * np.exp(parameters[3])
        translation = position_median + parameters[4:] * sigmas_m - fitted_scale * rotation @ centre_mean
        return Similarity(fitted_scale, rotation, translation)

    def compute_errors_m(similarity: Similarity) -> np.ndarray:
        errors_m = similarity.apply(centres) - positions
        datum_offsets_m = np.bincount(groups, errors_m[:, 2]) / np.maximum(group_sizes, 1)
        datum_offsets_m[group_sizes.argmax()] = 0
        errors_m[:, 2] -= datum_offsets_m[groups]
        return errors_m

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        similarity = make_similarity(parameters)
        errors = compute_errors_m(similarity) / sigmas_m
        robust_errors = errors / (1 + (errors**2).sum(axis=1, keepdims=True) / 9) ** 0.25
        rolls = x_axes @ similarity.rotation[2] / (ROLL_SIGMA_RAD * len(x_axes) ** 0.5)
        return np.concatenate([weight * robust_errors.ravel(), rolls, (similarity.rotation[2] - _UP) / TILT_SIGMA_RAD])

    similarity = make_similarity(least_squares(compute_residuals, np.zeros(7)).x)
    return similarity, compute_errors_m(similarity)
