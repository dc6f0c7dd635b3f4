import json

import numpy as np
import pytest

from critcam_ros.classification.adaboost import AdaBoostModel
from critcam_ros.training.adaboost import (
    convert_sklearn_adaboost,
    fit_adaboost,
    fit_platt_scaling,
    fit_sklearn_adaboost,
)

FEATURE_NAMES = ("a", "b", "c", "d", "e")


def make_noisy_dataset(classes, sample_count=600, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(sample_count, 5)) * [1, 1e-4, 1e6, 1, 1]
    scores = features[:, 0] + 1e4 * features[:, 1] * features[:, 3] + rng.normal(0, 0.4, sample_count)
    return features, np.array(classes)[np.digitize(scores, np.linspace(-2, 2, len(classes) + 1)[1:-1])]


def name_features(row):
    return dict(zip(FEATURE_NAMES, row, strict=True))


@pytest.mark.parametrize("max_depth", [1, 4])
@pytest.mark.parametrize("classes", [[False, True], ["rotation", "short_baseline", "static"]])
def test_converted_model_matches_scikit_learn_after_json_round_trip(classes, max_depth):
    estimator = fit_sklearn_adaboost(*make_noisy_dataset(classes), tree_count=40, max_depth=max_depth, seed=0)
    serialized = json.dumps(convert_sklearn_adaboost(estimator, FEATURE_NAMES).to_json())
    model = AdaBoostModel.from_json(json.loads(serialized))
    features, _ = make_noisy_dataset(classes, seed=1)
    assert [model.predict(name_features(row)) for row in features] == estimator.predict(features).tolist()
    weighted_votes = sum(
        weight * (tree.predict(features)[:, None] == estimator.classes_)
        for tree, weight in zip(estimator.estimators_, estimator.estimator_weights_, strict=False)
    )
    assert model.compute_votes(features) == pytest.approx(weighted_votes / estimator.estimator_weights_.sum(), abs=1e-5)


def test_platt_scaled_probability_matches_label_frequency():
    model = fit_adaboost(*make_noisy_dataset([False, True], 2000), FEATURE_NAMES, tree_count=40, max_depth=2)
    model = fit_platt_scaling(model, *make_noisy_dataset([0.0, 1.0], 2000, seed=1))
    features, labels = make_noisy_dataset([0, 1], 4000, seed=2)
    probabilities = model.predict_probabilities(features)[:, 1]
    assert model.predict_probability(name_features(features[0])) == pytest.approx(probabilities[0])
    for bin_start in (0, 0.25, 0.5, 0.75):
        in_bin = (bin_start <= probabilities) & (probabilities < bin_start + 0.25)
        assert labels[in_bin].mean() == pytest.approx(probabilities[in_bin].mean(), abs=0.08)
