"""Select the images to export from the solved views, so that every view has a sharp image close to it."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist

UNIT_BASELINE_RATIO = 0.15  # the baseline / scene depth of a distance of 1
UNIT_VIEW_ANGLE = 0.35  # the change of direction of a distance of 1, as a fraction of the narrower field of view
MAX_DISTANCE = 5.0  # keeps a gap in the input from taking images from the rest
FAR_COST_WEIGHT = 0.1  # of the squared distance; the other term saturates, as a view beyond 1 is not covered at all
MIN_VIEW_WEIGHT = 0.3  # of a view at which the camera does not translate; the mean translation adds 1
SHARP_RATIO = 0.9  # a relative sharpness from which an image has no cost
SOFT_RATIO = 0.65
SOFT_COST = 5.0  # of an image below SOFT_RATIO, in the mean cost that an image covers
BLOCK_SIZE = 400  # views that are optimized together, which keeps the time linear
MAX_SWEEP_COUNT = 6


def select_covering_views(
    centres: np.ndarray, directions: np.ndarray, depths: np.ndarray, sharpness: np.ndarray, count: int
) -> list[int]:
    """Return the increasing indices of `count` views, or all if they are fewer: the k-medoids of their poses.

    Args:
        centres: (n, 3) camera centres, in the order of the sequence.
        directions: (n, 3) unit optical axes, divided by the narrower field of view in radians.
        depths: (n,) median scene depths, in the unit of `centres`.
        sharpness: (n,) relative to the neighbouring frames, up to 1.
        count: At least 1.
    """
    view_count = len(centres)
    if count >= view_count:
        return list(range(view_count))

    def measure_distances(block: slice) -> np.ndarray:
        ratios = cdist(centres[block], centres[block]) * 2 / (depths[block, None] + depths[block])
        return np.hypot(ratios / UNIT_BASELINE_RATIO, cdist(directions[block], directions[block]) / UNIT_VIEW_ANGLE)

    steps = [min(measure_distances(slice(index, index + 2))[0, 1], MAX_DISTANCE) for index in range(view_count - 1)]
    positions = np.cumsum([0, *steps])
    ranks = np.arange(count)
    even_indices = np.searchsorted(positions, (ranks + 0.5) / count * positions[-1])
    indices = np.maximum.accumulate(np.clip(even_indices - ranks, 0, view_count - count)) + ranks  # distinct
    speeds = np.linalg.norm(np.gradient(centres, axis=0), axis=1) / depths
    weights = MIN_VIEW_WEIGHT + speeds / (speeds.mean() + 1e-12)
    selected = []
    for start, stop in pairwise(np.linspace(0, view_count, -(-view_count // BLOCK_SIZE) + 1).astype(int)):
        block = slice(start, stop)
        medoids = indices[(indices >= start) & (indices < stop)] - start
        if len(medoids):
            distances = measure_distances(block)
            costs = (1 - 1 / (1 + distances**8) + FAR_COST_WEIGHT * distances**2) * weights[block]
            medoids = _optimize_medoids(costs, sharpness[block], medoids)
            selected += (start + medoids).tolist()
    return sorted(selected)


def _optimize_medoids(costs: np.ndarray, sharpness: np.ndarray, medoids: np.ndarray) -> np.ndarray:
    """Return the medoids after replacing each in turn by the best view. `costs[i, j]` is that of covering j by i."""
    for _ in range(MAX_SWEEP_COUNT):
        previous = medoids.copy()
        mean_cost = costs[medoids].min(axis=0).sum() / len(medoids)
        blur_costs = mean_cost * (np.maximum(SHARP_RATIO - sharpness, 0) + SOFT_COST * (sharpness < SOFT_RATIO))
        for rank in range(len(medoids)):
            others = np.delete(medoids, rank)
            totals = np.minimum(costs, costs[others].min(axis=0, initial=np.inf)).sum(axis=1) + blur_costs
            totals[others] = np.inf
            medoids[rank] = totals.argmin()
        if np.array_equal(previous, medoids):
            break
    return medoids
