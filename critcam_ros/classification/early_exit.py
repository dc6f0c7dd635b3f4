"""The cascade's first stage: classify a nearly static camera without tracking."""

from __future__ import annotations

import math
from dataclasses import replace

from critcam_ros.classification.classifier import MAX_CRITICAL_RATIO
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import MIN_ROTATION_DEG
from critcam_ros.frontend.frame_difference import ShiftEstimator
from critcam_ros.frontend.tracking import Tracker
from critcam_ros.frontend.view import View

MAX_REUSE_BASELINE_RATIO = 0.035
MIN_FLOW_PER_BASELINE_RAD = 0.5  # forward motion gives the least optical flow
MIN_SHIFT_LIMIT_PX = 0.3
MAX_SHIFT_LIMIT_PX = 2.5
VIBRATION_SHIFT_PX = 1.2  # always tolerated; otherwise a hover just below the threshold is solved at every frame
MAX_REUSE_FRAME_COUNT = 3
MAX_REUSE_DURATION_S = 0.5


class EarlyExit:
    """Classifies the frames that follow the critical, tracked frame `view`, whose result was `estimate`."""

    def __init__(self, tracker: Tracker, view: View, estimate: PairEstimate) -> None:
        self.tracker = tracker
        self._view = view
        self._estimate = estimate
        self._is_pure_rotation = bool(estimate.pair_features and estimate.pair_features.is_pure_rotation)
        self._shift_estimator: ShiftEstimator | None = None
        self._frame_count = 0
        self._elapsed_s = 0.0

    def classify(self, view: View, interval_s: float) -> PairEstimate | None:
        """Return the last verdict if the next frame has shifted too little to change it; None if it needs tracking."""
        self._frame_count += 1
        self._elapsed_s += interval_s
        estimate = self._estimate
        camera = self._view.camera
        is_expired = self._frame_count > MAX_REUSE_FRAME_COUNT or self._elapsed_s > MAX_REUSE_DURATION_S
        if is_expired or view.camera is not camera:
            return None
        if estimate.baseline < MAX_CRITICAL_RATIO and not self._is_pure_rotation:
            return None  # near the boundary of `short_baseline`
        rotation_margin_px = camera.focal * math.radians(abs(estimate.features["rotation_deg"] - MIN_ROTATION_DEG))
        baseline_margin_px = camera.focal * MIN_FLOW_PER_BASELINE_RAD * (MAX_REUSE_BASELINE_RATIO - estimate.baseline)
        max_shift_px = min(rotation_margin_px, max(baseline_margin_px, VIBRATION_SHIFT_PX), MAX_SHIFT_LIMIT_PX)
        if max_shift_px < MIN_SHIFT_LIMIT_PX or camera.focal * self.tracker.step_angle_rad > 3 * max_shift_px:
            return None  # the shift test would almost certainly fail
        self._shift_estimator = self._shift_estimator or ShiftEstimator(self._view)
        if self._shift_estimator.estimate_shift_px(view) > max_shift_px:
            return None
        return replace(estimate, probability=None, geometry=None, pair_features=None)
