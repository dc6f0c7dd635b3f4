"""The NavSatFix subscriptions, whose fixes are the keyframes' geotags and a motion prior."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from rclpy.node import Node

from critcam_ros.io.gps import MAX_FIX_AGE_NS, GpsTopicSelector
from critcam_ros.ros.subscription import AutoQosSubscription, resolve_topic
from critcam_ros.sensors.samples import GpsSample
from critcam_ros.stamps import get_stamp_ns

FIX_TYPE = "sensor_msgs/msg/NavSatFix"
FIX_BUFFER_CAPACITY = 500


class GpsInput:
    """Subscribes to `gps_topic` or, if that is empty, to every NavSatFix topic in the node's namespace.

    `callback`, if given, receives the fixes of the topic that `fixes` has selected.
    """

    def __init__(self, node: Node, gps_topic: str, callback: Callable[[GpsSample], None] | None) -> None:
        self._node = node
        self._callback = callback
        self._is_automatic = not gps_topic
        self._logged_topic: str | None = None
        self.fixes = GpsTopicSelector(FIX_BUFFER_CAPACITY)
        self.subscriptions: dict[str, AutoQosSubscription] = {}
        if gps_topic:
            self._add_subscription(resolve_topic(node, gps_topic))

    def match_publishers(self, message_types: Mapping[str, str]) -> None:
        """Update the subscriptions. `message_types` maps the names of all topics to their types."""
        prefix = self._node.get_namespace().rstrip("/") + "/"
        for topic, message_type in message_types.items() if self._is_automatic else ():
            if message_type == FIX_TYPE and topic.startswith(prefix) and topic not in self.subscriptions:
                self._add_subscription(topic)
        for subscription in self.subscriptions.values():
            subscription.match_publishers()
        if self.fixes.topic != self._logged_topic:
            self._logged_topic = self.fixes.topic
            self._node.get_logger().info(f"using GPS from {self.fixes.topic}")

    def drain_queues(self) -> None:
        for subscription in self.subscriptions.values():
            subscription.drain_queue()

    def describe_missing_fixes(self) -> str:
        """Return why keyframes have no position; empty if there is no GPS topic."""
        errors = [subscription.error for subscription in self.subscriptions.values() if subscription.error]
        if errors or not self.subscriptions:
            return "; ".join(errors)
        topics = self.fixes.topic or " or ".join(self.subscriptions)
        return f"{topics} has no fix within {MAX_FIX_AGE_NS / 1e9:g} s of their stamps"

    def _add_subscription(self, topic: str) -> None:
        self.subscriptions[topic] = AutoQosSubscription(
            self._node, [topic], [FIX_TYPE], partial(self._receive_fixes, topic), FIX_BUFFER_CAPACITY, is_polled=True
        )

    def _receive_fixes(self, topic: str, messages: list[Any]) -> None:
        for message in messages:
            stamp_ns = get_stamp_ns(message)
            fix = self.fixes.add_message(topic, stamp_ns, message)
            if fix and self._callback:
                self._callback(fix.to_sample(stamp_ns))
