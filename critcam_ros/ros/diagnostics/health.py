"""The node's status on /diagnostics, including the cause when no frames arrive."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from critcam_ros.gate.decision import Action, Decision
from critcam_ros.ros.dds_profile import describe_loss_remedy
from critcam_ros.ros.diagnostics.advice import PAUSED, Advice, Adviser
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.diagnostics.frame_loss import FrameLossEstimator
from critcam_ros.ros.image_input import IMAGE_TYPES, ImageInput
from critcam_ros.ros.messages import make_key_values
from critcam_ros.ros.subscription import has_other_publisher, list_topic_types

IMAGE_TIMEOUT_S = 3.5  # discovery may have to wait for the announcement that Fast DDS repeats every 3 s
MIN_REPORTED_LOSS_FRACTION = 0.1
MAX_LISTED_TOPIC_COUNT = 8


class HealthReporter:
    """Counts arrivals and decisions, and publishes the counts with the active faults."""

    def __init__(self, node: Node, image_input: ImageInput, fault_log: FaultLog) -> None:
        self._node = node
        self._image_input = image_input
        self._image_subscription = image_input.subscription
        self._fault_log = fault_log
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._loss_estimator = FrameLossEstimator()
        self._adviser = Adviser()
        self._publish_time_s = time.monotonic()
        self._action_counts: Counter[Action] = Counter()
        self._published_decision_count = 0
        self._skipped_count = 0
        self._segment = 0
        self._hardware_id = ""

    def add_arrival(self, stamp_ns: int) -> None:
        self._loss_estimator.add_stamp(stamp_ns)

    def add_decision(self, decision: Decision, frame_id: str, skipped_count: int) -> None:
        """Count a decision, and the `skipped_count` frames that were skipped since the previous one."""
        self._action_counts[decision.action] += 1
        self._skipped_count += skipped_count
        self._segment = decision.segment
        self._hardware_id = frame_id
        self._adviser.add_decision(decision)

    def get_advice(self) -> Advice:
        return self._adviser.get_advice()

    def publish_status(self, extra_values: Mapping[str, Any], is_enabled: bool) -> None:
        self._check_arrivals()
        advice = self.get_advice() if is_enabled else PAUSED
        faults = self._fault_log.get_active_faults()
        messages = [fault.message for fault in faults]
        level = DiagnosticStatus.WARN if faults or advice.is_warning else DiagnosticStatus.OK
        if advice.is_warning or not faults or not is_enabled:
            messages.append(advice.text)
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if any(fault.is_error for fault in faults) else level,
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: gate",
            message="; ".join(messages),
            hardware_id=self._hardware_id or self._image_subscription.topic,
            values=make_key_values(
                {**self._collect_statistics(), "enabled": is_enabled, "advice": advice.text, **extra_values}
            ),
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _collect_statistics(self) -> dict[str, Any]:
        """Return the counters, and the decision rate since the previous call."""
        now_s = time.monotonic()
        decision_count = self._action_counts.total()
        rate_hz = (decision_count - self._published_decision_count) / max(now_s - self._publish_time_s, 1e-3)
        self._publish_time_s = now_s
        self._published_decision_count = decision_count
        return {
            "image topic": self._image_subscription.topic,
            "reliability": "reliable" if self._image_subscription.is_reliable else "best effort",
            "judged per second": round(rate_hz, 1),
            "received": self._loss_estimator.received_count,
            "judged": decision_count,
            "skipped": self._skipped_count,
            "lost in transport (estimate)": self._loss_estimator.lost_count,
            "keyframes": self._action_counts[Action.KEYFRAME],
            "bridges": self._action_counts[Action.BRIDGE],
            "segment": self._segment,
        }

    def _check_arrivals(self) -> None:
        loss_fraction = self._loss_estimator.estimate_loss()
        if time.monotonic() - self._image_input.arrival_time_s >= IMAGE_TIMEOUT_S:
            message = f"no images: {self._describe_timeout_cause()}. Image topics: {self._list_image_topics()}"
            self._fault_log.report_error("timeout", message)
            return
        self._fault_log.clear_fault("timeout")
        if loss_fraction >= MIN_REPORTED_LOSS_FRACTION:
            subscription = self._image_subscription
            message = f"estimated frame loss on {subscription.topic}: {loss_fraction:.0%}"
            if subscription.is_reliable:
                self._fault_log.report_warning("loss", f"{message}; check the driver and the network")
            else:
                self._fault_log.report_error("loss", f"{message}; {describe_loss_remedy()}")

    def _describe_timeout_cause(self) -> str:
        subscription = self._image_subscription
        has_received = self._loss_estimator.received_count > 0
        if subscription.error:
            return subscription.error
        if not subscription.has_publisher:
            return f"nothing publishes {subscription.topic}{' any more' if has_received else ''}"
        cause = f"{subscription.topic} has a publisher, but {'has stopped' if has_received else 'is silent'}"
        if not subscription.is_reliable:
            cause += f" or its best-effort images are lost: {describe_loss_remedy()}"
        return cause

    def _list_image_topics(self) -> str:
        """Return the published image topics as text, most similar to the subscribed one first."""
        topics = [
            topic
            for topic, message_type in list_topic_types(self._node).items()
            if message_type in IMAGE_TYPES and has_other_publisher(self._node, topic)
        ]
        listed_topics = get_close_matches(self._image_subscription.topic, topics, MAX_LISTED_TOPIC_COUNT, cutoff=0)
        if len(topics) > MAX_LISTED_TOPIC_COUNT:
            listed_topics.append("...")
        return ", ".join(listed_topics) or "none"
