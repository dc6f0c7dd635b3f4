"""The experiments of Michelini and Mayer (2014), extended by leave-one-scene-out validation and other classifiers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
from scipy.stats import pearsonr, spearmanr
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from critcam_ros.classification.features import SCREENING_FEATURES, SOLVED_FEATURES
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.pipelines.parallel import Workers, map_parallel
from critcam_ros.training.adaboost import fit_sklearn_adaboost
from critcam_ros.training.classifier import PAPER_FEATURES
from critcam_ros.training.paper.cross_validation import FOLD_COUNT, CrossValidationSet, FScores
from critcam_ros.training.paper.stumps import compute_information_gain, iterate_staged_predictions
from critcam_ros.training.samples import Sample, collect_pair_samples

FORMAT_NAME = "critcam-study"
FORMAT_VERSION = 1
METRICS = ("V", "D", "K", "R", "R_mean", "S")
ROUNDNESS_METRIC_PAIRS = (("R", "S"), ("R", "K"), ("S", "K"))
ROUND_COUNTS = (1, 10, 25, 50, 100)  # 1 is a single decision stump
FEATURE_SETS = {"V D K": PAPER_FEATURES, "all": SCREENING_FEATURES + SOLVED_FEATURES}

FitFunction = Callable[[np.ndarray, np.ndarray], Any]  # (feature matrix, labels) to a fitted estimator


def collect_study_samples(sequences: Sequence[LabelledSequence], workers: Workers | None = None) -> list[Sample]:
    """Return a sample for every pair of every sequence, without augmentations."""
    return [sample for batch in map_parallel(collect_pair_samples, sequences, "pairs", workers) for sample in batch]


def run_experiments(
    samples: Sequence[Sample], max_pair_count: int, seed: int = 0, workers: Workers | None = None
) -> dict[str, Any]:
    """Return all results, serializable as JSON. Scores are F-scores with `good` as the positive class."""
    dataset = CrossValidationSet(samples, max_pair_count, seed)
    metric_values = dict(zip(METRICS, dataset.stack_features(METRICS).T, strict=True))
    return {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "seed": seed,
        "pairs": {"good": int(dataset.is_good.sum()), "critical": int((~dataset.is_good).sum())},
        "unsolved": sum(not sample.features for sample in samples),
        "offered": len(samples),
        "scenes": dataset.scenes,
        "information_gain": {name: compute_information_gain(metric_values[name], dataset.is_good) for name in METRICS},
        "correlation": {
            f"{first} {second}": _compute_correlations(metric_values[first], metric_values[second])
            for first, second in ROUNDNESS_METRIC_PAIRS
        },
        "subsets": _search_subsets(dataset, workers),
        "classifiers": _compare_classifiers(dataset, seed, workers),
    }


def _compute_correlations(first_values: np.ndarray, second_values: np.ndarray) -> dict[str, float]:
    return {
        "pearson": float(pearsonr(first_values, second_values)[0]),
        "spearman": float(spearmanr(first_values, second_values)[0]),
    }


def _search_subsets(dataset: CrossValidationSet, workers: Workers | None) -> dict[str, dict[str, FScores]]:
    """Return the scores of boosted stumps, by subset of METRICS and by round count."""
    subsets = [subset for size in range(1, len(METRICS) + 1) for subset in combinations(METRICS, size)]
    scores = map_parallel(partial(_validate_boosted_stumps, dataset), subsets, "feature subsets", workers)
    return dict(zip(map(" ".join, subsets), scores, strict=True))


def _validate_boosted_stumps(dataset: CrossValidationSet, feature_names: Sequence[str]) -> dict[str, FScores]:
    training_masks = np.vstack([dataset.stratified_masks, dataset.scene_masks])
    feature_matrix = dataset.stack_features(feature_names)
    stages = iterate_staged_predictions(feature_matrix, dataset.is_good, training_masks, max(ROUND_COUNTS))
    return {
        str(round_count): dataset.compute_f_scores(training_masks, predictions)
        for round_count, predictions in enumerate(stages, 1)
        if round_count in ROUND_COUNTS
    }


def _compare_classifiers(
    dataset: CrossValidationSet, seed: int, workers: Workers | None
) -> dict[str, dict[str, FScores]]:
    """Return the scores by classifier and by feature set."""
    fit_functions = _make_fit_functions(seed)
    jobs = list(product(fit_functions.values(), FEATURE_SETS.values()))
    scores = map_parallel(lambda job: _validate_classifier(dataset, *job), jobs, "classifiers", workers)
    results: dict[str, dict[str, FScores]] = {name: {} for name in fit_functions}
    for (classifier_name, feature_set_name), score in zip(product(fit_functions, FEATURE_SETS), scores, strict=True):
        results[classifier_name][feature_set_name] = score
    return results


def _make_fit_functions(seed: int) -> dict[str, FitFunction]:
    return {
        "AdaBoost, stumps": partial(fit_sklearn_adaboost, tree_count=100, max_depth=1, seed=seed),
        "AdaBoost, depth 3": partial(fit_sklearn_adaboost, tree_count=100, max_depth=3, seed=seed),
        "Gradient boosting": HistGradientBoostingClassifier(max_iter=60, max_depth=3, random_state=seed).fit,
        "Random forest": RandomForestClassifier(60, random_state=seed).fit,
        "Logistic regression": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit,
        "Support vector machine": make_pipeline(StandardScaler(), SVC()).fit,
        "Five nearest neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier()).fit,
    }


def _validate_classifier(dataset: CrossValidationSet, fit: FitFunction, feature_names: Sequence[str]) -> FScores:
    """Return the scores on the first repeat of the stratified folds, and on the scene folds."""
    features = dataset.stack_features(feature_names)
    # The features span orders of magnitude; arcsinh is a logarithm that is also defined at and below 0.
    features = np.arcsinh(features / (np.quantile(np.abs(features), 0.02, axis=0) + 1e-30))
    training_masks = np.vstack([dataset.stratified_masks[:FOLD_COUNT], dataset.scene_masks])
    predictions = np.array([fit(features[mask], dataset.is_good[mask]).predict(features) for mask in training_masks])
    return dataset.compute_f_scores(training_masks, predictions)
