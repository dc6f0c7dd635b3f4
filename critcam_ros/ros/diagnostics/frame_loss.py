"""Estimates the number of lost frames from the intervals between the stamps of the received ones."""

from __future__ import annotations

import statistics
from collections import deque
from collections.abc import Iterable

WINDOW_LENGTH = 60  # the number of intervals from which the frame period is estimated
MIN_INTERVAL_COUNT = 8
MAX_INTERVAL_NS = 5 * 10**9  # a longer interval is a stopped camera or a clock jump, not a loss


class FrameLossEstimator:
    def __init__(self) -> None:
        self.received_count = 0
        self.lost_count = 0
        self._previous_stamp_ns: int | None = None
        self._window_intervals_ns: deque[int] = deque(maxlen=WINDOW_LENGTH)
        self._new_intervals_ns: list[int] = []  # not yet counted in `lost_count`

    def add_stamp(self, stamp_ns: int) -> None:
        self.received_count += 1
        if self._previous_stamp_ns is not None and 0 < stamp_ns - self._previous_stamp_ns < MAX_INTERVAL_NS:
            self._new_intervals_ns.append(stamp_ns - self._previous_stamp_ns)
        self._previous_stamp_ns = stamp_ns

    def estimate_loss(self) -> float:
        """Update `lost_count`, and return the fraction of frames lost over the last WINDOW_LENGTH intervals."""
        if len(self._window_intervals_ns) + len(self._new_intervals_ns) < MIN_INTERVAL_COUNT:
            return 0.0
        self._window_intervals_ns.extend(self._new_intervals_ns)
        period_ns = self._estimate_period_ns()
        self.lost_count += _count_missing_frames(self._new_intervals_ns, period_ns)
        self._new_intervals_ns.clear()
        missing_count = _count_missing_frames(self._window_intervals_ns, period_ns)
        return missing_count / (missing_count + len(self._window_intervals_ns))

    def _estimate_period_ns(self) -> float:
        # The lower quartile is one period even if most frames are lost. Averaging near it removes the jitter.
        intervals_ns = self._window_intervals_ns
        lower_quartile_ns = sorted(intervals_ns)[len(intervals_ns) // 4]
        return statistics.fmean(interval_ns for interval_ns in intervals_ns if interval_ns < 1.75 * lower_quartile_ns)


def _count_missing_frames(intervals_ns: Iterable[int], period_ns: float) -> int:
    # A late stamp gives a long interval and then a short one. The terms are signed, so that the two cancel.
    return max(0, sum(round(interval_ns / period_ns) - 1 for interval_ns in intervals_ns))
