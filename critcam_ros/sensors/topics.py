"""The choice of odometry, IMU and TF topics, for the node and replay.

`message_types` maps topic names to type names, such as `nav_msgs/msg/Odometry` or `nav_msgs/Odometry`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

ODOMETRY_TYPES = ("Odometry", "VehicleOdometry", "PoseWithCovarianceStamped", "PoseStamped")  # the preferred first
IMU_TYPES = ("Imu",)
TF_TYPES = ("TFMessage", "tfMessage")
# Commands, PX4's inputs and the gate's own output have the types of measurements.
_NON_MEASUREMENT_TOPIC = re.compile(r"goal|setpoint|target|initialpose|/fmu/in/|/keyframe/pose$")


def get_type_name(message_type: str) -> str:
    """Return a message type without its package: `Odometry` for `nav_msgs/msg/Odometry`."""
    return message_type.rpartition("/")[2]


def rank_odometry_topics(message_types: Mapping[str, str]) -> list[str]:
    """Return the candidates for `odometry_topic`, the best first."""
    return _rank_topics(message_types, ODOMETRY_TYPES)


def rank_imu_topics(message_types: Mapping[str, str]) -> list[str]:
    """Return the candidates for `imu_topic`, the best first."""
    return _rank_topics(message_types, IMU_TYPES)


def find_static_tf_topics(message_types: Mapping[str, str]) -> list[str]:
    """Return the topics that hold static transforms."""
    return [topic for topic in _rank_topics(message_types, TF_TYPES) if topic.endswith("tf_static")]


def describe_unused_topics(message_types: Mapping[str, str], odometry_topic: str, imu_topic: str) -> list[str]:
    """Return one line for each of the two parameters that is empty although it has candidates."""
    candidates = {
        "odometry_topic": [] if odometry_topic else rank_odometry_topics(message_types),
        "imu_topic": [] if imu_topic else rank_imu_topics(message_types),
    }
    return [
        f"not used as a motion prior: {', '.join(topics)}; set {parameter} to {topics[0]} to use it"
        for parameter, topics in candidates.items()
        if topics
    ]


def _rank_topics(message_types: Mapping[str, str], type_names: tuple[str, ...]) -> list[str]:
    ranked = sorted(
        (type_names.index(get_type_name(message_type)), topic)
        for topic, message_type in message_types.items()
        if get_type_name(message_type) in type_names and not _NON_MEASUREMENT_TOPIC.search(topic)
    )
    return [topic for _, topic in ranked]
