"""Decision stumps: AdaBoost for all folds of a cross-validation at once, and information gain.

The exhaustive subset search needs 6,300 fits, which take 15 minutes with scikit-learn and seconds when batched.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np


def iterate_staged_predictions(
    feature_matrix: np.ndarray, labels: np.ndarray, training_masks: np.ndarray, round_count: int
) -> Iterator[np.ndarray]:
    """Yield the (folds, n) boolean predictions after each boosting round.

    Args:
        feature_matrix: (n, features).
        labels: (n,) bool.
        training_masks: (folds, n) bool, True for the samples that a fold trains on.
        round_count: The number of stumps per fold.
    """
    signed_labels = np.where(labels, 1, -1).astype(np.float32)
    fold_count, sample_count = training_masks.shape
    sort_indices = np.argsort(feature_matrix.T, axis=1, kind="stable")
    ranks = np.argsort(sort_indices, axis=1)
    is_valid_split = np.diff(np.take_along_axis(feature_matrix.T, sort_indices, 1), append=np.inf) > 0
    weights = training_masks.astype(np.float32)
    margins = np.zeros(training_masks.shape, np.float32)
    for _ in range(round_count):
        weights /= weights.sum(axis=1, keepdims=True)
        signed_weights = weights * signed_labels
        # A stump predicts True above a rank. Its edge is the correctly minus the incorrectly classified weight.
        cumulative_weights = signed_weights[:, sort_indices].cumsum(axis=2)
        edges = (signed_weights.sum(axis=1)[:, None, None] - 2 * cumulative_weights) * is_valid_split
        feature_indices, split_ranks = np.divmod(np.abs(edges).reshape(fold_count, -1).argmax(axis=1), sample_count)
        best_edges = edges[np.arange(fold_count), feature_indices, split_ranks].clip(-0.999999, 0.999999)
        stump_outputs = np.where(ranks[feature_indices] > split_ranks[:, None], np.float32(1), np.float32(-1))
        votes = stump_outputs * np.arctanh(best_edges)[:, None]
        margins += votes
        weights *= np.exp(-signed_labels * votes)
        yield margins > 0


def compute_information_gain(values: np.ndarray, labels: np.ndarray) -> float:
    """Return the information gain in bits of the best threshold on (n,) `values`, for (n,) boolean `labels`."""
    sort_indices = np.argsort(values)
    positive_counts = labels[sort_indices].cumsum()
    sample_counts = np.arange(1, len(labels) + 1)
    entropies_below = _compute_total_entropy(positive_counts, sample_counts)
    entropies_above = _compute_total_entropy(positive_counts[-1] - positive_counts, len(labels) - sample_counts)
    split_entropies = entropies_below + entropies_above  # the last entry is that of no split
    is_valid_split = np.diff(values[sort_indices], append=np.inf) > 0
    return float((split_entropies[-1] - split_entropies[is_valid_split].min()) / len(labels))


def _compute_total_entropy(positive_counts: np.ndarray, sample_counts: np.ndarray) -> np.ndarray:
    """Return the binary entropy in bits, multiplied by the sample count."""
    class_counts = np.array([positive_counts, sample_counts - positive_counts])
    return np.sum(-class_counts * np.log2(np.maximum(class_counts, 1) / np.maximum(sample_counts, 1)), axis=0)
