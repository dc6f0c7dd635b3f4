"""Classify the geometry of two views."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import MIN_GOOD_RATIO, NEUTRAL_PROBABILITY, Classifier, load_classifier
from critcam_ros.classification.features import PairFeatures
from critcam_ros.classification.verdict import Rejection, Verdict, classify_zero_baseline
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.frontend.alignment import Matches, compute_overlap
from critcam_ros.frontend.dominant_motion import MAX_COMPACT_AREA_RATIO, MIN_GROUP_SIZE
from critcam_ros.frontend.matching import match_views
from critcam_ros.frontend.point_kernels import compute_extent
from critcam_ros.frontend.preprocessing import Preprocessor
from critcam_ros.frontend.view import View
from critcam_ros.geometry.robust import compute_median
from critcam_ros.geometry.two_view import TwoViewGeometry

MAX_NOISE_PX = 2.0  # matches with a larger residual under the best pose are coincidental
MIN_AMBIGUOUS_PLANE_GAIN = 3.0  # residual of a rotation / residual of a homography
SCREENING_ODDS_MARGIN = 12.0  # a pair is solved unless its screening odds are this factor below the threshold's


@dataclass(frozen=True, eq=False)
class PairEstimate:
    """The verdict on two views and the measurements behind it. Without `matches`, nothing was measured."""

    verdict: Verdict = Verdict.UNKNOWN
    probability: float | None = None  # of `good`
    matches: Matches | None = None
    overlap: float | None = None  # fraction of the first view that is visible in the second
    features: dict[str, float] = field(default_factory=dict)
    rotation: np.ndarray | None = None  # (3, 3), first camera to second
    geometry: TwoViewGeometry | None = None
    pair_features: PairFeatures | None = None  # None if the verdict was reused from a nearly identical frame
    rejected_by: Rejection | None = None

    @property
    def baseline(self) -> float:
        """The best available estimate of baseline / median depth of the near scene."""
        return self.features.get("scene_baseline", self.features.get("plane_baseline", 0.0))

    def get_measurements(self) -> dict[str, Any]:
        """Return the measured fields of a Decision, by name."""
        if self.matches is None:
            return {}
        features = self.features
        measurements: dict[str, Any] = {
            "overlap": self.overlap,
            "rotation_deg": features["rotation_deg"],
            "rejected_by": self.rejected_by,
        }
        if self.pair_features:
            measurements.update(inliers=len(self.matches), parallax_deg=math.degrees(features["parallax"]))
        if self.geometry:
            measurements.update(self.geometry.metrics, acceptance=features["acceptance"], forward=features["forward"])
            measurements["inliers"] = int(np.count_nonzero(self.geometry.inliers))
        return measurements


def judge_pair(
    first: np.ndarray, second: np.ndarray, camera: Camera | None = None, config: GateConfig | None = None
) -> PairEstimate:
    """Return the estimate for two (height, width[, channels]) images. It is `good` from a probability of 0.5."""
    config = config or GateConfig()
    preprocessor = Preprocessor.from_config(camera, config)
    return classify_views(preprocessor.make_view(first), preprocessor.make_view(second), load_classifier(config.model))


def classify_views(first: View, second: View, classifier: Classifier) -> PairEstimate:
    """Match two views without a motion prior, and return their estimate."""
    return classify_matches(first, second, match_views(first, second), classifier)


def classify_matches(
    first: View,
    second: View,
    matches: Matches | None,
    classifier: Classifier,
    min_probability: float = NEUTRAL_PROBABILITY,
    early_exit: bool = False,
    readout_rotation_rad: float | None = None,
) -> PairEstimate:
    """Return the estimate for two matched views.

    Args:
        min_probability: The threshold of `good`.
        early_exit: Skip the remaining stages once the pair is clearly critical.
        readout_rotation_rad: A bound on the rotation during one frame's readout; None if the rate is unknown.
    """
    if matches is None:
        return PairEstimate()
    features = PairFeatures(first, second, matches, readout_rotation_rad)

    def reject(rule: Rejection, probability: float | None) -> PairEstimate:
        if rule not in (Rejection.ROTATION_FIT, Rejection.MOVING_OBJECT) and _is_lens_ambiguous(
            features.values, second.camera
        ):
            rule = Rejection.LENS
        return _make_estimate(first, second, features, _classify_critical(features, classifier), probability, rule)

    screening_probability = None
    if early_exit and classifier.screening_model:
        if features.is_pure_rotation:
            return reject(Rejection.ROTATION_FIT, None)
        features.compute_screening_features()
        probability = screening_probability = classifier.screening_model.predict_probability(features.values)
        is_unlikely = SCREENING_ODDS_MARGIN * probability * (1 - min_probability) < min_probability * (1 - probability)
        if is_unlikely and not features.has_minority_parallax:
            return reject(Rejection.SCREENING, probability)
    if not features.estimate_pose() or features.values["noise_px"] > MAX_NOISE_PX:
        return PairEstimate()
    upper_bound = classifier.compute_probability_bound(features.values)
    if screening_probability is not None and upper_bound < min_probability:
        return reject(Rejection.BASELINE_BOUND, min(screening_probability, upper_bound))
    features.solve()
    probability = classifier.predict_probability(features.values)
    if rejection := classifier.find_rejection(features.values, probability, min_probability):
        return reject(rejection, probability)
    return _make_estimate(first, second, features, Verdict.GOOD, probability, None)


def classify_without_lens_ambiguity(
    features: PairFeatures, camera: Camera, classifier: Classifier, min_probability: float
) -> float | None:
    """Return the probability of `good` for a pair that is known not to be a pan or a zoom; None if it is critical.

    Under a narrow or unknown `camera`, the classifier cannot tell those from translation over a plane. It therefore
    gets the same pixels under a calibrated lens of GUESSED_FOV_DEG, and still judges the scene and the tracks.
    """
    wide_camera = replace(Camera.guess(camera.width, camera.height), source="calibration")
    if camera.source == "guess" or camera.focal > wide_camera.focal:
        features = features.copy_with_camera(wide_camera)
    features.solve()
    if features.geometry is None or features.values["noise_px"] > MAX_NOISE_PX:
        return None
    probability = classifier.predict_probability(features.values)
    return None if classifier.find_rejection(features.values, probability, min_probability) else probability


def _is_lens_ambiguous(features: dict[str, float], camera: Camera) -> bool:
    """Return whether a rejected pair would be translation over a plane, if the guessed lens were the true one."""
    is_planar = features["plane_gain"] > MIN_AMBIGUOUS_PLANE_GAIN
    return camera.source == "guess" and is_planar and features["plane_baseline"] >= MIN_GOOD_RATIO


def _classify_critical(features: PairFeatures, classifier: Classifier) -> Verdict:
    if features.is_pure_rotation:
        return classify_zero_baseline(features.values["rotation_deg"])
    return Verdict(classifier.critical_type_model.predict(features.values))


def _estimate_overlap(first: View, second: View, matches: Matches) -> float:
    """Return the overlap under the dominant plane or, if that may be an object that stays in view, under the rest."""
    overlap = compute_overlap(first, second, matches.homography)
    off_plane_mask = ~matches.plane_mask
    if (
        np.count_nonzero(off_plane_mask) < MIN_GROUP_SIZE
        or compute_extent(matches.first, matches.plane_mask) > MAX_COMPACT_AREA_RATIO * first.content_pixel_count
        or matches.is_stationary
    ):
        return overlap
    shift = np.eye(3)
    shift[:2, 2] = [compute_median(flow) for flow in (matches.second - matches.first)[off_plane_mask].T.astype(float)]
    return min(overlap, compute_overlap(first, second, shift))


def _make_estimate(
    first: View,
    second: View,
    features: PairFeatures,
    verdict: Verdict,
    probability: float | None,
    rejected_by: Rejection | None,
) -> PairEstimate:
    geometry = features.geometry
    return PairEstimate(
        verdict=verdict,
        probability=probability,
        matches=features.matches,
        overlap=_estimate_overlap(first, second, features.matches),
        features=features.values,
        rotation=geometry.rotation if geometry and verdict == Verdict.GOOD else features.rotation,
        geometry=geometry,
        pair_features=features,
        rejected_by=rejected_by,
    )
