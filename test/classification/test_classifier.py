import json
import re

import pytest

from critcam_ros import InputError
from critcam_ros.classification.classifier import MODEL_DIRECTORY, load_classifier

STUMP = [0, 0.5, 0, 1]
BASELINE_MODEL = {"features": ["V"], "classes": [False, True], "trees": [STUMP], "weights": [1]}


def make_tree(depth):
    return [0, 0.5, 0, make_tree(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format", "other", "format is 'other'; expected 'critcam-model'"),
        ("version", 2, "version is 2; expected 1"),
        ("good", {"trees": [STUMP] * 6200}, "good.trees has 6200 entries; expected 1 to 5000"),
        ("good", {"weights": [1, 1]}, "good.weights has 2 entries; expected 1, one per tree"),
        ("good", {"trees": [[0, None, 0, 1]]}, "good.trees has a threshold that is null or NaN; expected a number"),
        ("good", {"trees": [[3, 0.5, 0, 1]]}, "good.trees has the feature index 3; expected 0 to 0"),
        ("good", {"trees": [make_tree(9)]}, "a tree has a node at depth 9; expected at most 8"),
        ("good", {"slope": float("nan")}, "good gives a NaN probability; expected finite weights, slope and offset"),
        ("good", {"classes": [0, 1, 2]}, "good.classes has 3 entries; expected 2"),
        ("good", {"features": ["two\nlines"]}, r"good.features has the unknown feature 'two\nlines'"),
        ("screen", {}, "screen.features has the unknown feature 'V'"),
        ("kind", {"features": ["count"]}, "kind.classes has False; expected one of short_baseline, rotation, static"),
    ],
)
def test_load_classifier_names_invalid_value_in_one_line(tmp_path, key, value, message):
    stored = json.loads((MODEL_DIRECTORY / "paper.json").read_text())
    stored[key] = BASELINE_MODEL | value if isinstance(value, dict) else value
    path = tmp_path / "model.json"
    path.write_text(json.dumps(stored))
    expected = f"{path} is not a model that this release reads: {message}"
    with pytest.raises(InputError, match=rf"\A{re.escape(expected)}\Z"):
        load_classifier(str(path))
