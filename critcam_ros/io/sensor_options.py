"""What is read from an input besides its images."""

from __future__ import annotations

from dataclasses import dataclass

from critcam_ros.config.node_config import NodeConfig


@dataclass(frozen=True)
class SensorOptions:
    """The topics have the meaning of the node's parameters of the same names, and apply only to bags."""

    odometry_topic: str = ""
    imu_topic: str = ""
    gps_topic: str = ""  # if empty, the topic that has fixes
    companions: tuple[str, ...] = ()
    companion_tolerance_s: float = NodeConfig.companion_tolerance
    optional_topics: frozenset[str] = frozenset()  # those of the above whose absence is a warning, not an error
    use_priors: bool = True  # if False, frames have geotags but no samples

    @property
    def required_topics(self) -> list[str]:
        topics = (self.odometry_topic, self.imu_topic, self.gps_topic, *self.companions)
        return [topic for topic in topics if topic and topic not in self.optional_topics]
