"""The subscriptions to odometry, the IMU, GPS and static transforms, which give the gate its motion priors."""

from __future__ import annotations

import struct
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any

from rclpy.node import Node

from critcam_ros.config.node_config import NodeConfig
from critcam_ros.errors import InputError
from critcam_ros.gate.decision import Decision
from critcam_ros.gate.gate import Gate
from critcam_ros.ros.cdr import parse_sensor_message
from critcam_ros.ros.diagnostics.fault_log import FaultLog
from critcam_ros.ros.gps import GpsInput
from critcam_ros.ros.subscription import AutoQosSubscription, has_other_publisher, list_topic_types, resolve_topic
from critcam_ros.sensors.messages import SampleConverter
from critcam_ros.sensors.samples import SAMPLE_LOOKAHEAD_NS, MountingSample, PoseSample, Sample
from critcam_ros.sensors.status import FramePose, PriorState, SensorStatus
from critcam_ros.sensors.topics import (
    IMU_TYPES,
    ODOMETRY_TYPES,
    TF_TYPES,
    describe_unused_topics,
    rank_imu_topics,
    rank_odometry_topics,
)

SENSOR_QUEUE_DEPTH = 2000  # the queues are drained at least once a second
STATIC_TF_QUEUE_DEPTH = 100
MAX_HELD_SAMPLE_COUNT = 20_000  # of each type: a 1 kHz IMU behind a full backlog of images
MAX_SENSOR_SKEW_NS = 2 * 10**9  # a sensor that is further from the newest image is late, or on another clock


class PriorInput:
    """Polls the sensors' topics, so that a 200 Hz IMU does not wake the executor, and feeds `gate` in stamp order."""

    def __init__(self, node: Node, gate: Gate, config: NodeConfig, fault_log: FaultLog) -> None:
        self._node = node
        self._gate = gate
        self._odometry_topic = config.odometry_topic
        self._imu_topic = config.imu_topic
        self._use_priors = config.use_priors
        self._fault_log = fault_log
        self._converter = SampleConverter()
        self._held_samples: dict[type, deque[Any]] = {}  # by type, oldest first
        self._newest_stamps_ns: dict[type, int] = {}
        self._newest_image_stamp_ns = 0
        self._statuses: dict[str, SensorStatus] = {}  # by sensor, of the latest frame
        self._failed_statuses: dict[str, SensorStatus] = {}  # since the previous report
        self._has_decision = False
        self._sample_counts: Counter[str] = Counter()  # by topic, from its first message on
        self._unused_topic_lines: list[str] = []
        self.gps = GpsInput(node, config.gps_topic, self._hold_sample if config.use_priors else None)
        self._subscriptions = {
            name: self._subscribe(resolve_topic(node, topic), type_names, SENSOR_QUEUE_DEPTH)
            for name, topic, type_names in (
                ("odometry_topic", config.odometry_topic, ODOMETRY_TYPES),
                ("imu_topic", config.imu_topic, IMU_TYPES),
            )
            if topic and config.use_priors
        }
        self._tf_subscription = None
        if self._subscriptions:
            tf_topic = node.resolve_topic_name("/tf_static")
            self._tf_subscription = self._subscribe(tf_topic, TF_TYPES, STATIC_TF_QUEUE_DEPTH, accepts_latched=True)

    def match_publishers(self) -> None:
        """Update the subscriptions, and log the sensor topics that are present and unused."""
        message_types = list_topic_types(self._node)
        self.gps.match_publishers(message_types)
        for subscription in filter(None, (*self._subscriptions.values(), self._tf_subscription)):
            subscription.match_publishers()
        if self._use_priors:
            self._log_unused_topics(message_types)

    def drain_queues(self) -> None:
        """Take all queued messages. Their samples are held until `feed_gate` needs them."""
        self.gps.drain_queues()
        for subscription in filter(None, (self._tf_subscription, *self._subscriptions.values())):
            subscription.drain_queue()

    def awaits_samples(self, stamp_ns: int) -> bool:
        """Return whether a current sensor has yet to deliver all samples that affect the frame at `stamp_ns`."""
        return any(self._awaits_sample_type(sample_type, stamp_ns) for sample_type in self._newest_stamps_ns)

    def awaits_odometry(self, stamp_ns: int) -> bool:
        """Return `awaits_samples` for the odometry alone."""
        return PoseSample in self._newest_stamps_ns and self._awaits_sample_type(PoseSample, stamp_ns)

    def feed_gate(self, stamp_ns: int, frame_id: str, newest_image_stamp_ns: int) -> None:
        """Add the samples for the frame at `stamp_ns` to the gate. Those for the frames queued behind it are held."""
        for mounting in self._converter.set_camera_frame(frame_id):
            self._gate.add_sample(mounting)
        self._newest_image_stamp_ns = newest_image_stamp_ns
        self._release_samples(stamp_ns)

    def get_pose(self, stamp_ns: int) -> FramePose | None:
        """Return the pose of a recently processed frame, from all samples that have been taken since."""
        self._release_samples(stamp_ns)
        return self._gate.get_pose(stamp_ns)

    def add_decision(self, decision: Decision) -> None:
        self._has_decision = True
        for status in decision.sensors:
            self._statuses[status.sensor] = status
            if status.state != PriorState.OK:
                self._failed_statuses[status.sensor] = status

    def report_status(self) -> dict[str, Any]:
        """Report unusable priors as faults, and return the values for /diagnostics. To be called periodically."""
        for name, subscription in self._subscriptions.items():
            if subscription.error:
                self._fault_log.report_warning(name, f"{name}: {subscription.error}")
            elif not subscription.has_publisher and self._has_decision:
                self._fault_log.report_warning(name, f"{name}: nothing publishes {subscription.topic}")
            elif self._sample_counts.get(subscription.topic) == 0:
                self._fault_log.report_warning(name, f"{name}: {subscription.topic} has no valid measurement")
        for sensor, status in self._failed_statuses.items():
            self._fault_log.report_warning(f"{sensor} prior", status.describe())
        self._failed_statuses.clear()
        values: dict[str, Any] = {f"{sensor} prior": status.state for sensor, status in self._statuses.items()}
        if self.gps.fixes.topic:
            values["GPS topic"] = self.gps.fixes.topic
        if self._tf_subscription and self._tf_subscription.error:
            values["mounting from TF"] = self._tf_subscription.error
        if self._unused_topic_lines:
            values["unused topics"] = "; ".join(self._unused_topic_lines)
        return values

    def _log_unused_topics(self, message_types: Mapping[str, str]) -> None:
        topics = [] if self._odometry_topic else rank_odometry_topics(message_types)
        topics += [] if self._imu_topic else rank_imu_topics(message_types)
        candidates = {topic: message_types[topic] for topic in topics if has_other_publisher(self._node, topic)}
        lines = describe_unused_topics(candidates, self._odometry_topic, self._imu_topic)
        for line in lines:
            if line not in self._unused_topic_lines:
                self._node.get_logger().info(line)
        self._unused_topic_lines = lines

    def _awaits_sample_type(self, sample_type: type, stamp_ns: int) -> bool:
        return stamp_ns - MAX_SENSOR_SKEW_NS < self._newest_stamps_ns[sample_type] < stamp_ns + SAMPLE_LOOKAHEAD_NS

    def _release_samples(self, stamp_ns: int) -> None:
        min_held_stamp_ns = stamp_ns + MAX_SENSOR_SKEW_NS
        max_held_stamp_ns = self._newest_image_stamp_ns + MAX_SENSOR_SKEW_NS
        for samples in self._held_samples.values():
            while samples and not min_held_stamp_ns < samples[0].stamp_ns < max_held_stamp_ns:
                self._gate.add_sample(samples.popleft())

    def _subscribe(
        self, topic: str, type_names: Sequence[str], queue_depth: int, accepts_latched: bool = False
    ) -> AutoQosSubscription:
        def receive_messages(messages: list[bytes]) -> None:
            if message_type := subscription.message_type:
                self._convert_messages(topic, message_type, messages)

        subscription = AutoQosSubscription(
            self._node,
            [topic],
            type_names,
            receive_messages,
            queue_depth,
            accepts_latched=accepts_latched,
            is_polled=True,
            is_raw=True,
        )
        return subscription

    def _convert_messages(self, topic: str, message_type: type, messages: list[bytes]) -> None:
        try:
            for data in messages:
                message = parse_sensor_message(data, message_type)
                samples = self._converter.convert_message(message_type.__name__, message)
                self._sample_counts[topic] += len(samples)
                for sample in samples:
                    self._hold_sample(sample)
        except InputError as error:
            self._fault_log.report_warning(topic, f"{topic} is not used: {error}")
        except (RuntimeError, struct.error):  # from deserialization
            cause = f"its messages do not match the installed definition of {message_type.__name__}"
            self._fault_log.report_warning(topic, f"{topic} is not used: {cause}")

    def _hold_sample(self, sample: Sample) -> None:
        if isinstance(sample, MountingSample):
            self._gate.add_sample(sample)
            return
        if type(sample) not in self._held_samples:
            self._held_samples[type(sample)] = deque(maxlen=MAX_HELD_SAMPLE_COUNT)
        self._held_samples[type(sample)].append(sample)
        self._newest_stamps_ns[type(sample)] = sample.stamp_ns
