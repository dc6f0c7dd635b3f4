import numpy as np
import pytest

from critcam_ros.training.adaboost import fit_sklearn_adaboost
from critcam_ros.training.paper.stumps import compute_information_gain, iterate_staged_predictions


@pytest.mark.parametrize(
    ("values", "expected_bits"),
    [
        ([1.0, 2, 3, 4], pytest.approx(1)),
        ([1.0, 2, 2, 2], pytest.approx(0.3113, abs=1e-4)),
        ([1.0, 1, 1, 1], pytest.approx(0)),
    ],
)
def test_information_gain_matches_analytic_value(values, expected_bits):
    assert compute_information_gain(np.array(values), np.array([False, False, True, True])) == expected_bits


def test_batched_adaboost_matches_scikit_learn_accuracy():
    features = np.random.default_rng(0).normal(size=(900, 3))
    labels = features[:, 0] + features[:, 1] ** 2 > 0.5
    training_masks = np.arange(900) % 3 != np.arange(3)[:, None]
    stump_predictions, *_, final_predictions = iterate_staged_predictions(features, labels, training_masks, 100)
    for fold_index, mask in enumerate(training_masks):
        estimator = fit_sklearn_adaboost(features[mask], labels[mask], tree_count=100, max_depth=1, seed=0)
        accuracy = np.mean((final_predictions[fold_index] == labels)[~mask])
        assert accuracy > estimator.score(features[~mask], labels[~mask]) - 0.02
        assert accuracy > np.mean((stump_predictions[fold_index] == labels)[~mask]) + 0.1


def test_batched_adaboost_ignores_held_out_labels():
    features = np.random.default_rng(0).normal(size=(100, 2))
    training_masks = np.arange(100)[None] < 70
    labels = features.sum(axis=1) > 0
    flipped_labels = labels ^ ~training_masks[0]
    *_, expected_predictions = iterate_staged_predictions(features, labels, training_masks, 20)
    *_, predictions = iterate_staged_predictions(features, flipped_labels, training_masks, 20)
    assert (predictions == expected_predictions).all()
