"""Track the reference keyframe, and relocalize against the buffer when it is lost."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from critcam_ros.frontend.alignment import Matches
from critcam_ros.frontend.matching import SUFFICIENT_TRACKED_RATIO, match_by_orb, match_by_sift, match_views
from critcam_ros.frontend.tracking import Tracker
from critcam_ros.frontend.view import View
from critcam_ros.gate.clock import MIN_PHOTO_SPACING_S, FrameTiming
from critcam_ros.gate.keyframe_buffer import Keyframe, KeyframeBuffer

MIN_SIFT_INTERVAL_S = 0.15  # SIFT costs as much as a hundred tracked frames
STATIONARY_SIFT_DELAY_S = 1.0  # added after SIFT found no moving scene behind stationary matches
MAX_DROPOUT_S = 0.7  # a single shorter gap in a video is tracked, not matched like a photo
MAX_WIDE_STEP_SCORE = 3  # unmatched frames after which a time-lapse is taken for video again
RELOCALIZATION_ATTEMPTS_PER_FRAME = 3


class ReferenceTracks(NamedTuple):
    reference: Keyframe | None = None
    matches: Matches | None = None  # from the reference to the frame
    readout_rotation_rad: float | None = None


class ReferenceTracker:
    def __init__(self) -> None:
        self.tracker: Tracker | None = None  # None while there is no reference
        # It rises with each wide step and falls with each unmatched frame. A small step clears it.
        self._wide_step_score = 0
        self._reference_frame = -1
        self._time_since_sift_s = MIN_SIFT_INTERVAL_S
        self._previous_interval_s = math.inf
        self._relocalization_offset = 0

    @property
    def has_wide_steps(self) -> bool:
        """Whether the recent frames were as far apart as photos."""
        return self._wide_step_score > 0

    def get_reference(self, buffer: KeyframeBuffer) -> Keyframe | None:
        """Return the keyframe that is being tracked, if any."""
        return buffer[self._reference_frame] if self.tracker else None

    def track(
        self, view: View, buffer: KeyframeBuffer, timing: FrameTiming, step_rotation: np.ndarray | None = None
    ) -> ReferenceTracks:
        """Return the frame's matches with the reference. An earlier keyframe that matches replaces a lost one.

        `step_rotation` is a gyro's (3, 3) prediction, which maps bearings of the previous frame to this frame's.
        """
        if self.tracker is None:
            return ReferenceTracks()
        self._time_since_sift_s += timing.spacing_s
        may_use_sift = self._time_since_sift_s >= MIN_SIFT_INTERVAL_S
        seed_matchers = (match_by_orb, match_by_sift) if may_use_sift else (match_by_orb,)
        is_dropout = self._previous_interval_s < MIN_PHOTO_SPACING_S and timing.interval_s < MAX_DROPOUT_S
        is_photo = timing.interval_s >= MIN_PHOTO_SPACING_S and not is_dropout
        self._previous_interval_s = timing.interval_s
        matches = self.tracker.track(view, seed_matchers, is_photo, step_rotation)
        if "sift" in view.cache:
            self._time_since_sift_s = -STATIONARY_SIFT_DELAY_S if matches and matches.is_stationary else 0.0
        if matches and self.tracker.is_wide_step:
            self._wide_step_score = min(self._wide_step_score + 1, MAX_WIDE_STEP_SCORE)
        else:
            self._wide_step_score = 0 if matches else max(self._wide_step_score - 1, 0)
        if matches:
            self._relocalization_offset = 0
        elif view.is_textured:
            matches = self._relocalize(view, buffer)
        readout_rotation_rad = self.tracker.estimate_readout_rotation_rad(timing.spacing_s)
        return ReferenceTracks(self.get_reference(buffer), matches, readout_rotation_rad)

    def start(self, keyframe: Keyframe, keep_velocity: bool) -> None:
        """Track a keyframe that is the current frame."""
        self.tracker = Tracker(keyframe.view, self.tracker if keep_velocity else None)
        self._reference_frame = keyframe.frame
        self._relocalization_offset = 0

    def resume(self, keyframe: Keyframe, view: View, matches: Matches) -> None:
        """Track an earlier keyframe, which has `matches` in the current frame `view`."""
        self.tracker = Tracker(keyframe.view)
        self.tracker.update_state(view, matches)
        self.tracker.reset_velocity()
        self._reference_frame = keyframe.frame

    def _relocalize(self, view: View, buffer: KeyframeBuffer) -> Matches | None:
        """Try a few earlier keyframes, newest first, continuing from where the last frame stopped."""
        candidates = list(buffer)[-2::-1]
        start = self._relocalization_offset if self._relocalization_offset < len(candidates) else 0
        self._relocalization_offset = start + RELOCALIZATION_ATTEMPTS_PER_FRAME
        for keyframe in candidates[start : self._relocalization_offset]:
            if keyframe.view.image.shape != view.image.shape:
                continue
            matches = match_views(keyframe.view, view, (match_by_orb,))
            if matches and matches.tracked_ratio >= SUFFICIENT_TRACKED_RATIO:
                self.resume(keyframe, view, matches)
                return matches
        return None
