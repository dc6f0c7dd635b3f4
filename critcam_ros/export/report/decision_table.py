"""The decisions of a run stored by column, in a tenth of the memory that Decision objects would take."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter

from critcam_ros.classification.verdict import Verdict
from critcam_ros.export.path_length import is_candidate
from critcam_ros.gate.decision import Action, Decision, Reason
from critcam_ros.io.timeline import measure_elapsed_times

METRIC_NAMES = ("probability", "overlap", "parallax_deg", "sharpness", "inliers", "D", "K", "V")
LOOKAHEAD_COUNT = 60  # the longest run of glitched stamps


class DecisionTable:
    """One row per decision. `times_s` start at 0 and continue across glitched stamps and clock restarts."""

    def __init__(self, decisions: Iterable[Decision]) -> None:
        self.frames = array("q")
        self.times_s = array("d")
        self.verdicts: list[Verdict] = []
        self.actions: list[Action] = []
        self.reasons: list[Reason] = []
        self.metrics = {name: array("f") for name in METRIC_NAMES}  # NaN where not measured
        self.candidates: list[Decision] = []  # accepted, or rejected only by --count
        timed_decisions = measure_elapsed_times(decisions, attrgetter("stamp_ns"), lookahead_count=LOOKAHEAD_COUNT)
        for decision, elapsed_ns in timed_decisions:
            self.frames.append(decision.frame)
            self.times_s.append(elapsed_ns / 1e9)
            self.verdicts.append(decision.verdict)
            self.actions.append(decision.action)
            self.reasons.append(decision.reason)
            for name, column in self.metrics.items():
                value = getattr(decision, name)
                column.append(math.nan if value is None else value)
            if is_candidate(decision):
                self.candidates.append(decision)
        self.accepted = {decision.frame: decision for decision in self.candidates if decision.accepted}

    def __len__(self) -> int:
        return len(self.frames)

    def find_row_index(self, frame: int) -> int:
        """Return the first row from `frame` on. A recording may start at any frame, and may have lost rows."""
        return bisect_left(self.frames, frame)

    def get_time_s(self, frame: int) -> float:
        """Return the time of a frame since the first row."""
        return self.times_s[self.find_row_index(frame)]
