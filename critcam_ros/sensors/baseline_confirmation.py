"""Confirm, with the sensors, a baseline that the images alone cannot tell from a rotation, a zoom or an object."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import MIN_GOOD_RATIO, Classifier
from critcam_ros.classification.pair_classification import PairEstimate, classify_without_lens_ambiguity
from critcam_ros.classification.verdict import Rejection, Verdict
from critcam_ros.sensors.image_motion import compute_unexplained_flow_rad, is_planar
from critcam_ros.sensors.rotation_prior import RotationPrior

MIN_CONFIRMING_RATIO = 0.03  # displacement / scene depth, or the apparent rotation in radians that it gives
MIN_GUESSED_LENS_RATIO = 0.11  # a lens of 15 degrees has a fifth of the baseline ratio that the guess gives
MAX_GUESSED_LENS_MAGNIFICATION = 6.0
MIN_CONFIRMED_COVERAGE = 0.6  # of the shared view by the matches; less may be a moving object
MIN_TRANSLATION_FLOW_FRACTION = 0.5  # baseline ratio / apparent rotation, if only a rotation sensor supports it
MAX_EXPLAINED_FLOW_RAD = 0.02
MAX_EXPLAINED_PARALLAX_RAD = 0.003


class TranslationEvidence(NamedTuple):
    """What the sensors say of the motion from the reference to the frame."""

    has_moved: bool = False  # by more than the position's uncertainty, and far enough to matter
    metric_ratio: float = 0.0  # displacement / scene depth, by odometry that agrees with the images; else 0
    is_rotation_sufficient: bool = True  # False with odometry, or if an object may cover the view
    rotation_priors: Sequence[RotationPrior] = ()
    stamps_ns: tuple[int, int] = (0, 0)

    def predict_rotation(self) -> tuple[np.ndarray, bool] | None:
        """Return the first available `RotationPrior.predict_rotation`."""
        return next(filter(None, (prior.predict_rotation(*self.stamps_ns) for prior in self.rotation_priors)), None)


def suggests_translation(estimate: PairEstimate, camera: Camera, evidence: TranslationEvidence) -> bool:
    """Return whether the position has moved or, where that suffices, the image moved more than the camera rotated."""
    if evidence.has_moved:
        return True
    if not evidence.is_rotation_sufficient or camera.source == "guess" or estimate.rejected_by == Rejection.IMAGE_WARP:
        return False
    apparent_rad = math.radians(estimate.features["rotation_deg"])
    rotation = evidence.predict_rotation() if apparent_rad > MIN_CONFIRMING_RATIO else None
    return rotation is not None and apparent_rad > 2 * math.hypot(*rotation[0])


def confirm_baseline(
    estimate: PairEstimate,
    camera: Camera,
    evidence: TranslationEvidence,
    classifier: Classifier,
    min_probability: float,
) -> PairEstimate | None:
    """Return a critical estimate as `good` if the sensors exclude a pan and a zoom, and the classifier then accepts."""
    pair_features = estimate.pair_features
    features = estimate.features
    is_small_rotation = estimate.rejected_by == Rejection.ROTATION_FIT and features["swing"] < MIN_CONFIRMING_RATIO
    if pair_features is None or is_small_rotation or not suggests_translation(estimate, camera, evidence):
        return None
    pair_features.compute_screening_features()
    is_homography = is_planar(estimate, camera)
    ratio = features["plane_baseline"] if is_homography else estimate.baseline
    if ratio < (MIN_GUESSED_LENS_RATIO if camera.source == "guess" else MIN_GOOD_RATIO):
        return None
    if not evidence.has_moved and ratio < MIN_TRANSLATION_FLOW_FRACTION * features["swing"]:
        return None
    is_static_scene = (
        features["coverage"] >= MIN_CONFIRMED_COVERAGE if is_homography else evidence.metric_ratio >= MIN_GOOD_RATIO
    )
    if not (is_static_scene and _exceeds_rotation(estimate, camera, ratio, evidence.predict_rotation())):
        return None
    probability = classify_without_lens_ambiguity(pair_features, camera, classifier, min_probability)
    if probability is None:
        return None
    pair_features.solve()
    geometry = pair_features.geometry
    if geometry is None:
        return None
    return replace(
        estimate,
        verdict=Verdict.GOOD,
        probability=probability,
        features=pair_features.values | {"scene_baseline": ratio},
        rotation=geometry.rotation,
        geometry=geometry,
        rejected_by=None,
    )


def _exceeds_rotation(
    estimate: PairEstimate, camera: Camera, ratio: float, rotation: tuple[np.ndarray, bool] | None
) -> bool:
    """Return whether the apparent baseline `ratio` is more than a rotation under wrong intrinsics can give."""
    is_guess = camera.source == "guess"
    gain = MAX_GUESSED_LENS_MAGNIFICATION if is_guess else 2 * camera.intrinsics_sigmas[0]
    if rotation is None:
        return is_guess or ratio - gain * estimate.features["swing"] >= MIN_GOOD_RATIO
    vector, is_optical = rotation
    if ratio - gain * math.hypot(*(vector[:2] if is_optical else vector)) < MIN_GOOD_RATIO:
        return False
    is_radial = estimate.features["parallax"] > MAX_EXPLAINED_PARALLAX_RAD
    return is_radial or compute_unexplained_flow_rad(estimate, vector, is_optical) > MAX_EXPLAINED_FLOW_RAD
