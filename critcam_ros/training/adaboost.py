"""Fit AdaBoost with scikit-learn, convert it to the NumPy AdaBoostModel, and calibrate its probabilities."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

from critcam_ros.classification.adaboost import AdaBoostModel, Tree

FEATURES_PER_SPLIT = 5
MIN_SAMPLES_PER_LEAF = 5
MIN_LEAF_FRACTION = 0.0005


def fit_sklearn_adaboost(
    feature_matrix: np.ndarray,
    labels: ArrayLike,
    tree_count: int,
    max_depth: int,
    seed: int,
    sample_weights: np.ndarray | None = None,
) -> AdaBoostClassifier:
    """Return discrete AdaBoost (SAMME) fitted to an (n, features) matrix with (n,) labels and weights."""
    # Feature subsampling and a low learning rate diversify the thresholds, which generalizes better across scenes.
    sample_count, feature_count = feature_matrix.shape
    tree = DecisionTreeClassifier(
        max_depth=max_depth,
        max_features=None if max_depth == 1 else min(FEATURES_PER_SPLIT, math.ceil(feature_count / 5)),
        min_samples_leaf=max(MIN_SAMPLES_PER_LEAF, round(MIN_LEAF_FRACTION * sample_count)),
    )
    # scikit-learn defaults to SAMME.R before 1.6, and later versions have no `algorithm` parameter.
    options = {"algorithm": "SAMME"} if "algorithm" in inspect.signature(AdaBoostClassifier).parameters else {}
    estimator = AdaBoostClassifier(tree, n_estimators=tree_count, learning_rate=0.3, random_state=seed, **options)
    return estimator.fit(feature_matrix, labels, sample_weights)


def convert_sklearn_adaboost(estimator: AdaBoostClassifier, feature_names: Sequence[str]) -> AdaBoostModel:
    """Return the AdaBoostModel that predicts the same classes as `estimator`."""
    trees = [_convert_tree(weak_learner.tree_, 0) for weak_learner in estimator.estimators_]
    weights = [round(weight, 6) for weight in estimator.estimator_weights_[: len(trees)].tolist()]
    return AdaBoostModel(list(feature_names), estimator.classes_.tolist(), trees, weights)


def fit_adaboost(
    feature_matrix: np.ndarray,
    labels: ArrayLike,
    feature_names: Sequence[str],
    tree_count: int,
    max_depth: int,
    seed: int = 0,
    sample_weights: np.ndarray | None = None,
) -> AdaBoostModel:
    """Return an uncalibrated model fitted to an (n, features) matrix with (n,) labels and weights."""
    estimator = fit_sklearn_adaboost(feature_matrix, labels, tree_count, max_depth, seed, sample_weights)
    return convert_sklearn_adaboost(estimator, feature_names)


def fit_platt_scaling(
    model: AdaBoostModel, feature_matrix: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray | None = None
) -> AdaBoostModel:
    """Return the binary `model` calibrated on an (n, features) matrix; `targets` are probabilities of `classes[1]`."""
    margins = model.compute_votes(feature_matrix) @ (-1, 1)
    min_target = 1 / (len(feature_matrix) + 2)
    targets = np.clip(targets, min_target, 1 - min_target)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = parameters[0] * margins + parameters[1]
        residuals = expit(logits) - targets
        gradient = np.average([residuals * margins, residuals], 1, sample_weights)
        return np.average(np.logaddexp(0, logits) - targets * logits, weights=sample_weights), gradient

    slope, offset = minimize(compute_loss_and_gradient, [5.0, 0.0], jac=True, tol=1e-7).x.round(4).tolist()
    return replace(model, slope=slope, offset=offset)


def _convert_tree(tree: Any, node_index: int) -> Tree:
    if tree.children_left[node_index] < 0:
        return int(tree.value[node_index].argmax())
    left = _convert_tree(tree, tree.children_left[node_index])
    right = _convert_tree(tree, tree.children_right[node_index])
    return left if left == right else [int(tree.feature[node_index]), float(tree.threshold[node_index]), left, right]
