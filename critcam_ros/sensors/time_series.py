"""Stamped values in bounded memory, and the queue that holds samples back until their frame."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from copy import copy
from typing import Generic, Protocol, TypeVar

MIN_SPACING_NS = 4_000_000  # faster sensors are decimated
MIN_RETAINED_COUNT = 4096  # at least 16 s
MAX_REORDERING_NS = 10**9  # a larger backward step is a restart of the clock
MAX_HOLD_NS = 60_000_000  # a sample this near stands in where there is nothing to interpolate with
MAX_QUEUE_LENGTH = 32_768


class _Stamped(Protocol):
    @property
    def stamp_ns(self) -> int: ...


# The indices of the two samples from which the value at a stamp follows, and the fraction of the way from the first to
# the second, which exceeds 1 for an extrapolation.
Bracket = tuple[int, int, float]
Value = TypeVar("Value")
StampedT = TypeVar("StampedT", bound=_Stamped)


class SampleQueue(Generic[StampedT]):
    """One sensor's pending samples. One thread may append while another reads."""

    def __init__(self) -> None:
        self.samples: deque[StampedT] = deque(maxlen=MAX_QUEUE_LENGTH)

    def pop_until(self, stamp_ns: int) -> list[StampedT]:
        """Remove and return the samples up to `stamp_ns`."""
        samples = self.samples
        due = []
        while samples:
            if samples[0].stamp_ns <= stamp_ns:
                due.append(samples.popleft())
            elif samples[0].stamp_ns > samples[-1].stamp_ns + MAX_REORDERING_NS:
                samples.popleft()  # from before a restart of the clock, or a glitch; it would block the queue
            else:
                break
        return due


class TimeSeries(Generic[Value]):
    """The latest values of one sensor, in the order of their stamps.

    Args:
        max_gap_s: The longest interval between two samples that is interpolated.
        max_extrapolation_s: How far beyond the last sample a value is predicted.
    """

    def __init__(self, max_gap_s: float, max_extrapolation_s: float) -> None:
        self.stamps_ns: list[int] = []
        self.values: list[Value] = []
        self._max_gap_ns = round(max_gap_s * 1e9)
        self._max_extrapolation_ns = round(max_extrapolation_s * 1e9)

    def admit(self, stamp_ns: int) -> bool:
        """Return whether a sample is far enough after the last to be appended. A restarted clock clears the series."""
        if self.stamps_ns and stamp_ns < self.stamps_ns[-1] - MAX_REORDERING_NS:
            self.clear()
        return not self.stamps_ns or stamp_ns >= self.stamps_ns[-1] + MIN_SPACING_NS

    def append(self, stamp_ns: int, value: Value) -> None:
        """Add a sample that `admit` accepted."""
        self.stamps_ns.append(stamp_ns)
        self.values.append(value)
        if len(self.values) > 2 * MIN_RETAINED_COUNT:
            del self.stamps_ns[:MIN_RETAINED_COUNT], self.values[:MIN_RETAINED_COUNT]

    def copy_tail(self) -> TimeSeries[Value]:
        """Return a series of the last two samples."""
        tail = copy(self)
        tail.stamps_ns = self.stamps_ns[-2:]
        tail.values = self.values[-2:]
        return tail

    def clear(self) -> None:
        """Remove all samples."""
        self.stamps_ns.clear()
        self.values.clear()

    def find_bracket(self, stamp_ns: int) -> Bracket | None:
        """Return the samples that give the value at `stamp_ns`, or None if there are none near it."""
        stamps_ns = self.stamps_ns
        index = bisect_left(stamps_ns, stamp_ns)
        last = len(stamps_ns) - 1
        first = index - 1
        second = index
        if 0 < last < index and stamp_ns - stamps_ns[last] <= self._max_extrapolation_ns:
            # The slope is taken over at least the extrapolated interval, so that it does not amplify the noise.
            first = max(bisect_left(stamps_ns, 2 * stamps_ns[last] - stamp_ns) - 1, 0)
            second = last
        if first >= 0 and second <= last and (interval_ns := stamps_ns[second] - stamps_ns[first]) <= self._max_gap_ns:
            return first, second, (stamp_ns - stamps_ns[first]) / interval_ns
        for nearest in (index, index - 1):
            if 0 <= nearest <= last and abs(stamps_ns[nearest] - stamp_ns) <= MAX_HOLD_NS:
                return nearest, nearest, 0.0
        return None
