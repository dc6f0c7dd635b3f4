"""The frames that have been received and not yet processed."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator

from critcam_ros.ros.calibration import CalibrationSource
from critcam_ros.ros.image_input import ReceivedFrame
from critcam_ros.ros.priors import PriorInput

QUEUE_DEPTHS = {"latest": 16, "all": 300}  # in DDS
MAX_BACKLOG_LENGTH = 2 * QUEUE_DEPTHS["all"]  # a full queue can arrive while another is being processed
CAMERA_INFO_TIMEOUT_S = 0.5  # the longest wait of the first frames for their CameraInfo
# With `queue: all`. Fast DDS retransmits a CameraInfo that large images have displaced only after 3 s.
CAMERA_INFO_RETRANSMISSION_TIMEOUT_S = 7.0
SAMPLE_TIMEOUT_S = 0.5  # with `queue: all`, the longest wait of a frame for sensor samples, from its arrival


class FrameQueue:
    """Applies the `queue` parameter, and holds a frame back while its calibration or sensor samples are due."""

    def __init__(self, mode: str, calibration: CalibrationSource, priors: PriorInput) -> None:
        self._keeps_all = mode == "all"
        self._calibration = calibration
        self._priors = priors
        self._frames: deque[ReceivedFrame] = deque()
        self._skipped_count = 0  # since the previous frame was popped
        self.is_starting = True  # the frames wait for the first CameraInfo
        self.newest_stamp_ns = 0

    def __len__(self) -> int:
        return len(self._frames)

    def add_frame(self, received: ReceivedFrame) -> None:
        self._frames.append(received)
        self.newest_stamp_ns = received.frame.stamp_ns
        max_length = MAX_BACKLOG_LENGTH if self._keeps_all or self.is_starting else 1
        while len(self._frames) > max_length:
            self._frames.popleft()
            self._skipped_count += 1

    def pop_ready_frames(self) -> Iterator[tuple[ReceivedFrame, int]]:
        """Yield each frame that need not wait, with the number of frames skipped before it."""
        self.is_starting = self.is_starting and (not self._frames or self._awaits_calibration())
        while self._frames and not self.is_starting:
            self._priors.drain_queues()
            if self._keeps_all and self._awaits_samples(self._frames[0]):
                return
            skipped_count = self._skipped_count
            self._skipped_count = 0
            yield self._frames.popleft(), skipped_count

    def _awaits_calibration(self) -> bool:
        """Return whether the first frames still wait for a CameraInfo, which drivers send after them."""
        subscription = self._calibration.subscription
        subscription.drain_queue()
        awaits_retransmission = self._keeps_all and subscription.has_publisher
        timeout_s = CAMERA_INFO_RETRANSMISSION_TIMEOUT_S if awaits_retransmission else CAMERA_INFO_TIMEOUT_S
        has_timed_out = time.monotonic() - self._frames[0].arrival_time_s >= timeout_s
        return not (self._calibration.is_available or has_timed_out or len(self._frames) >= QUEUE_DEPTHS["all"])

    def _awaits_samples(self, received: ReceivedFrame) -> bool:
        has_timed_out = time.monotonic() - received.arrival_time_s >= SAMPLE_TIMEOUT_S
        return not has_timed_out and self._priors.awaits_samples(received.frame.stamp_ns)
