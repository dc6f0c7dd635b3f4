"""Train the three models of the pair classifier on samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sklearn

from critcam_ros import __version__
from critcam_ros.camera.model import LOG_FOCAL_SIGMAS
from critcam_ros.classification.adaboost import AdaBoostModel
from critcam_ros.classification.classifier import (
    MAX_CRITICAL_RATIO,
    MIN_GOOD_RATIO,
    Classifier,
    compute_target_probability,
    is_explained_by_unknown_lens,
)
from critcam_ros.classification.features import SCREENING_FEATURES, SOLVED_FEATURES
from critcam_ros.classification.verdict import classify_zero_baseline
from critcam_ros.errors import InputError
from critcam_ros.simulation.sequences import RENDERED_SCENE_PREFIX
from critcam_ros.training.adaboost import fit_adaboost, fit_platt_scaling
from critcam_ros.training.samples import Sample

PAPER_FEATURES = ("V", "D", "K")
CRITICAL_TYPE_FEATURES = ("rotation_deg", "parallax", "parallax_over_slack", "plane_baseline", "plane_gain")
MIN_SHORT_BASELINE_RATIO = 0.002
MIN_OBSERVABLE_RATIO = 0.03
MIN_PLANAR_BASELINE_RATIO = 0.075
PLANAR_TRANSLATION_WEIGHT = 5.0
MIN_MEASURED_BASELINE_FRACTION = 0.2
MIN_STATIC_FRACTION = 0.5
MIN_SAMPLES_PER_CLASS = 10


def train_classifier(samples: Sequence[Sample], seed: int = 0, use_paper_model: bool = False) -> Classifier:
    """Return a classifier fitted to the solved samples.

    With `use_paper_model`, the baseline model is decision stumps on V, D and K, and there is no screening model.
    """
    samples = [sample for sample in samples if sample.features and sample.ratio >= 0 and _is_observable(sample)]
    label_counts = Counter(sample.label for sample in samples)
    if min(label_counts["good"], label_counts["critical"]) < MIN_SAMPLES_PER_CLASS:
        raise InputError(
            f"the training set has {label_counts['good']} good and {label_counts['critical']} critical pairs; "
            f"expected at least {MIN_SAMPLES_PER_CLASS} of each"
        )
    if use_paper_model:
        # The ellipsoids cannot tell a wrong lens or a moving object from a baseline; the paper's pairs have neither.
        rigid_samples = [
            sample for sample in samples if sample.features["baseline"] < 2 * sample.ratio + MAX_CRITICAL_RATIO
        ]
        baseline_model = _fit_baseline_model(rigid_samples, PAPER_FEATURES, seed, tree_count=100, max_depth=1)
    else:
        feature_names = SCREENING_FEATURES + SOLVED_FEATURES
        baseline_model = _fit_baseline_model(samples, feature_names, seed, tree_count=320, max_depth=8)
    provenance = {
        "critcam_ros": __version__,
        "scikit-learn": sklearn.__version__,
        "seed": seed,
        "samples": {str(label or "between"): count for label, count in sorted(label_counts.items(), key=str)},
        "scenes": sorted({_get_provenance_scene(sample.scene) for sample in samples}),
    }
    classifier = Classifier(baseline_model, _fit_critical_type_model(samples, seed), None, provenance)
    if use_paper_model:
        return classifier
    return replace(classifier, screening_model=_fit_screening_model(samples, classifier, seed))


def _is_planar_translation(features: dict[str, float]) -> bool:
    """Return whether a known lens sees a uniform shift beyond a stabiliser's reach, as in flight over flat ground."""
    is_uniform = features["near_warp_parallax_px"] < 0.5 and features["extent"] > 0.5
    is_shift = features["scene_baseline"] > MIN_PLANAR_BASELINE_RATIO and features["rotation_deg"] < 15
    return features["lens_sigma"] < LOG_FOCAL_SIGMAS["guess"] and is_uniform and is_shift


def _is_observable(sample: Sample) -> bool:
    """Return False for a pair whose label the tracks do not show. Boosting would give it the highest weight."""
    features = sample.features
    if sample.ratio < MIN_OBSERVABLE_RATIO:
        return not _is_planar_translation(features)
    # A keyframe must hold for every plausible lens, so motion that a pan or a zoom explains must not be learned.
    if is_explained_by_unknown_lens(features):
        return False
    # Otherwise a moving object or the sky was tracked instead of the scene.
    if sample.static_fraction < MIN_STATIC_FRACTION:
        return False
    near_parallax_rad = features["near_parallax_px"] * features["pixel"]
    is_compact_shift = features["lens_parallax_high"] < 0.0006 and features["extent"] < 0.5
    has_parallax = near_parallax_rad > 0.03 * min(sample.ratio, 0.15) and not is_compact_shift
    return has_parallax and features["scene_baseline"] > MIN_MEASURED_BASELINE_FRACTION * sample.ratio


def _fit_baseline_model(
    samples: Sequence[Sample], feature_names: Sequence[str], seed: int, tree_count: int, max_depth: int
) -> AdaBoostModel:
    """Fit the trees to the labelled samples, and the Platt scaling to all samples."""
    feature_matrix = _stack_features(samples, feature_names)
    targets = np.array([compute_target_probability(sample.ratio) for sample in samples])
    is_labelled = np.array([sample.label is not None for sample in samples])
    scene_counts = Counter(sample.scene for sample in samples)
    weights = np.array([scene_counts[sample.scene] ** -0.5 for sample in samples])  # a scene's samples are correlated
    # This is a drone's commonest motion, and the one that is closest to a pan through an unknown lens.
    weights[[_is_planar_translation(sample.features) for sample in samples]] *= PLANAR_TRANSLATION_WEIGHT
    is_good = targets > 0.5
    weights[is_good] *= weights[~is_good].sum() / weights[is_good].sum()  # the mix of scenarios must not set the prior
    labels = is_good[is_labelled]
    model = fit_adaboost(
        feature_matrix[is_labelled], labels, feature_names, tree_count, max_depth, seed, weights[is_labelled]
    )
    return fit_platt_scaling(model, feature_matrix, targets, weights)


def _fit_critical_type_model(samples: Sequence[Sample], seed: int) -> AdaBoostModel:
    samples = [sample for sample in samples if sample.ratio < MIN_GOOD_RATIO]
    labels = [
        "short_baseline" if sample.ratio >= MIN_SHORT_BASELINE_RATIO else classify_zero_baseline(sample.rotation_deg)
        for sample in samples
    ]
    feature_matrix = _stack_features(samples, CRITICAL_TYPE_FEATURES)
    return fit_adaboost(feature_matrix, labels, CRITICAL_TYPE_FEATURES, tree_count=20, max_depth=3, seed=seed)


def _fit_screening_model(samples: Sequence[Sample], classifier: Classifier, seed: int) -> AdaBoostModel:
    """Distil `classifier`: the target is its probability after the full solve, not the ground truth."""
    feature_matrix = _stack_features(samples, SCREENING_FEATURES)
    targets = np.array([classifier.predict_probability(sample.features) for sample in samples])
    model = fit_adaboost(feature_matrix, targets > 0.8, SCREENING_FEATURES, tree_count=120, max_depth=8, seed=seed)
    return fit_platt_scaling(model, feature_matrix, targets)


def _stack_features(samples: Sequence[Sample], feature_names: Sequence[str]) -> np.ndarray:
    return np.array([[sample.features[name] for name in feature_names] for sample in samples], np.float32)


def _get_provenance_scene(scene: str) -> str:
    return "renders" if scene.startswith(RENDERED_SCENE_PREFIX) else scene
