"""The GPS fix of each frame of a bag, whichever clocks stamped the frames and the fixes."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from critcam_ros.io.gps import MAX_FIX_AGE_NS, GpsFix, interpolate_fix, parse_nav_sat_fix
from critcam_ros.io.timeline import repair_stamps
from critcam_ros.stamps import get_stamp_ns

# A log time that goes back by this much starts an epoch: the recorder's clock restarted, or another bag begins.
MIN_FIX_RESTART_NS = 10**9
MIN_FRAME_RESTART_NS = MIN_FIX_RESTART_NS // 2  # smaller, so that the frames detect every restart that the fixes do

Item = TypeVar("Item")


class _LoggedFix(NamedTuple):
    log_ns: int
    stamp_ns: int
    fix: GpsFix


_get_log_ns = attrgetter("log_ns")


def repair_message_times(records: Iterable[tuple[Item, int, int]]) -> Iterator[tuple[Item, int, int]]:
    """Yield each (item, log time, stamp) without glitches. A converter copies a glitched stamp to the log time."""
    stamped_records = repair_stamps(records, lambda record: record[2])
    for (record, stamp_ns), log_ns in repair_stamps(stamped_records, lambda entry: entry[0][1]):
        yield record[0], log_ns, stamp_ns


class GpsTrack:
    """Finds the fixes around a frame by log time, and refines the result by stamp where the two share a clock.

    `messages` are the (topic, log time, NavSatFix) of a separate pass over the bag, because converters write one
    topic after another. They are read only as far as needed.
    """

    def __init__(self, messages: Iterable[tuple[str, int, Any]]) -> None:
        records = ((parse_nav_sat_fix(message), log_ns, get_stamp_ns(message)) for _, log_ns, message in messages)
        self._unread_records = repair_message_times(record for record in records if record[0])
        self._epochs: list[list[_LoggedFix]] = [[]]  # the current one and at most one more, each sorted by log time
        self._previous_log_ns: int | None = None

    def find_fix(self, log_ns: int, stamp_ns: int) -> GpsFix | None:
        """Return the position of the frame with this log time and stamp. Frames must be given in order."""
        if self._previous_log_ns is not None and log_ns < self._previous_log_ns - MIN_FRAME_RESTART_NS:
            self._read_until(lambda _: False)
            self._epochs = self._epochs[-1:]
        self._previous_log_ns = log_ns
        self._read_until(lambda entry: entry.log_ns >= log_ns + 2 * MAX_FIX_AGE_NS)
        fixes = self._epochs[0]
        if not fixes:
            return None
        index = bisect_left(fixes, log_ns, key=_get_log_ns)
        before, after = _get_neighbours(fixes, index)
        clock_offset_ns = _interpolate_stamp_ns(log_ns, before, after) - stamp_ns
        if after.stamp_ns < before.stamp_ns or abs(clock_offset_ns) >= MAX_FIX_AGE_NS:
            return interpolate_fix(log_ns, (before.log_ns, before.fix), (after.log_ns, after.fix))
        before, after = _get_neighbours(fixes, _seek_stamp(fixes, index, stamp_ns))
        return interpolate_fix(stamp_ns, (before.stamp_ns, before.fix), (after.stamp_ns, after.fix))

    def _read_until(self, is_sufficient: Callable[[_LoggedFix], bool]) -> None:
        """Read until the latest fix is sufficient, or the epoch ends."""
        fixes = self._epochs[0]
        while len(self._epochs) == 1 and not (fixes and is_sufficient(fixes[-1])):
            fix, log_ns, stamp_ns = next(self._unread_records, (None, 0, 0))
            if fix is None:
                return
            if fixes and log_ns < fixes[-1].log_ns - MIN_FIX_RESTART_NS:
                self._epochs.append([])
            insort(self._epochs[-1], _LoggedFix(log_ns, stamp_ns, fix), key=_get_log_ns)


def _get_neighbours(fixes: list[_LoggedFix], index: int) -> tuple[_LoggedFix, _LoggedFix]:
    """Return the fixes at `index` - 1 and `index`; at either end of the list, the same one twice."""
    return fixes[max(index - 1, 0)], fixes[min(index, len(fixes) - 1)]


def _interpolate_stamp_ns(log_ns: int, before: _LoggedFix, after: _LoggedFix) -> int:
    """Return the time of the receiver's clock at `log_ns`."""
    log_step_ns = after.log_ns - before.log_ns
    if not log_step_ns:
        return before.stamp_ns + log_ns - before.log_ns
    return before.stamp_ns + (after.stamp_ns - before.stamp_ns) * (log_ns - before.log_ns) // log_step_ns


def _seek_stamp(fixes: list[_LoggedFix], index: int, stamp_ns: int) -> int:
    """Return the insertion index of `stamp_ns`, searching from `index` and never across a restart of the stamps."""

    def is_ordered(later_index: int) -> bool:
        earlier, later = _get_neighbours(fixes, later_index)
        return earlier.stamp_ns <= later.stamp_ns

    while index > 0 and fixes[index - 1].stamp_ns > stamp_ns and is_ordered(index - 1):
        index -= 1
    while index < len(fixes) and fixes[index].stamp_ns < stamp_ns and is_ordered(index + 1):
        index += 1
    return index
