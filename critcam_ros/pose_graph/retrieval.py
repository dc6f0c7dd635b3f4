"""Image retrieval with an inverted index of locality-sensitive hashes of descriptors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from critcam_ros.frontend.matching import extract_features
from critcam_ros.frontend.view import View

Verified = TypeVar("Verified")
MAX_VERIFICATION_FAILURES = 2
HASH_TABLE_COUNT = 16
HASH_BIT_COUNT = 27
# A word with more postings in one run is skipped: it is uninformative, and its cost would grow with the index.
MAX_POSTING_COUNT = 40
_RNG = np.random.RandomState(0)  # unlike default_rng, it has the same stream in every NumPy version
_HASH_BIT_INDICES = np.array([_RNG.permutation(256)[:HASH_BIT_COUNT] for _ in range(HASH_TABLE_COUNT)])
_HYPERPLANES = _RNG.normal(size=(128, 256)).astype(np.float32)


def compute_visual_words(view: View, feature_type: str = "orb") -> np.ndarray:
    """Return the sorted, unique (n,) int32 hashes of a view's `orb` or `sift` descriptors.

    A descriptor has one hash per table, and similar descriptors probably share at least one.
    """
    descriptors = extract_features(view, feature_type).descriptors
    if descriptors.dtype == np.uint8:
        bits = np.unpackbits(descriptors, axis=1)
    else:
        bits = (descriptors - descriptors.mean(axis=1, keepdims=True)) @ _HYPERPLANES > 0
    hashes = bits[:, _HASH_BIT_INDICES] @ (1 << np.arange(HASH_BIT_COUNT))
    return np.unique(hashes + (np.arange(HASH_TABLE_COUNT) << HASH_BIT_COUNT)).astype(np.int32)


def iterate_verified(
    candidates: Iterable[int], verify: Callable[[int], Verified | None]
) -> Iterator[tuple[int, Verified]]:
    """Yield each ranked candidate with its result from `verify`, until over MAX_VERIFICATION_FAILURES gave None."""
    failure_count = 0
    for candidate in candidates:
        if (result := verify(candidate)) is not None:
            yield candidate, result
        elif (failure_count := failure_count + 1) > MAX_VERIFICATION_FAILURES:
            return


class InvertedIndex:
    """Stores postings in sorted runs of geometrically growing length, so insertion and query take logarithmic time."""

    def __init__(self) -> None:
        self._keys: set[int] = set()
        self._runs: list[tuple[np.ndarray, np.ndarray]] = []  # sorted words, and the key of each

    def add(self, key: int, words: np.ndarray) -> None:
        """Index a view's sorted (n,) visual words under `key`."""
        self._keys.add(key)
        keys = np.full(len(words), key, np.int32)
        while self._runs and len(self._runs[-1][0]) <= 1.5 * len(words):
            run_words, run_keys = self._runs.pop()
            words = np.concatenate([run_words, words])
            keys = np.concatenate([run_keys, keys])
            order = words.argsort(kind="stable")
            order = order[self._get_present_mask(keys)[order]]
            words = words[order]
            keys = keys[order]
        self._runs.append((words, keys))

    def remove(self, key: int) -> None:
        """Exclude `key` from queries. Its postings are deleted when their run is next merged."""
        self._keys.discard(key)

    def rank_views(self, view: View, keys: Sequence[int], views: Mapping[int, View]) -> list[int]:
        """Return those `keys` whose views share words with `view`, best first. A view is indexed on its first use."""
        if not keys:
            return []
        for key in keys:
            if key not in self._keys:
                self.add(key, compute_visual_words(views[key]))
        key_set = set(keys)
        return [key for key in self.query(compute_visual_words(view), len(self._keys)) if key in key_set]

    def query(self, words: np.ndarray, max_count: int) -> list[int]:
        """Return the keys that share the most of the (n,) `words`, best first. Rare words have a higher weight."""
        if not self._runs:
            return []
        word_index_parts = []
        key_parts = []
        for run_words, run_keys in self._runs:
            starts = run_words.searchsorted(words)
            counts = run_words.searchsorted(words, "right") - starts
            counts[counts > MAX_POSTING_COUNT] = 0
            word_index_parts.append(np.repeat(np.arange(len(words)), counts))
            key_parts.append(run_keys[np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())])
        hit_keys = np.concatenate(key_parts)
        present_mask = self._get_present_mask(hit_keys)
        word_indices = np.concatenate(word_index_parts)[present_mask]
        keys, key_indices = np.unique(hit_keys[present_mask], return_inverse=True)
        scores = np.bincount(key_indices, 1 / np.sqrt(np.bincount(word_indices)[word_indices]))
        return keys[np.argsort(-scores, kind="stable")[:max_count]].tolist()

    def _get_present_mask(self, keys: np.ndarray) -> np.ndarray:
        return np.isin(keys, np.fromiter(self._keys, np.int32))
