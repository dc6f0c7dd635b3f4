"""A subscription that adapts to its publisher's topic, type and QoS, and delivers all queued messages at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.validate_topic_name import validate_topic_name

from critcam_ros.errors import InputError
from critcam_ros.sensors.topics import get_type_name

try:
    from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks, SubscriptionEventCallbacks

# The default callbacks warn of a QoS mismatch that `match_publishers` resolves immediately afterwards.
NO_EVENT_CALLBACKS = SubscriptionEventCallbacks(use_default_callbacks=False)
NO_PUBLISHER_EVENT_CALLBACKS = PublisherEventCallbacks(use_default_callbacks=False)


class _PolledGroup(CallbackGroup):
    """Keeps its subscriptions out of the executor's wait set. One wake-up of rclpy costs as much as judging a frame."""

    def can_execute(self, entity: Any) -> bool:
        return False

    def beginning_execution(self, entity: Any) -> bool:
        return False

    def ending_execution(self, entity: Any) -> None:
        pass


class AutoQosSubscription:
    """Subscribes to the first of `topics` that has a publisher.

    Args:
        node: The owner of the subscription.
        topics: Full topic names, in order of preference.
        type_names: The accepted types, with or without their packages; empty for any type that has a header.
        callback: Receives the queued messages, oldest first.
        queue_depth: The depth of the keep-last history, or a function of the message class that returns it.
        accepts_latched: Whether to request the last message of a transient-local publisher.
        keeps_topic: Whether to stay on a topic that has a publisher when a preferred one appears.
        is_polled: Whether messages stay queued until `drain_queue` is called.
        is_raw: Whether `callback` receives serialized messages.
    """

    def __init__(
        self,
        node: Node,
        topics: Sequence[str],
        type_names: Sequence[str],
        callback: Callable[[list[Any]], None],
        queue_depth: int | Callable[[type], int],
        accepts_latched: bool = False,
        keeps_topic: bool = True,
        is_polled: bool = False,
        is_raw: bool = False,
    ) -> None:
        self._node = node
        self._topics = topics
        self._type_names = type_names
        self._callback = callback
        self._queue_depth = queue_depth
        self._accepts_latched = accepts_latched
        self._keeps_topic = keeps_topic
        self._callback_group = _PolledGroup() if is_polled else None
        self._is_raw = is_raw
        self._subscription: Any = None
        self._subscription_key: tuple[str, type, bool, bool] | None = None
        self.topic = topics[0]
        self.is_reliable = True
        self.has_publisher = False
        self.error = ""  # why a published topic cannot be read

    @property
    def message_type(self) -> type | None:
        """The message class, or None before the first subscription."""
        return self._subscription.msg_type if self._subscription else None

    def subscribe_to_default(self, message_type: type, topic: str = "") -> None:
        """Subscribe to `topic`, or else the first, before discovery, so that a bag's first frames are not lost."""
        self._subscribe(topic or self.topic, message_type, is_reliable=True, is_latched=False)

    def match_publishers(self) -> None:
        """Query the publishers, and resubscribe if their topic, type or QoS has changed."""
        self.has_publisher = False
        self.error = ""
        # The current topic comes first, so that a candidate that appears later does not interrupt the stream.
        for topic in dict.fromkeys([self.topic, *self._topics] if self._keeps_topic else self._topics):
            if publishers := self._node.get_publishers_info_by_topic(topic):
                try:
                    message_type = self._resolve_message_type(topic, publishers[0].topic_type)
                except InputError as error:
                    self.error = str(error)
                    continue
                profiles = [publisher.qos_profile for publisher in publishers]
                # A reliable reader does not match a best-effort writer, and a best-effort reader loses large images.
                is_reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles)
                is_latched = all(profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles)
                self._subscribe(topic, message_type, is_reliable, is_latched and self._accepts_latched)
                self.has_publisher = True
                self.error = ""
                return

    def drain_queue(self, taken_messages: Sequence[Any] = ()) -> None:
        """Pass `taken_messages` and all queued messages to the callback."""
        messages = list(taken_messages)
        if subscription := self._subscription:
            # The executor takes one message per iteration, which would hide the number of newer ones.
            with subscription.handle:
                while len(messages) <= subscription.qos_profile.depth and (
                    message_and_info := subscription.handle.take_message(subscription.msg_type, self._is_raw)
                ):
                    messages.append(message_and_info[0])
        if messages:
            self._callback(messages)

    def _resolve_message_type(self, topic: str, type_name: str) -> type:
        package, _, name = type_name.split("/") if type_name.count("/") == 2 else ("", "", type_name)
        if self._type_names and not {type_name, name} & set(self._type_names):
            expected = " or ".join(map(get_type_name, self._type_names))
            raise InputError(f"{topic} carries {type_name}, not {expected}")
        try:
            message_type = getattr(import_module(f"{package}.msg"), name)
        except (ImportError, AttributeError, TypeError):
            raise InputError(f"{topic} carries {type_name}, which is not installed") from None
        if not self._type_names and "header" not in message_type.get_fields_and_field_types():
            raise InputError(f"{topic} carries {type_name}, which has no stamp")
        return message_type

    def _subscribe(self, topic: str, message_type: type, is_reliable: bool, is_latched: bool) -> None:
        key = (topic, message_type, is_reliable, is_latched)
        if key == self._subscription_key:
            return
        if self._subscription:
            self._node.destroy_subscription(self._subscription)
        self._subscription_key = key
        self.topic = topic
        self.is_reliable = is_reliable
        qos = QoSProfile(
            depth=self._queue_depth(message_type) if callable(self._queue_depth) else self._queue_depth,
            reliability=ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if is_latched else DurabilityPolicy.VOLATILE,
        )
        self._subscription = self._node.create_subscription(
            message_type,
            topic,
            lambda message: self.drain_queue([message]),
            qos,
            callback_group=self._callback_group,
            event_callbacks=NO_EVENT_CALLBACKS,
            raw=self._is_raw,
        )


def resolve_topic(node: Node, topic: str) -> str:
    """Return the full, remapped name of a topic from a parameter. An invalid name raises InputError."""
    try:
        validate_topic_name(topic)
        return node.resolve_topic_name(topic)
    except (InvalidTopicNameException, RuntimeError):
        raise InputError(f"{topic!r} is not a valid topic name") from None


def list_topic_types(node: Node) -> dict[str, str]:
    """Return the type of every topic in the graph, by name."""
    return {topic: type_names[0] for topic, type_names in node.get_topic_names_and_types()}


def has_other_publisher(node: Node, topic: str) -> bool:
    """Return whether `topic` is published by a node that does not have the name of `node`."""
    return any(publisher.node_name != node.get_name() for publisher in node.get_publishers_info_by_topic(topic))
