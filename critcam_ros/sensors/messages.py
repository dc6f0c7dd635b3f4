"""Convert ROS messages to samples. Messages are duck-typed, so those of rclpy and of rosbags both work."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from critcam_ros.errors import InputError
from critcam_ros.sensors import quaternions
from critcam_ros.sensors.quaternions import Quaternion, Vector
from critcam_ros.sensors.samples import GyroSample, MountingSample, PoseSample, Sample
from critcam_ros.sensors.topics import IMU_TYPES, ODOMETRY_TYPES, TF_TYPES, get_type_name
from critcam_ros.stamps import get_stamp_ns

DEFAULT_BODY_FRAME = "base_link"  # of messages without a child_frame_id
_NED_TO_ENU: Quaternion = (math.sqrt(0.5), math.sqrt(0.5), 0.0, 0.0)
_FRD_TO_FLU: Quaternion = (1.0, 0.0, 0.0, 0.0)
_PX4_POSE_FRAME_FRD = 2

Transform = tuple[Vector, Quaternion]


class SampleConverter:
    """Converts the messages of the odometry, IMU and static TF topics, in any order. Not thread-safe.

    Each method returns the samples to add to the gate. They include a MountingSample whenever the static transforms
    first connect the camera's frame with a sensor's, or change.
    """

    def __init__(self) -> None:
        self._camera_frame = ""
        self._transforms: dict[str, tuple[str, Transform]] = {}  # each frame's parent, and its pose in the parent
        self._mountings: dict[str, MountingSample | None] = {}  # by sensor frame

    def set_camera_frame(self, frame_id: str) -> list[Sample]:
        """Take the images' frame_id, and return any new mountings. It is cheap enough to call for every image."""
        frame_id = normalize_frame_id(frame_id)
        if frame_id == self._camera_frame:
            return []
        self._camera_frame = frame_id
        return self._update_mountings()

    def convert_message(self, message_type: str, message: Any) -> list[Sample]:
        """Return the samples in a message; none if it holds no valid measurement. Another type raises InputError."""
        type_name = get_type_name(message_type)
        if type_name in TF_TYPES:
            self._add_transforms(message.transforms)
            return self._update_mountings()
        sample: PoseSample | GyroSample | None
        if type_name in IMU_TYPES:
            sample = parse_imu(message)
        elif type_name in ODOMETRY_TYPES:
            sample = parse_vehicle_odometry(message) if type_name == "VehicleOdometry" else parse_pose(message)
        else:
            raise InputError(f"the type is {message_type}; expected one of {', '.join(ODOMETRY_TYPES + IMU_TYPES)}")
        if sample is None:
            return []
        sensor_frame = sample.child_frame_id if isinstance(sample, PoseSample) else sample.frame_id
        if sensor_frame in self._mountings:
            return [sample]
        self._mountings[sensor_frame] = None
        return [*self._update_mountings(), sample]

    def _add_transforms(self, messages: Iterable[Any]) -> None:
        for message in messages:
            position = _parse_vector(message.transform.translation)
            orientation = _parse_quaternion(message.transform.rotation)
            if position and orientation:
                parent = normalize_frame_id(message.header.frame_id)
                self._transforms[normalize_frame_id(message.child_frame_id)] = (parent, (position, orientation))

    def _update_mountings(self) -> list[Sample]:
        changed: list[Sample] = []
        for sensor_frame, previous in self._mountings.items():
            mounting = self._resolve_mounting(sensor_frame)
            if mounting and mounting != previous:
                self._mountings[sensor_frame] = mounting
                changed.append(mounting)
        return changed

    def _resolve_mounting(self, sensor_frame: str) -> MountingSample | None:
        camera_root, camera_pose = self._compose_to_root(self._camera_frame)
        sensor_root, (position, orientation) = self._compose_to_root(sensor_frame)
        if not self._camera_frame or camera_root != sensor_root:
            return None
        inverse = quaternions.invert(orientation)
        x, y, z = quaternions.rotate(inverse, position)
        return MountingSample(sensor_frame, *compose_transforms(((-x, -y, -z), inverse), camera_pose))

    def _compose_to_root(self, frame: str) -> tuple[str, Transform]:
        """Return the root of `frame`'s tree, and the frame's pose in it."""
        pose: Transform = ((0.0, 0.0, 0.0), quaternions.IDENTITY)
        visited = set()
        while frame in self._transforms and frame not in visited:  # a malformed tree may have a cycle
            visited.add(frame)
            frame, transform = self._transforms[frame]
            pose = compose_transforms(transform, pose)
        return frame, pose


def compose_transforms(parent: Transform, child: Transform) -> Transform:
    """Return the pose `child`, which is given in the frame `parent`, in the frame that `parent` is given in."""
    (x, y, z), orientation = parent
    dx, dy, dz = quaternions.rotate(orientation, child[0])
    return (x + dx, y + dy, z + dz), quaternions.multiply(orientation, child[1])


def normalize_frame_id(frame_id: str) -> str:
    """Return the frame id without the leading slash that ROS 1 allowed, as tf2 does."""
    return frame_id.lstrip("/")


def parse_pose(message: Any) -> PoseSample | None:
    """Return the sample in an Odometry, PoseStamped or PoseWithCovarianceStamped; None if its pose is invalid."""
    has_covariance = hasattr(message.pose, "covariance")
    pose = message.pose.pose if has_covariance else message.pose
    position = _parse_vector(pose.position)
    orientation = _parse_quaternion(pose.orientation)
    if not (position and orientation):
        return None
    return PoseSample(
        get_stamp_ns(message),
        position,
        orientation,
        normalize_frame_id(message.header.frame_id),
        normalize_frame_id(getattr(message, "child_frame_id", "")) or DEFAULT_BODY_FRAME,
        _compute_sigma(message.pose.covariance[0:15:7]) if has_covariance else None,
    )


def parse_vehicle_odometry(message: Any) -> PoseSample | None:
    """Return the sample in a px4_msgs/VehicleOdometry, converted to REP 103's axes; None if its pose is invalid."""
    if not hasattr(message, "pose_frame"):
        raise InputError("VehicleOdometry has no pose_frame; expected the layout of PX4 1.14 or later")
    x, y, z = map(float, message.position)
    qw, qx, qy, qz = map(float, message.q)
    orientation = quaternions.normalize((qx, qy, qz, qw))
    if not (orientation and math.isfinite(x + y + z)):
        return None
    is_frd = message.pose_frame == _PX4_POSE_FRAME_FRD
    orientation = quaternions.multiply(_FRD_TO_FLU if is_frd else _NED_TO_ENU, orientation)
    return PoseSample(
        int(message.timestamp_sample or message.timestamp) * 1000,
        (x, -y, -z) if is_frd else (y, x, -z),
        quaternions.multiply(orientation, _FRD_TO_FLU),
        position_sigma_m=_compute_sigma(message.position_variance),
    )


def parse_imu(message: Any) -> GyroSample | None:
    """Return the sample in a sensor_msgs/Imu; None if it has no angular velocity."""
    angular_velocity = _parse_vector(message.angular_velocity)
    if not angular_velocity or message.angular_velocity_covariance[0] == -1:
        return None
    return GyroSample(get_stamp_ns(message), angular_velocity, normalize_frame_id(message.header.frame_id))


def _parse_vector(message: Any) -> Vector | None:
    vector = (message.x, message.y, message.z)
    return vector if math.isfinite(sum(vector)) else None


def _parse_quaternion(message: Any) -> Quaternion | None:
    return quaternions.normalize((message.x, message.y, message.z, message.w))


def _compute_sigma(variances: Iterable[float]) -> float | None:
    """Return the largest standard deviation; None for the zeros, -1 or NaN of a sensor that states none."""
    variance = float(max(variances))
    return math.sqrt(variance) if 0 < variance < math.inf else None
