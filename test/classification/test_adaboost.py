import numpy as np
import pytest

from critcam_ros.classification.adaboost import AdaBoostModel

FEATURES = ("a", "b", "c", "d")


def make_random_tree(rng, depth):
    if depth == 0 or rng.uniform() < 0.2:
        return int(rng.integers(3))
    return [int(rng.integers(4)), rng.normal(), make_random_tree(rng, depth - 1), make_random_tree(rng, depth - 1)]


def find_leaf(tree, row):
    return tree if isinstance(tree, int) else find_leaf(tree[3] if row[tree[0]] > tree[1] else tree[2], row)


@pytest.mark.parametrize("seed", range(5))
def test_votes_match_recursive_evaluation_of_unbalanced_trees(seed):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(size=20)
    model = AdaBoostModel(FEATURES, "xyz", [make_random_tree(rng, 5) for _ in weights], list(weights))
    rows = rng.normal(size=(30, 4))
    leaves = np.array([[find_leaf(tree, row) for tree in model.trees] for row in rows])
    expected = weights @ np.eye(3)[leaves] / weights.sum()
    assert model.compute_votes(rows) == pytest.approx(expected)
    assert model.compute_votes(dict(zip(FEATURES, rows[0], strict=True))) == pytest.approx(expected[0])


def test_model_rejects_negative_feature_index():
    stored = {"features": FEATURES, "classes": [0, 1], "trees": [[-1, 0.5, 0, 1]], "weights": [1]}
    with pytest.raises(ValueError, match="has the feature index -1; expected 0 to"):
        AdaBoostModel.from_json(stored)


def test_votes_reject_row_with_too_few_features():
    with pytest.raises(ValueError, match="a row has 2 features; expected 4"):
        AdaBoostModel(FEATURES, [0, 1], [[3, 0.5, 0, 1]], [1]).compute_votes([0, 0])


@pytest.mark.parametrize(("offset", "expected_class"), [(-1e-12, "right"), (0, "left"), (1e-12, "left")])
def test_threshold_between_float32_values_keeps_its_side(offset, expected_class):
    model = AdaBoostModel(["a"], ["left", "right"], [[0, 0.5 + offset, 0, 1]], [1])
    assert model.predict({"a": 0.5}) == expected_class
