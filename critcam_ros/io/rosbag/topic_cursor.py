"""A topic that is read in step with a bag's frames, in a pass of its own: converters write one topic after another."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from critcam_ros.io.rosbag.gps_track import MIN_FIX_RESTART_NS, MIN_FRAME_RESTART_NS

MAX_CLOCK_DIFFERENCE_NS = 2 * 10**9  # beyond it, log times decide the order instead of stamps

Item = TypeVar("Item")


class TopicCursor(Generic[Item]):
    """`records` are the (item, log time, stamp) of one topic in file order, with times in nanoseconds."""

    def __init__(self, records: Iterable[tuple[Item, int, int]]) -> None:
        self._records = iter(records)
        self._next_record = next(self._records, None)
        self._epoch_lead = 0  # the restarts of the log time that this topic has passed, less those of the frames
        self._frame_log_ns: int | None = None

    @property
    def next_item(self) -> Item | None:
        """The first item that has not been read."""
        return self._next_record[0] if self._next_record else None

    def read_until(self, frame_log_ns: int, stamp_ns: int) -> Iterator[Item]:
        """Yield the unread items up to `stamp_ns`, for the frame with this log time. Frames must be given in order."""
        if self._frame_log_ns is not None and frame_log_ns < self._frame_log_ns - MIN_FRAME_RESTART_NS:
            self._epoch_lead = max(self._epoch_lead - 1, -1)
        self._frame_log_ns = frame_log_ns
        while self._next_record and self._is_due(*self._next_record[1:], frame_log_ns, stamp_ns):
            item, log_ns, _ = self._next_record
            self._next_record = next(self._records, None)
            if self._next_record and self._next_record[1] < log_ns - MIN_FIX_RESTART_NS:
                self._epoch_lead += 1
            yield item

    def _is_due(self, log_ns: int, stamp_ns: int, frame_log_ns: int, max_stamp_ns: int) -> bool:
        if self._epoch_lead:
            return self._epoch_lead < 0
        if abs(stamp_ns - max_stamp_ns) > MAX_CLOCK_DIFFERENCE_NS:  # a gap, a restart or another clock
            return log_ns <= frame_log_ns
        return stamp_ns <= max_stamp_ns
