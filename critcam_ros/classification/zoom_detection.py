"""Distinguish zoom and digital stabilisation from translation, using the scene's depth at the last keyframe."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Rejection, Verdict, classify_zero_baseline
from critcam_ros.frontend.alignment import Matches, apply_homography
from critcam_ros.frontend.view import View
from critcam_ros.geometry.robust import compute_quantile

MIN_OFF_PLANE_SIGMAS = 5.0
MIN_PARALLAX_DEFICIT_FACTOR = 3.0
MIN_MATCHED_FRACTION = 0.75
MIN_ZOOM_FORWARD_FRACTION = 0.9
MAX_STABILISATION_BASELINE_RATIO = 0.1  # the margin that a stabiliser crops


@dataclass(frozen=True)
class ZoomDetector:
    """An image warp is equivalent to translation over a plane, which a scene of known depth variation rules out."""

    off_plane_px_per_baseline: float = 0.0  # 0 while the scene is not known to be non-planar

    @classmethod
    def from_keyframe(cls, estimate: PairEstimate) -> ZoomDetector:
        """Return the detector for the scene that a `good` estimate measured."""
        off_plane_px = _measure_off_plane_px(estimate.matches) if estimate.matches else 0.0
        if not off_plane_px > MIN_OFF_PLANE_SIGMAS * estimate.features["noise_px"]:
            return cls()
        return cls(off_plane_px / max(estimate.baseline, 0.02))

    def filter_estimate(self, reference: View, estimate: PairEstimate) -> PairEstimate:
        """Return `estimate`, reclassified as critical if its baseline is an image warp."""
        if estimate.verdict != Verdict.GOOD or not self._is_image_warp(reference, estimate):
            return estimate
        verdict = classify_zero_baseline(estimate.features["rotation_deg"])
        return replace(estimate, verdict=verdict, rejected_by=Rejection.IMAGE_WARP)

    def _is_image_warp(self, reference: View, estimate: PairEstimate) -> bool:
        if not self.off_plane_px_per_baseline or not estimate.matches or estimate.overlap is None:
            return False
        # A guessed lens inflates `noise_px` until true parallax passes for noise. The classifier rejects its warps.
        if reference.camera.source == "guess":
            return False
        is_axial = estimate.features["forward"] >= MIN_ZOOM_FORWARD_FRACTION
        if not is_axial and estimate.baseline > MAX_STABILISATION_BASELINE_RATIO:
            return False
        # The parallax must be absent from the whole view, not only from the points that are still tracked.
        if len(estimate.matches) < MIN_MATCHED_FRACTION * estimate.overlap * len(reference.corners):
            return False
        expected_px = self.off_plane_px_per_baseline * estimate.baseline
        limit_px = min(MIN_OFF_PLANE_SIGMAS * estimate.features["noise_px"], expected_px / MIN_PARALLAX_DEFICIT_FACTOR)
        return _measure_off_plane_px(estimate.matches) < limit_px


def _measure_off_plane_px(matches: Matches) -> float:
    return compute_quantile(
        np.abs(apply_homography(matches.first, matches.homography) - matches.second).max(axis=1), 0.8
    )
