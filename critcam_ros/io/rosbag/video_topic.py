"""The frames of a bag's H.264 or H.265 topic."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Any

from critcam_ros.errors import InputError
from critcam_ros.io.frames import DataLossMessage, Frame, WarningHandler
from critcam_ros.io.video.packet_stream import PacketDecoder
from critcam_ros.stamps import get_stamp_ns
from critcam_ros.text_files import prefix_errors

_LOG_TIME_HISTORY_LENGTH = 256  # exceeds the decoder's delay, in frames


class VideoTopicDecoder:
    """Decodes one pass over `topic`, and gives each frame the log time of the message that has its stamp."""

    def __init__(self, topic: str, warn: WarningHandler) -> None:
        self._topic = topic
        self._warn = warn
        self._decoder = PacketDecoder(is_live=False)
        self._log_times_ns: deque[tuple[int, int]] = deque(maxlen=_LOG_TIME_HISTORY_LENGTH)  # (stamp, log time)

    def decode_message(self, message: Any, log_ns: int, is_stamped: bool) -> list[Frame]:
        """Return the frames that a message completes. `message` is None if it is corrupt, which is a packet loss."""
        if message is None:
            self._warn(DataLossMessage(f"skipping corrupt messages on {self._topic}"))
            return []
        stamp_ns = get_stamp_ns(message) if is_stamped else log_ns
        if not self._log_times_ns or self._log_times_ns[0][0] != stamp_ns:
            self._log_times_ns.appendleft((stamp_ns, log_ns))
        with prefix_errors(self._topic):
            return self._annotate_frames(self._decoder.decode_message(message, stamp_ns))

    def flush(self) -> list[Frame]:
        """Return the remaining frames. Raises InputError if the topic had no decodable frame."""
        frames = self._annotate_frames(self._decoder.flush())
        if not self._decoder.has_started:
            raise InputError(f"{self._topic} has no decodable frame; expected Annex B data with a keyframe")
        return frames

    def _annotate_frames(self, frames: list[Frame]) -> list[Frame]:
        if frames and (skipped_count := self._decoder.skipped_count):
            self._warn(f"{self._topic} starts between keyframes: its first {skipped_count} frames cannot be decoded")
        if any(frame.error for frame in frames):
            self._warn(DataLossMessage(f"{self._topic} has lost packets: some frames cannot be decoded"))
        return [replace(frame, log_ns=self._find_log_ns(frame.stamp_ns)) for frame in frames]

    def _find_log_ns(self, stamp_ns: int) -> int:
        matches = (log_ns for message_stamp_ns, log_ns in self._log_times_ns if message_stamp_ns == stamp_ns)
        return next(matches, self._log_times_ns[-1][1])
