"""Axis-aligned boxes in parameter space: sampling one, and fitting one to acceptable samples (Haralick).

A box is a (2, d) array of the lower and the upper bounds.
"""

from __future__ import annotations

import numpy as np


def sample_latin_hypercube(box: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, d) random samples in `box`, stratified along each axis."""
    strata = rng.permuted(np.tile(np.arange(count), (box.shape[1], 1)), axis=1).T
    return box[0] + (strata + rng.random(strata.shape)) / count * (box[1] - box[0])


def contains_samples(box: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return the (n,) mask of the (n, d) samples that lie in `box` or on its boundary."""
    return ((box[0] <= samples) & (samples <= box[1])).all(axis=1)


def find_acceptable_box(box: np.ndarray, samples: np.ndarray, is_acceptable: np.ndarray) -> np.ndarray:
    """Return `box`, shrunk until it holds no unacceptable sample.

    The bounding box of the acceptable samples would include unacceptable corners. So one bound at a time moves to an
    acceptable sample, by the cut that removes the most unacceptable samples per acceptable one. The bounds of a
    parameter that has no effect stay.

    Args:
        samples: (n, d) parameter values.
        is_acceptable: (n,) mask, true for at least one sample in `box`.
    """
    box = box.astype(float)
    while True:
        is_inside = contains_samples(box, samples)
        acceptable_mask = is_inside & is_acceptable
        unacceptable_mask = is_inside & ~is_acceptable
        cuts = []
        for axis, values in enumerate(samples.T):
            for side, sign in enumerate((1, -1)):
                for bound in values[acceptable_mask]:
                    is_removed = sign * values < sign * bound
                    if removed_count := np.count_nonzero(is_removed & unacceptable_mask):
                        gain = removed_count / (np.count_nonzero(is_removed & acceptable_mask) + 1)
                        cuts.append((gain, removed_count, axis, side, bound))
        if not cuts:  # no unacceptable sample is left, or only some that coincide with acceptable ones
            return box
        *_, axis, side, bound = max(cuts)
        box[side, axis] = bound
