"""What a decision reports of its priors: the pose, and each sensor's state."""

from __future__ import annotations

from dataclasses import dataclass

from critcam_ros.sensors.quaternions import Quaternion, Vector
from critcam_ros.string_enum import StringEnum


class PriorState(StringEnum):
    OK = "ok"
    STALE = "stale"
    FROZEN = "frozen"
    JUMPING = "jumping"
    CONTRADICTED = "contradicted"


PRIOR_STATE_DESCRIPTIONS = {
    PriorState.OK: "in use",
    PriorState.STALE: "no sample lies near the image's stamp; check the topic's rate, latency and clock",
    PriorState.FROZEN: "it repeats one value while the image moves",
    PriorState.JUMPING: "its value stepped discontinuously",
    PriorState.CONTRADICTED: "its motion disagrees with the images; check its clock and the mounting",
}


@dataclass(frozen=True, slots=True)
class FramePose:
    """A pose in the odometry's frame `frame_id`, interpolated at an image's stamp.

    With a mounting from TF or `GateConfig.mounting`, it is the pose of the camera's optical frame. Otherwise it is the
    pose that the odometry reports, the body's: an estimated mounting would change its meaning during a run.
    """

    position: Vector  # metres
    orientation: Quaternion  # (x, y, z, w)
    frame_id: str
    is_optical_frame: bool
    camera_orientation: Quaternion | None  # of the optical frame, by the stated or estimated mounting, for displays


@dataclass(frozen=True, slots=True)
class SensorStatus:
    """The state of one sensor at a frame."""

    sensor: str  # `odometry`, `gyro`, `gps` or `gimbal`
    state: PriorState
    mounting: Quaternion | None = None  # the optical frame in the sensor's frame; None until stated or estimated
    time_offset_s: float | None = None  # sensor stamp - image stamp of one instant; None until estimated
    provisional_mounting: Quaternion | None = None  # the best fit so far; arbitrary about an unconstrained axis

    def describe(self) -> str:
        """Return one line for a log or /diagnostics."""
        return f"{self.sensor} is {self.state}: {PRIOR_STATE_DESCRIPTIONS[self.state]}"
