"""The trained pair classifier and its file format."""

from __future__ import annotations

import json
import math
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from critcam_ros.camera.model import LOG_FOCAL_SIGMAS
from critcam_ros.classification.adaboost import AdaBoostModel
from critcam_ros.classification.features import SCREENING_FEATURES, SOLVED_FEATURES
from critcam_ros.classification.verdict import CRITICAL_VERDICTS, Rejection
from critcam_ros.errors import InputError

FILE_FORMAT = "critcam-model"
FILE_VERSION = 1
MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
MAX_FILE_BYTES = 8 << 20
MAX_CRITICAL_RATIO = 0.01  # baseline / median scene depth
MIN_GOOD_RATIO = 0.05
NEUTRAL_PROBABILITY = 0.5
MIN_LENS_FREE_PARALLAX_PX = 0.35
MAX_AMBIGUOUS_PROBABILITY = 0.45
MAX_OBJECT_DEPTH_SPREAD = 0.06  # interquartile range of the inverse depths / their 90th percentile
MIN_BACKGROUND_FRACTION = 0.2  # of the matches: at infinity, or outliers around the object
MAX_OBJECT_EXTENT = 0.4  # of the image area


def compute_target_probability(baseline_ratio: float) -> float:
    """Return the calibration target: 0 at MAX_CRITICAL_RATIO, 1 at MIN_GOOD_RATIO, and logarithmic in between."""
    log_ratio = math.log(max(baseline_ratio / MAX_CRITICAL_RATIO, 1.0))
    return min(1.0, log_ratio / math.log(MIN_GOOD_RATIO / MAX_CRITICAL_RATIO))


def is_explained_by_unknown_lens(features: dict[str, float]) -> bool:
    """Return whether a pan or a zoom through some plausible lens explains a solved pair whose lens is unknown."""
    is_lens_unknown = features["lens_sigma"] >= LOG_FOCAL_SIGMAS["guess"]
    # The warp fit is linearized, so it leaves a residual for a large uniform shift. The similarity fit does not.
    similarity_residual_px = max(features["non_similarity_px"], features["near_off_plane_px"])
    return (
        is_lens_unknown and min(features["near_warp_parallax_px"], similarity_residual_px) < MIN_LENS_FREE_PARALLAX_PX
    )


def is_single_flat_object(features: dict[str, float]) -> bool:
    """Return whether the near scene is one compact region at one depth, with nothing between it and the background."""
    is_flat = features["scene_depth_spread"] < MAX_OBJECT_DEPTH_SPREAD and features["intermediate_fraction"] < 0.08
    background_fraction = features["far_fraction"] + features["outside_dynamic_fraction"]
    return is_flat and background_fraction > MIN_BACKGROUND_FRACTION and features["scene_extent"] < MAX_OBJECT_EXTENT


@dataclass(frozen=True)
class Classifier:
    baseline_model: AdaBoostModel  # `good` or not, from the features of a solved pair
    critical_type_model: AdaBoostModel  # `static`, `rotation` or `short_baseline`, from the screening features
    screening_model: AdaBoostModel | None  # `good` or not, from the screening features; None to solve every frame
    provenance: dict[str, Any]

    def predict_probability(self, features: dict[str, float]) -> float:
        """Return the probability of `good`, from the features of a solved pair."""
        probability = min(self.baseline_model.predict_probability(features), self.compute_probability_bound(features))
        if "near_warp_parallax_px" in self.baseline_model.features and is_explained_by_unknown_lens(features):
            return min(probability, MAX_AMBIGUOUS_PROBABILITY)
        return probability

    def find_rejection(
        self, features: dict[str, float], probability: float, min_probability: float
    ) -> Rejection | None:
        """Return why a solved pair with the predicted `probability` is critical; None if it is `good`."""
        if probability < min_probability:
            is_bounded = probability == self.compute_probability_bound(features)
            return Rejection.BASELINE_BOUND if is_bounded else Rejection.CLASSIFIER
        return Rejection.MOVING_OBJECT if is_single_flat_object(features) else None

    def is_good(self, features: dict[str, float], min_probability: float) -> bool:
        """Return whether a solved pair is `good` at the threshold `min_probability`."""
        return self.find_rejection(features, self.predict_probability(features), min_probability) is None

    def compute_probability_bound(self, features: dict[str, float]) -> float:
        """Return the upper bound that the measured baseline puts on the probability of `good`.

        The trees are not trained on ratios between MAX_CRITICAL_RATIO and MIN_GOOD_RATIO.
        """
        if "baseline" not in self.baseline_model.features:  # the paper's model
            return 1.0
        # Up to even odds the trees are more reliable, as a rolling shutter can halve the measured baseline.
        baseline = features["scene_baseline"]
        return max(
            compute_target_probability(baseline), min(compute_target_probability(2 * baseline), NEUTRAL_PROBABILITY)
        )

    def save(self, path: str | Path) -> None:
        """Write the model file: a JSON object with one key per line."""
        stored = {
            "format": FILE_FORMAT,
            "version": FILE_VERSION,
            "provenance": self.provenance,
            "good": self.baseline_model.to_json(),
            "kind": self.critical_type_model.to_json(),
            "screen": self.screening_model and self.screening_model.to_json(),
        }
        lines = (f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in stored.items())
        Path(path).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def load_classifier(name_or_path: str = "") -> Classifier:
    """Return the classifier `default`, `paper`, or that of a file. An empty name means $CRITCAM_MODEL or `default`."""
    name = name_or_path or os.environ.get("CRITCAM_MODEL") or "default"
    path = MODEL_DIRECTORY / f"{name}.json" if name in ("default", "paper") else Path(name).expanduser()
    try:
        with path.open("rb") as file:
            return _parse_classifier(file.read(MAX_FILE_BYTES))
    except OSError as error:
        raise InputError(f"cannot read the model {name}: {error.strerror}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{name} is not a model that this release reads: {error}") from None


@lru_cache(maxsize=4)
def _parse_classifier(content: bytes) -> Classifier:
    stored = json.loads(content)
    if not isinstance(stored, dict):
        raise ValueError(f"the file holds a {type(stored).__name__}; expected a JSON object")
    for key, expected in (("format", FILE_FORMAT), ("version", FILE_VERSION)):
        if stored.get(key) != expected:
            raise ValueError(f"{key} is {stored.get(key)!r:.40}; expected {expected!r}")
    for key in ("provenance", "good", "kind", "screen"):
        if key not in stored:
            raise ValueError(f"the key {key!r} is missing")
    baseline_model = _parse_binary_model(stored, "good", SCREENING_FEATURES + SOLVED_FEATURES)
    critical_type_model = _parse_model(stored, "kind", SCREENING_FEATURES)
    for label in critical_type_model.classes:
        if label not in CRITICAL_VERDICTS:
            raise ValueError(f"kind.classes has {label!r:.40}; expected one of {', '.join(CRITICAL_VERDICTS)}")
    screening_model = _parse_binary_model(stored, "screen", SCREENING_FEATURES) if stored["screen"] else None
    return Classifier(baseline_model, critical_type_model, screening_model, stored["provenance"])


def _parse_binary_model(stored: dict[str, Any], key: str, known_features: tuple[str, ...]) -> AdaBoostModel:
    model = _parse_model(stored, key, known_features)
    if len(model.classes) != 2:
        raise ValueError(f"{key}.classes has {len(model.classes)} entries; expected 2")
    return model


def _parse_model(stored: dict[str, Any], key: str, known_features: tuple[str, ...]) -> AdaBoostModel:
    model = AdaBoostModel.from_json(stored[key], key)
    for feature in model.features:
        if feature not in known_features:
            raise ValueError(f"{key}.features has the unknown feature {feature!r:.40}")
    return model
