"""Predict the loss of the reference, so that the current frame can replace it in time."""

from __future__ import annotations

import math

from critcam_ros.classification.classifier import NEUTRAL_PROBABILITY
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Verdict

MAX_BRIDGE_OVERLAP = 0.82
MIN_TRACKED_RATIO = 0.3
MAX_DEPLETED_TRACKED_RATIO = 0.72
MIN_TRACKED_RATIO_DROP = 0.08
MAX_DEPLETED_PROBABILITY = 0.2
MAX_STATIONARY_PARALLAX_PX = 0.5
MAX_STATIONARY_ROTATION_DEG = 2.0  # vibration
MOTION_TIMEOUT_S = 3.0  # the camera counts as translating for this long after a good frame


class TrackingQuality:
    def __init__(self) -> None:
        self.is_losing_reference = False  # as of the last frame that matched the reference
        self._time_since_good_s = math.inf
        self._good_reference_count = 0  # since the camera last was not translating
        self.set_reference(1.0)

    @property
    def is_translating(self) -> bool:
        """Whether a recent frame was `good`."""
        return self._time_since_good_s < MOTION_TIMEOUT_S

    @property
    def has_sustained_translation(self) -> bool:
        """Whether recent frames were `good` against two references. A moving object rarely fools both."""
        return self.is_translating and self._good_reference_count >= 2

    def set_reference(self, overlap: float) -> None:
        """Start over for a new reference, of which the fraction `overlap` is visible."""
        self._overlap = overlap
        self._has_good_frame = False
        self._tracked_ratio_when_likely_good = 0.0

    def advance(self, interval_s: float) -> None:
        """Account for the time since the last frame."""
        self._time_since_good_s += interval_s

    def update(self, estimate: PairEstimate, min_overlap: float) -> None:
        """Set `is_losing_reference` from a frame that matched the reference."""
        overlap = estimate.overlap or 0.0
        probability = estimate.probability or 0.0
        tracked_ratio = estimate.features["support"]
        predicted_overlap = overlap - max(0.0, self._overlap - overlap)
        self._overlap = overlap
        if estimate.verdict == Verdict.GOOD:
            self._good_reference_count = (self._good_reference_count if self.is_translating else 0) + (
                not self._has_good_frame
            )
            self._has_good_frame = True
            self._time_since_good_s = 0.0
        # Without recent translation, a likely baseline is more probably a moving object.
        if probability >= NEUTRAL_PROBABILITY and self.is_translating:
            self._tracked_ratio_when_likely_good = tracked_ratio

        # A blurred reference can lose most of its tracks while it is still in view.
        is_failing = predicted_overlap < min_overlap or tracked_ratio < MIN_TRACKED_RATIO
        is_leaving_view = is_failing and overlap < max(MAX_BRIDGE_OVERLAP, min_overlap)
        # The near points that almost gave a keyframe are lost, and the remaining far points never will.
        is_depleted = probability < MAX_DEPLETED_PROBABILITY and tracked_ratio < min(
            self._tracked_ratio_when_likely_good - MIN_TRACKED_RATIO_DROP, MAX_DEPLETED_TRACKED_RATIO
        )
        # For a stationary camera, localized matches are the scene beside a temporary occluder.
        is_stationary = (
            not self.is_translating
            and estimate.features["parallax_px"] < MAX_STATIONARY_PARALLAX_PX
            and estimate.features["rotation_deg"] < MAX_STATIONARY_ROTATION_DEG
        )
        is_localized = estimate.matches is not None and estimate.matches.is_localized
        self.is_losing_reference = is_leaving_view or is_depleted or (is_localized and not is_stationary)
