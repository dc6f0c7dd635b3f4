"""Forwards and records the depth image, second camera's image or other message that matches each accepted frame."""

from __future__ import annotations

from collections import deque
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image

from critcam_ros.camera.camera_info import get_frame_id, is_rectified
from critcam_ros.camera.selection import CameraSelector
from critcam_ros.errors import InputError
from critcam_ros.gate.decision import Decision
from critcam_ros.io.companions import Companion, compute_match_tolerance_ns, parse_companion_image
from critcam_ros.ros.calibration import CalibrationSource
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.publishers import KEYFRAME_QUEUE_DEPTH
from critcam_ros.ros.recording import LiveRecorder
from critcam_ros.ros.subscription import AutoQosSubscription
from critcam_ros.stamps import get_stamp_ns

MAX_PENDING_FRAME_COUNT = 100
STAMP_HISTORY_LENGTH = 8  # from which the companion's period is estimated
CLOCK_RESET_THRESHOLD_NS = 10**9  # a larger step back in the stamps is a clock reset, not reordering


class CompanionForwarder:
    """Republishes, unmodified, the message nearest in stamp to each accepted frame. Either may arrive first.

    If the message is an image, `recorder` also receives it, with the calibration on its own CameraInfo topic.
    """

    def __init__(
        self, node: Node, topic: str, queue_depth: int, tolerance_s: float, recorder: LiveRecorder, fault_log: FaultLog
    ) -> None:
        self._node = node
        self._queue_depth = queue_depth
        self._tolerance_s = tolerance_s
        self._recorder = recorder
        self._fault_log = fault_log
        self._publisher: Any = None
        self._calibration: CalibrationSource | None = None  # only of an image topic
        self._messages: deque[tuple[int, Any]] = deque(maxlen=4 * queue_depth)  # with their stamps in nanoseconds
        self._recent_stamps_ns: deque[int] = deque(maxlen=STAMP_HISTORY_LENGTH)
        self._pending_decisions: deque[Decision] = deque(maxlen=MAX_PENDING_FRAME_COUNT)  # of accepted frames
        self._latest_frame_stamp_ns = 0
        self._is_idle = False  # a frame has waited since the previous report, and no message has arrived
        self._accepted_count = 0
        self._forwarded_count = 0
        self._mismatch = ""  # why the last accepted frame has no companion
        self._subscription = AutoQosSubscription(node, [topic], [], self._receive_messages, queue_depth)

    def set_tolerance(self, tolerance_s: float) -> None:
        self._tolerance_s = tolerance_s

    def add_decision(self, decision: Decision) -> None:
        """Forward the match of an accepted frame, now or on its arrival, and drop messages too old to match."""
        if decision.stamp_ns < self._latest_frame_stamp_ns:
            self._forward_matches(waits_for_later_message=False)
        self._latest_frame_stamp_ns = decision.stamp_ns
        if decision.accepted:
            self._accepted_count += 1
            self._pending_decisions.append(decision)
            self._forward_matches(waits_for_later_message=True)
        oldest_decision = self._pending_decisions[0] if self._pending_decisions else decision
        while len(self._messages) > 1 and self._messages[1][0] <= oldest_decision.stamp_ns:
            self._messages.popleft()

    def report_status(self) -> dict[str, Any]:
        """Report a missing match as a fault, and return the values for /diagnostics. To be called periodically."""
        if self._is_idle:  # no nearer message will arrive
            self._forward_matches(waits_for_later_message=False)
        self._is_idle = bool(self._pending_decisions)
        topic = self._subscription.topic
        if message := self._subscription.error or self._mismatch:
            self._fault_log.report_warning(topic, message)
        return {f"forwarded from {topic}": f"{self._forwarded_count} of {self._accepted_count}"}

    def match_publishers(self) -> None:
        """Update the subscriptions, and advertise the output topic with the input's message type."""
        self._subscription.match_publishers()
        topic = self._subscription.topic
        message_type = self._subscription.message_type
        if message_type and not (self._publisher and self._publisher.msg_type is message_type):
            if self._publisher:
                self._node.destroy_publisher(self._publisher)
            self._messages.clear()
            self._publisher = self._node.create_publisher(message_type, f"~/companion{topic}", KEYFRAME_QUEUE_DEPTH)
        if message_type in (Image, CompressedImage) and not self._calibration:
            selector = CameraSelector(is_rectified(topic), None)
            self._calibration = CalibrationSource(
                self._node, topic, selector, self._queue_depth, self._fault_log, is_companion=True
            )
        if self._calibration:
            self._calibration.subscription.match_publishers()

    def close(self) -> None:
        """Match the accepted frames that still wait for a later message."""
        self._subscription.drain_queue()
        self._forward_matches(waits_for_later_message=False)

    def _receive_messages(self, messages: list[Any]) -> None:
        self._is_idle = False
        for message in messages:
            stamp_ns = get_stamp_ns(message)
            if self._messages and stamp_ns < self._messages[-1][0] - CLOCK_RESET_THRESHOLD_NS:
                self._messages.clear()
                self._recent_stamps_ns.clear()
            self._messages.append((stamp_ns, message))
            self._recent_stamps_ns.append(stamp_ns)
            self._forward_matches(waits_for_later_message=True)

    def _forward_matches(self, waits_for_later_message: bool) -> None:
        while self._pending_decisions:
            frame_ns = self._pending_decisions[0].stamp_ns
            if waits_for_later_message and not (self._messages and self._messages[-1][0] >= frame_ns):
                return
            decision = self._pending_decisions.popleft()
            stamp_ns, message = min(self._messages, key=lambda entry: abs(entry[0] - frame_ns), default=(0, None))
            tolerance_ns = compute_match_tolerance_ns(self._recent_stamps_ns, self._tolerance_s)
            if message is None or abs(stamp_ns - frame_ns) > tolerance_ns:
                tolerance = f"companion_tolerance ({tolerance_ns / 1e9:.3g} s)"
                self._mismatch = (
                    f"{self._subscription.topic} had no message within {tolerance} of the last accepted frame"
                )
                continue
            self._mismatch = ""
            self._publisher.publish(message)
            self._forwarded_count += 1
            if self._calibration and self._recorder.is_recording and isinstance(message, Image | CompressedImage):
                self._record_image(decision.frame, stamp_ns, message, self._calibration)

    def _record_image(self, frame: int, stamp_ns: int, message: Any, calibration: CalibrationSource) -> None:
        topic = self._subscription.topic
        try:
            image = parse_companion_image(message, topic)
        except InputError as error:
            self._fault_log.report_warning(topic, f"{topic} is not recorded: {error}")
            return
        camera = calibration.select_camera(stamp_ns, get_frame_id(message), image.size)
        self._recorder.record_companion(frame, Companion(topic, stamp_ns, image, camera))
