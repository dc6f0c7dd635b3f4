import json

import numpy as np
import pytest

from critcam_ros import InputError
from critcam_ros.classification.features import SCREENING_FEATURES, SOLVED_FEATURES
from critcam_ros.training.paper import experiments
from critcam_ros.training.paper.cross_validation import CrossValidationSet
from critcam_ros.training.paper.tables import format_tables
from critcam_ros.training.samples import Sample


def make_samples(sample_count, scene_count=3):
    """V separates the classes, K separates them only within a scene, and the other features are noise."""
    rng = np.random.default_rng(0)
    samples = []
    for index in range(sample_count):
        is_good = index % 2
        scene_index = index // 2 % scene_count
        features = {name: rng.random() for name in SCREENING_FEATURES + SOLVED_FEATURES}
        features["V"] = 3 - 2 * is_good + rng.random()
        features["K"] = 2 * scene_index + is_good + rng.random() / 2
        features["S"] = features["R"] ** 4
        samples.append(Sample(features, 0.1 * is_good, 1.0, f"scene{scene_index}"))
    return samples


def test_experiments_recover_structure_of_synthetic_features(monkeypatch):
    fastest_fit_functions = dict(list(experiments._make_fit_functions(0).items())[-3:])
    monkeypatch.setattr(experiments, "_make_fit_functions", lambda _: fastest_fit_functions)
    results = json.loads(json.dumps(experiments.run_experiments(make_samples(200), max_pair_count=100)))
    assert results["pairs"] == {"good": 70, "critical": 30}
    assert len(results["subsets"]) == 63
    assert results["information_gain"]["V"] == pytest.approx(0.8813, abs=1e-4)
    assert results["subsets"]["V"]["1"]["by_scene"] > 0.95
    scene_dependent_scores = results["subsets"]["K"]["100"]
    assert scene_dependent_scores["mixed"] > 0.9 > scene_dependent_scores["by_scene"]
    assert results["correlation"]["R S"]["spearman"] == pytest.approx(1) != results["correlation"]["R S"]["pearson"]
    assert "| V | 0.8813 | 0.9940 |" in format_tables(results)


def test_cross_validation_has_no_scene_score_with_one_scene():
    dataset = CrossValidationSet(make_samples(100, scene_count=1), 1500, 0)
    assert dataset.stratified_masks.shape == (100, 71)
    perfect_predictions = np.tile(dataset.is_good, (100, 1))
    assert dataset.compute_f_scores(dataset.stratified_masks, perfect_predictions) == {"mixed": 1, "by_scene": None}


@pytest.mark.parametrize(("good_count", "critical_count", "max_pair_count"), [(22, 10, 32), (23, 9, 32), (23, 10, 31)])
def test_cross_validation_rejects_counts_below_stated_minimum(good_count, critical_count, max_pair_count):
    samples = make_samples(100)
    critical_samples = samples[::2]
    good_samples = samples[1::2]
    assert np.sum(~CrossValidationSet(good_samples[:23] + critical_samples[:10], 32, 0).is_good) == 10
    with pytest.raises(InputError) as error:
        CrossValidationSet(good_samples[:good_count] + critical_samples[:critical_count], max_pair_count, 0)
    assert str(error.value) == (
        f"{good_count} good and {critical_count} critical pairs were solved and --pairs is {max_pair_count}; "
        "expected at least 23 good, 10 critical and --pairs 32"
    )
