"""Adapt the classifier to self-labelled samples, and keep the result only if it has a lower validation error."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from critcam_ros.classification.adaboost import MAX_TREE_COUNT, AdaBoostModel, Tree
from critcam_ros.classification.classifier import Classifier
from critcam_ros.errors import InputError
from critcam_ros.training.classifier import MIN_SAMPLES_PER_CLASS, train_classifier
from critcam_ros.training.samples import Sample

TIME_BLOCK_COUNT = 9
VALIDATION_BLOCK_INTERVAL = 3
FALSE_POSITIVE_COST = 5  # in false negatives, which only delay a keyframe; a false keyframe remains in the map
NEW_MODEL_WEIGHT = 0.85  # in the log-odds; the old model covers the cases that the recording lacks


class ErrorCounts(NamedTuple):
    """Classification errors, with `good` as the positive class."""

    false_negatives: int
    false_positives: int
    pair_count: int

    @property
    def total(self) -> int:
        return self.false_negatives + self.false_positives

    @property
    def cost(self) -> int:
        return self.false_negatives + FALSE_POSITIVE_COST * self.false_positives

    def __str__(self) -> str:
        return (
            f"{self.total / self.pair_count:.2%} error rate "
            f"({self.false_negatives} good rejected, {self.false_positives} critical accepted)"
        )


@dataclass(frozen=True)
class AdaptationResult:
    """Both classifiers, and their errors on the validation samples."""

    original: Classifier
    adapted: Classifier
    validation_samples: list[Sample]
    original_errors: ErrorCounts
    adapted_errors: ErrorCounts

    @property
    def is_improved(self) -> bool:
        """Whether the adapted classifier has both fewer errors and a lower cost."""
        return (
            self.adapted_errors.total < self.original_errors.total
            and self.adapted_errors.cost < self.original_errors.cost
        )

    @property
    def selected(self) -> Classifier:
        """The adapted classifier if it is an improvement, else the original."""
        return self.adapted if self.is_improved else self.original

    def format_summary(self) -> str:
        """Return the validation errors and the choice, as lines of text."""
        choice = "is better" if self.is_improved else "is no better, so the original is saved"
        return (
            f"On {self.original_errors.pair_count} validation pairs:\n"
            f"  before  {self.original_errors}\n"
            f"  after   {self.adapted_errors}\n"
            f"The adapted model {choice}"
        )


def adapt_classifier(
    original: Classifier,
    recorded_samples: Sequence[Sample],
    rendered_samples: Sequence[Sample],
    min_probability: float,
    seed: int = 0,
) -> AdaptationResult:
    """Return the result of blending `original` with a classifier trained on the samples.

    `rendered_samples` supply the motions that the recording lacks. Part of `recorded_samples` is held out, and
    both classifiers are validated on it at the threshold `min_probability`.
    """
    require_enough_labels(recorded_samples)
    training_samples, validation_samples = split_by_time(recorded_samples)
    retrained = train_classifier([*training_samples, *rendered_samples], seed)
    screening_model = retrained.screening_model
    if original.screening_model and screening_model:
        screening_model = _blend_models(original.screening_model, screening_model)
    adapted = Classifier(
        _blend_models(original.baseline_model, retrained.baseline_model),
        original.critical_type_model,
        screening_model,
        {**original.provenance, "adapted": {"seed": seed, "pairs": _count_labelled(training_samples)}},
    )
    return AdaptationResult(
        original,
        adapted,
        validation_samples,
        count_errors(original, validation_samples, min_probability),
        count_errors(adapted, validation_samples, min_probability),
    )


def count_errors(classifier: Classifier, samples: Sequence[Sample], min_probability: float) -> ErrorCounts:
    """Return the classifier's errors on the labelled samples, at the threshold `min_probability`."""
    confusion_counts = Counter(
        (sample.label, classifier.is_good(sample.features, min_probability)) for sample in samples if sample.label
    )
    return ErrorCounts(confusion_counts["good", False], confusion_counts["critical", True], confusion_counts.total())


def split_by_time(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples from interleaved blocks of time. The two sets share no frame."""
    quantiles = np.arange(1, TIME_BLOCK_COUNT) / TIME_BLOCK_COUNT
    block_boundaries = np.quantile([sample.pair[1] for sample in samples], quantiles)
    block_indices = np.searchsorted(block_boundaries, [sample.pair for sample in samples])
    is_validation_frame = block_indices % VALIDATION_BLOCK_INTERVAL == 1  # (n, 2)
    training_samples = [samples[index] for index in np.flatnonzero(~is_validation_frame.any(axis=1))]
    validation_samples = [samples[index] for index in np.flatnonzero(is_validation_frame.all(axis=1))]
    return training_samples, validation_samples


def require_enough_labels(samples: Sequence[Sample]) -> None:
    """Raise an InputError if the training set or the validation set would have too few labelled samples."""
    if not samples or min(map(_count_labelled, split_by_time(samples))) < MIN_SAMPLES_PER_CLASS:
        raise InputError(
            f"only {_count_labelled(samples)} pairs could be labelled; expected at least {MIN_SAMPLES_PER_CLASS} each "
            "for training and validation: record 60 s or more of a textured scene, with translation and pure rotation"
        )


def _count_labelled(samples: Sequence[Sample]) -> int:
    return sum(sample.label is not None for sample in samples)


def _blend_models(old_model: AdaBoostModel, new_model: AdaBoostModel) -> AdaBoostModel:
    """Return one model whose log-odds are the weighted mean of the two models'."""
    if (tree_count := len(old_model.trees) + len(new_model.trees)) > MAX_TREE_COUNT:
        raise InputError(
            f"the adapted model would have {tree_count} trees; expected at most {MAX_TREE_COUNT}: "
            "adapt the shipped model to all recordings in one run"
        )
    feature_names = list(dict.fromkeys([*new_model.features, *old_model.features]))

    def reindex_features(tree: Tree) -> Tree:
        if isinstance(tree, int):
            return tree
        old_index, threshold, left, right = tree
        new_index = feature_names.index(old_model.features[old_index])
        return [new_index, threshold, reindex_features(left), reindex_features(right)]

    weighted_models = [(old_model, 1 - NEW_MODEL_WEIGHT), (new_model, NEW_MODEL_WEIGHT)]
    tree_weights = np.concatenate(
        [np.divide(model.weights, sum(model.weights)) * model.slope * weight for model, weight in weighted_models]
    )
    return replace(
        new_model,
        features=feature_names,
        trees=[*map(reindex_features, old_model.trees), *new_model.trees],
        weights=tree_weights.round(6).tolist(),
        slope=float(tree_weights.sum()),
        offset=sum(model.offset * weight for model, weight in weighted_models),
    )
