"""The keyframe policy: from a frame's verdict to an action."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from critcam_ros.camera.model import Camera
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Verdict
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.frontend.frame_difference import compute_identical_fraction
from critcam_ros.frontend.matching import match_by_flow, match_views
from critcam_ros.frontend.view import View
from critcam_ros.gate.clock import MIN_PHOTO_SPACING_S
from critcam_ros.gate.decision import Action, Reason, Selection
from critcam_ros.gate.results import Observation
from critcam_ros.gate.tracking_quality import TrackingQuality

if TYPE_CHECKING:
    from critcam_ros.pose_graph.revisits import Revisit

TYPICAL_GOOD_BASELINE_RATIO = 0.04
MAX_BLUR_DELAY_FACTOR = 1.5  # waiting for a sharper frame may increase the baseline by this factor
MIN_NEAR_TRACKED_RATIO = 0.65  # below it, a good frame is accepted before it reaches `min_baseline`
SHARPNESS_TIME_CONSTANT_S = 1.0
TRACKING_LOSS_TIMEOUT_S = 0.12
OCCLUSION_TIMEOUT_S = 4.0  # replaces it while a stationary camera still shows part of the reference
MIN_UNOCCLUDED_FRACTION = 0.35
MAX_VIDEO_INTERVAL_S = 0.12
MAX_ODDS_RELAXATION = 3.0
UNKNOWN_LENS_ODDS_FACTOR = 2.0
MAX_UNMATCHED_REFERENCE_COUNT = 2
MIN_EXPOSED_GREY_LEVEL = 16
MAX_EXPOSED_GREY_LEVEL = 250
TIME_TOLERANCE_S = 1e-6


def compute_progress(config: GateConfig, estimate: PairEstimate) -> float | None:
    """Return the fraction, 0 to 1, of the baseline that the next keyframe needs; None without matches."""
    if not estimate.matches:
        return None
    return min(1.0, max(0.0, estimate.baseline / max(config.min_baseline, TYPICAL_GOOD_BASELINE_RATIO)))


class KeyframePolicy:
    """Call `propose` and then `select` once for each frame."""

    def __init__(self) -> None:
        self._quality = TrackingQuality()
        self._is_forced = False
        self._previous_view: View | None = None
        self._time_since_accepted_s = 0.0
        self._time_since_matched_s = 0.0
        self._was_stationary = False  # at the last frame that matched the reference
        self._lost_duration_s = 0.0
        self._unmatched_reference_count = 0  # consecutive references that no later frame matched
        self._peak_sharpness = 0.0

    @property
    def is_losing_reference(self) -> bool:
        return self._quality.is_losing_reference

    def compute_probability_threshold(self, camera: Camera, interval_s: float, config: GateConfig) -> float:
        """Return the threshold of `good` for a frame `interval_s` after the last.

        It falls with the frame rate, as fewer frames give fewer false accepts. In video, an unknown lens needs more
        evidence, unless the camera was translating a moment ago.
        """
        odds = config.min_probability / (1 - config.min_probability)
        relaxation = min(interval_s / MAX_VIDEO_INTERVAL_S, MAX_ODDS_RELAXATION)
        if relaxation > 1:
            odds /= relaxation
        elif camera.source == "guess" and not self._quality.has_sustained_translation:
            odds *= UNKNOWN_LENS_ODDS_FACTOR
        return odds / (1 + odds)

    def force_acceptance(self) -> None:
        """Accept the next frame, as a bridge if it would be rejected."""
        self._is_forced = True

    def propose(self, observation: Observation, config: GateConfig) -> Selection:
        """Return the selection that follows from the frame's geometry against its reference alone."""
        view, timing, reference, estimate = observation
        interval_s = timing.interval_s
        self._time_since_accepted_s += interval_s
        self._time_since_matched_s += interval_s
        self._quality.advance(interval_s)
        decay = math.exp(-timing.spacing_s / SHARPNESS_TIME_CONSTANT_S)
        self._peak_sharpness = max(self._peak_sharpness * decay, view.sharpness)
        previous_view = self._previous_view if reference else None
        self._previous_view = view
        if estimate.matches:
            self._time_since_matched_s = 0.0
            self._was_stationary = estimate.verdict == Verdict.STATIC
            return self._propose_matched(view, estimate, config)
        if reference and view.is_textured and self._is_occluded(reference.view, view, timing.spacing_s):
            return Selection(Action.REJECT, Reason.LOST)
        return self._propose_unmatched(view, previous_view, timing.spacing_s)

    def select(
        self, observation: Observation, proposal: Selection, revisit: Revisit | None, config: GateConfig
    ) -> Selection:
        """Return the final selection. `revisit` names an earlier keyframe that the frame repeats."""
        selection = Selection(Action.REJECT, Reason.REDUNDANT) if revisit else proposal
        if proposal.becomes_reference:
            self._was_stationary = False
            self._lost_duration_s = 0.0
            self._quality.set_reference((revisit.estimate.overlap or 0.0) if revisit else 1.0)
        if selection.action == Action.REJECT and (reason := self._find_bridge_reason(observation, selection, config)):
            selection = Selection(Action.BRIDGE, reason)
        if selection.action != Action.REJECT:
            self._time_since_accepted_s = 0.0
            self._is_forced = False
        return selection

    def _propose_matched(self, view: View, estimate: PairEstimate, config: GateConfig) -> Selection:
        self._lost_duration_s = 0.0
        self._unmatched_reference_count = 0
        self._quality.update(estimate, config.min_overlap)
        is_urgent = self.is_losing_reference
        if estimate.verdict != Verdict.GOOD:
            if is_urgent and view.is_textured:
                return Selection(Action.BRIDGE, Reason.OVERLAP)
            return Selection(Action.REJECT, Reason.CRITICAL)
        if not view.is_textured:
            return Selection(Action.REJECT, Reason.TEXTURELESS)
        if config.min_baseline and estimate.baseline < config.min_baseline:
            if is_urgent or estimate.features["scene_tracked_ratio"] < MIN_NEAR_TRACKED_RATIO:
                return Selection(Action.KEYFRAME, Reason.OVERLAP)
            return Selection(Action.REJECT, Reason.NEAR)
        may_wait = estimate.baseline < MAX_BLUR_DELAY_FACTOR * max(config.min_baseline, TYPICAL_GOOD_BASELINE_RATIO)
        if may_wait and view.sharpness < config.min_sharpness * self._peak_sharpness:
            return Selection(Action.KEYFRAME, Reason.OVERLAP) if is_urgent else Selection(Action.REJECT, Reason.BLURRED)
        return Selection(Action.KEYFRAME, Reason.BASELINE)

    def _is_occluded(self, reference: View, view: View, spacing_s: float) -> bool:
        """Return whether a stationary video camera lost the reference to something that passes in front of it."""
        is_recent = spacing_s < MIN_PHOTO_SPACING_S and self._time_since_matched_s < OCCLUSION_TIMEOUT_S
        return (
            self._was_stationary and is_recent and compute_identical_fraction(reference, view) > MIN_UNOCCLUDED_FRACTION
        )

    def _propose_unmatched(self, view: View, previous_view: View | None, spacing_s: float) -> Selection:
        """`previous_view` is None if there is no reference to recover."""
        if not view.is_textured:
            return Selection(Action.REJECT, Reason.TEXTURELESS)
        self._lost_duration_s += spacing_s
        if previous_view:
            if self._lost_duration_s < TRACKING_LOSS_TIMEOUT_S:
                return Selection(Action.REJECT, Reason.LOST)
            # Water has corners that do not persist; without this test, every frame would start a segment.
            is_transient = self._unmatched_reference_count >= MAX_UNMATCHED_REFERENCE_COUNT
            is_video = spacing_s < MIN_PHOTO_SPACING_S
            if is_transient and is_video and not match_views(previous_view, view, (match_by_flow,)):
                return Selection(Action.REJECT, Reason.LOST)
        self._unmatched_reference_count += 1
        return Selection(Action.BRIDGE, Reason.FIRST)

    def _find_bridge_reason(self, observation: Observation, rejection: Selection, config: GateConfig) -> Reason | None:
        """Return the reason, if any, to accept a rejected frame as a bridge that does not become the reference."""
        if self._is_forced:
            return Reason.FORCED
        is_blind = rejection.reason in (Reason.TEXTURELESS, Reason.LOST)
        is_photo = observation.timing.spacing_s >= MIN_PHOTO_SPACING_S
        blind_duration_s = min(self._time_since_accepted_s, self._time_since_matched_s)
        is_due = is_photo or config.blind_interval <= blind_duration_s + TIME_TOLERANCE_S
        if (
            is_blind
            and config.blind_interval
            and is_due
            and MIN_EXPOSED_GREY_LEVEL < observation.view.image.mean() < MAX_EXPOSED_GREY_LEVEL
        ):
            return Reason.BLIND
        if 0 < config.max_interval < self._time_since_accepted_s + observation.timing.interval_s - TIME_TOLERANCE_S:
            return Reason.INTERVAL
        return None
