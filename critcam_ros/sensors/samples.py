"""The sensor samples that `Gate.add_sample` takes.

Frames follow REP 103. Quaternions are (x, y, z, w), and stamps are on the images' clock to within a fraction of a
second. Samples of one type are added in the order of their stamps; the order between types is free.

A decision depends on the samples stamped up to SAMPLE_LOOKAHEAD_NS after its image, and on no later one. Two gates
decide alike if each was given at least those before `process`. A gate that has fewer does not wait: it extrapolates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from critcam_ros.sensors import quaternions
from critcam_ros.sensors.quaternions import Quaternion, Vector

SAMPLE_LOOKAHEAD_NS = 100_000_000
_OPTICAL_IN_NORTH_FACING_ENU = quaternions.from_vector((-math.pi / 2, 0.0, 0.0))


@dataclass(frozen=True, slots=True)
class PoseSample:
    """The pose of `child_frame_id` in `frame_id`, as odometry reports it."""

    stamp_ns: int
    position: Vector  # metres
    orientation: Quaternion
    frame_id: str = "odom"
    child_frame_id: str = "base_link"
    position_sigma_m: float | None = None  # standard deviation along the worst axis; None if not stated


@dataclass(frozen=True, slots=True)
class GpsSample:
    """A WGS 84 position. Only differences are used, so the altitude may have any constant datum."""

    stamp_ns: int
    latitude: float  # degrees
    longitude: float
    altitude: float | None = None  # metres
    position_sigma_m: float | None = None  # horizontal standard deviation; None if not stated


@dataclass(frozen=True, slots=True)
class OrientationSample:
    """The orientation of the camera's optical frame in any fixed frame, as a gimbal reports it."""

    stamp_ns: int
    orientation: Quaternion

    @classmethod
    def from_gimbal_angles(cls, stamp_ns: int, yaw_deg: float, pitch_deg: float, roll_deg: float) -> OrientationSample:
        """Return the orientation in east-north-up for aviation angles, as DJI writes them.

        Yaw is clockwise from north, pitch is -90 for a nadir view, and roll is clockwise as the camera sees it.
        """
        yaw = quaternions.from_vector((0.0, 0.0, -math.radians(yaw_deg)))
        pitch = quaternions.from_vector((math.radians(pitch_deg), 0.0, 0.0))
        roll = quaternions.from_vector((0.0, math.radians(roll_deg), 0.0))
        attitude = quaternions.multiply(quaternions.multiply(yaw, pitch), roll)
        return cls(stamp_ns, quaternions.multiply(attitude, _OPTICAL_IN_NORTH_FACING_ENU))


@dataclass(frozen=True, slots=True)
class GyroSample:
    """An angular velocity in the right-handed frame `frame_id`, which is rigid with the camera."""

    stamp_ns: int
    angular_velocity: Vector  # rad/s
    frame_id: str = "imu"


@dataclass(frozen=True, slots=True)
class MountingSample:
    """The pose of the optical frame in `frame_id`: a PoseSample's `child_frame_id` or a GyroSample's `frame_id`.

    It holds from the next frame on. `GateConfig.mounting` takes precedence for the odometry.
    """

    frame_id: str
    position: Vector  # metres
    orientation: Quaternion


Sample = PoseSample | GpsSample | OrientationSample | GyroSample | MountingSample
