"""A data set with the paper's class proportions, and its cross-validation folds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold

from critcam_ros.errors import InputError
from critcam_ros.training.samples import Sample

FOLD_COUNT = 10
REPEAT_COUNT = 10
GOOD_FRACTION = 0.7

FScores = dict[str, float | None]  # "mixed": stratified folds; "by_scene": leave-one-scene-out


class CrossValidationSet:
    """A random subset of at most `max_pair_count` solved and labelled samples.

    Attributes:
        is_good: (n,) labels.
        scenes: The sorted scene names.
        stratified_masks: (REPEAT_COUNT * FOLD_COUNT, n) training masks of repeated stratified folds.
        scene_masks: (scenes, n) leave-one-scene-out training masks; no rows if one would lack a class.
    """

    def __init__(self, samples: Sequence[Sample], max_pair_count: int, seed: int) -> None:
        self._samples = _subsample_classes(samples, max_pair_count, np.random.default_rng(seed))
        self.is_good = np.array([sample.label == "good" for sample in self._samples])

        indices = np.arange(len(self._samples))
        splitter = RepeatedStratifiedKFold(n_splits=FOLD_COUNT, n_repeats=REPEAT_COUNT, random_state=seed)
        self.stratified_masks = np.array(
            [np.isin(indices, training_indices) for training_indices, _ in splitter.split(indices, self.is_good)]
        )

        self.scenes = sorted({sample.scene for sample in self._samples})
        scene_masks = np.array([[sample.scene != scene for sample in self._samples] for scene in self.scenes])
        has_both_classes = all(len(set(self.is_good[mask])) == 2 for mask in scene_masks)
        self.scene_masks = scene_masks if has_both_classes else scene_masks[:0]

    def stack_features(self, feature_names: Sequence[str]) -> np.ndarray:
        """Return the (n, features) matrix."""
        return np.array([[sample.features[name] for name in feature_names] for sample in self._samples])

    def compute_f_scores(self, training_masks: np.ndarray, predictions: np.ndarray) -> FScores:
        """Return the F-scores of (folds, n) boolean predictions on the samples outside `training_masks`.

        The last rows must be `scene_masks`. Their counts are pooled, because a test scene may lack a class.
        """
        test_masks = ~training_masks
        true_positives = (predictions & self.is_good & test_masks).sum(axis=1)
        denominators = (predictions & test_masks).sum(axis=1) + (self.is_good & test_masks).sum(axis=1)
        stratified_count = len(training_masks) - len(self.scene_masks)
        stratified_score = float(np.mean(2 * true_positives[:stratified_count] / denominators[:stratified_count]))
        scene_score = None
        if len(self.scene_masks):
            scene_score = float(2 * true_positives[stratified_count:].sum() / denominators[stratified_count:].sum())
        return {"mixed": stratified_score, "by_scene": scene_score}


def _subsample_classes(samples: Sequence[Sample], max_pair_count: int, rng: np.random.Generator) -> list[Sample]:
    good_samples = [sample for sample in samples if sample.features and sample.label == "good"]
    critical_samples = [sample for sample in samples if sample.features and sample.label == "critical"]
    pair_count = min(max_pair_count, len(good_samples) / GOOD_FRACTION, len(critical_samples) / (1 - GOOD_FRACTION))
    if round(pair_count * (1 - GOOD_FRACTION)) < FOLD_COUNT:
        raise InputError(
            f"{len(good_samples)} good and {len(critical_samples)} critical pairs were solved and --pairs is "
            f"{max_pair_count}; expected at least 23 good, {FOLD_COUNT} critical and --pairs 32"
        )
    return [
        class_samples[index]
        for class_samples, fraction in ((good_samples, GOOD_FRACTION), (critical_samples, 1 - GOOD_FRACTION))
        for index in rng.permutation(len(class_samples))[: round(pair_count * fraction)]
    ]
