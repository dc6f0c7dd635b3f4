"""Route the samples to the sensors' tracks, and report each sensor's pose and state."""

from __future__ import annotations

import math
from functools import lru_cache

from critcam_ros.errors import InputError
from critcam_ros.sensors import quaternions
from critcam_ros.sensors.messages import Transform, compose_transforms
from critcam_ros.sensors.orientation_track import GyroTrack, OrientationTrack, interpolate_orientation
from critcam_ros.sensors.position_prior import PositionPrior
from critcam_ros.sensors.position_track import GPS_ERRORS, ODOMETRY_ERRORS, PositionTrack, interpolate_position
from critcam_ros.sensors.quaternions import Quaternion, Vector
from critcam_ros.sensors.rotation_prior import GYRO_BIAS_SIGMA_RAD_S, RotationPrior
from critcam_ros.sensors.samples import (
    SAMPLE_LOOKAHEAD_NS,
    GpsSample,
    GyroSample,
    MountingSample,
    OrientationSample,
    PoseSample,
    Sample,
)
from critcam_ros.sensors.status import FramePose, PriorState, SensorStatus
from critcam_ros.sensors.time_series import SampleQueue, TimeSeries

EARTH_RADIUS_M = 6_371_000.0
MIN_FROZEN_DURATION_NS = 10**9
_make_cached_status = lru_cache(maxsize=16)(SensorStatus)  # a replay's decisions then share a few objects


class SensorSet:
    """The four sensors. Only `add_sample` may be called from another thread."""

    def __init__(self) -> None:
        self.has_samples = False
        self._gyro_track = GyroTrack()
        self.gyro = RotationPrior(self._gyro_track, GYRO_BIAS_SIGMA_RAD_S)
        self.gimbal = RotationPrior(OrientationTrack())
        self.gimbal.stated_mounting = quaternions.IDENTITY
        self.odometry_rotation = RotationPrior(OrientationTrack())
        self.odometry_position = PositionPrior(PositionTrack(ODOMETRY_ERRORS))
        self.gps = PositionPrior(PositionTrack(GPS_ERRORS))
        self.rotation_priors: list[RotationPrior] = []  # those with samples, the most precise first
        self.position_priors: list[PositionPrior] = []
        self._poses: SampleQueue[PoseSample] = SampleQueue()
        self._fixes: SampleQueue[GpsSample] = SampleQueue()
        self._orientations: SampleQueue[OrientationSample] = SampleQueue()
        self._angular_velocities: SampleQueue[GyroSample] = SampleQueue()
        self._mountings: dict[str, Transform] = {}
        self._configured_mounting: Transform | None = None
        self._odometry_frames = ("", "")
        self._gps_origin: GpsSample | None = None
        self._gps_altitude_m: float | None = None

    def add_sample(self, sample: Sample) -> None:
        """Queue a sample."""
        if isinstance(sample, GyroSample):
            self._angular_velocities.samples.append(sample)
        elif isinstance(sample, PoseSample):
            self._poses.samples.append(sample)
        elif isinstance(sample, GpsSample):
            self._fixes.samples.append(sample)
        elif isinstance(sample, OrientationSample):
            self._orientations.samples.append(sample)
        elif isinstance(sample, MountingSample):
            orientation = quaternions.normalize(sample.orientation)
            if not (orientation and math.isfinite(sum(sample.position))):
                raise InputError(f"{sample} is invalid; expected a finite position and a unit quaternion")
            self._mountings[sample.frame_id] = (sample.position, orientation)
        else:
            raise InputError(f"sample is a {type(sample).__name__}; expected a class of critcam_ros.sensors.samples")
        self.has_samples = True

    def set_configured_mounting(self, mounting: Transform | None) -> None:
        """Set the optical frame's pose in the odometry's body frame, which overrides any MountingSample."""
        self._configured_mounting = mounting

    def read_samples(self, stamp_ns: int) -> None:
        """Move the samples that the frame at `stamp_ns` may use from the queues to the tracks."""
        horizon_ns = stamp_ns + SAMPLE_LOOKAHEAD_NS
        gyro_sample = None
        for gyro_sample in self._angular_velocities.pop_until(horizon_ns):
            if math.isfinite(sum(gyro_sample.angular_velocity)):
                self._gyro_track.add_angular_velocity(gyro_sample.stamp_ns, gyro_sample.angular_velocity)
        if gyro_sample and (mounting := self._mountings.get(gyro_sample.frame_id)):
            self.gyro.stated_mounting = mounting[1]
        for pose in self._poses.pop_until(horizon_ns):
            self._add_pose(pose)
        mounting = self._get_odometry_mounting()
        self.odometry_rotation.stated_mounting = mounting and mounting[1]
        for fix in self._fixes.pop_until(horizon_ns):
            self._add_fix(fix)
        for sample in self._orientations.pop_until(horizon_ns):
            if orientation := quaternions.normalize(sample.orientation):
                self.gimbal.track.add_orientation(sample.stamp_ns, orientation)
        rotation_priors = (self.gyro, self.gimbal, self.odometry_rotation)
        self.rotation_priors = [prior for prior in rotation_priors if prior.track.series.values]
        self.position_priors = [prior for prior in (self.odometry_position, self.gps) if prior.track.series.values]

    def get_pose(self, stamp_ns: int) -> FramePose | None:
        """Return the pose at an image's stamp from all samples so far, or None if none is near it."""
        positions = self.odometry_position.track.series
        orientations = self.odometry_rotation.track.series
        if not positions.values:
            return None
        if positions.stamps_ns[-1] < stamp_ns and self._poses.samples:
            positions, orientations = self._extend_with_pending_poses(stamp_ns)
        bracket = positions.find_bracket(stamp_ns)
        if bracket is None:
            return None
        position = interpolate_position(positions, bracket)
        orientation = interpolate_orientation(orientations, bracket)
        mounting = self.odometry_rotation.mounting
        camera_orientation = mounting and quaternions.multiply(orientation, mounting)
        if stated := self._get_odometry_mounting():
            position, orientation = compose_transforms((position, orientation), stated)
        return FramePose(position, orientation, self._odometry_frames[0], stated is not None, camera_orientation)

    def get_statuses(self, stamp_ns: int) -> tuple[SensorStatus, ...]:
        """Return the state, at the current frame, of each sensor that has given a sample."""
        statuses = []
        if self.odometry_position in self.position_priors or self._poses.samples:
            statuses.append(_make_status("odometry", self.odometry_rotation, stamp_ns, self.odometry_position.state))
        if self.gyro in self.rotation_priors or self._angular_velocities.samples:
            statuses.append(_make_status("gyro", self.gyro, stamp_ns))
        if self.gps in self.position_priors or self._fixes.samples:
            statuses.append(_make_cached_status("gps", self.gps.state))
        if self.gimbal in self.rotation_priors or self._orientations.samples:
            statuses.append(_make_status("gimbal", self.gimbal, stamp_ns))
        return tuple(statuses)

    def _get_odometry_mounting(self) -> Transform | None:
        return self._configured_mounting or self._mountings.get(self._odometry_frames[1])

    def _add_pose(self, pose: PoseSample) -> None:
        """Add a pose to both of its tracks, whose indices then correspond."""
        orientation = quaternions.normalize(pose.orientation)
        if not (orientation and math.isfinite(sum(pose.position))):
            return
        position_track = self.odometry_position.track
        if (frames := (pose.frame_id, pose.child_frame_id)) != self._odometry_frames:
            self._odometry_frames = frames
            position_track.series.clear()
            self.odometry_rotation.track.series.clear()
        x, y, z = pose.position  # it may be an array
        position_track.add_position(pose.stamp_ns, (x, y, z), pose.position_sigma_m)
        self.odometry_rotation.track.add_orientation(pose.stamp_ns, orientation)

    def _add_fix(self, fix: GpsSample) -> None:
        """Add a fix as east, north and up from the first one."""
        if not math.isfinite(fix.latitude + fix.longitude):
            return
        origin = self._gps_origin = self._gps_origin or fix
        if fix.altitude is not None and math.isfinite(fix.altitude):
            if self._gps_altitude_m is None:
                self.gps.track.series.clear()
            self._gps_altitude_m = fix.altitude
        east_rad = math.radians(math.remainder(fix.longitude - origin.longitude, 360))
        east_m = EARTH_RADIUS_M * east_rad * math.cos(math.radians(fix.latitude))
        north_m = EARTH_RADIUS_M * math.radians(fix.latitude - origin.latitude)
        self.gps.track.add_position(fix.stamp_ns, (east_m, north_m, self._gps_altitude_m or 0.0), fix.position_sigma_m)

    def _extend_with_pending_poses(self, stamp_ns: int) -> tuple[TimeSeries[Vector], TimeSeries[Quaternion]]:
        """Return the tracks' last poses, followed by the queued ones up to the first after `stamp_ns`."""
        positions = self.odometry_position.track.series.copy_tail()
        orientations = self.odometry_rotation.track.series.copy_tail()
        for pose in tuple(self._poses.samples):  # a copy, since another thread may append
            orientation = quaternions.normalize(pose.orientation)
            if orientation and math.isfinite(sum(pose.position)) and pose.stamp_ns > positions.stamps_ns[-1]:
                positions.append(pose.stamp_ns, pose.position)
                orientations.append(pose.stamp_ns, orientation)
                if pose.stamp_ns >= stamp_ns:
                    break
        return positions, orientations


def _make_status(sensor: str, prior: RotationPrior, stamp_ns: int, state: PriorState = PriorState.OK) -> SensorStatus:
    """Return the status of a rotation sensor, unless its position is in a faulty `state` already."""
    if state == PriorState.OK:
        if prior.track.series.find_bracket(stamp_ns + prior.time_offset_ns) is None:
            state = PriorState.STALE
        elif prior.is_contradicted:
            is_frozen = stamp_ns - prior.track.last_change_ns > MIN_FROZEN_DURATION_NS
            state = PriorState.FROZEN if is_frozen else PriorState.CONTRADICTED
        elif prior.has_wrong_mounting:
            state = PriorState.CONTRADICTED
    return _make_cached_status(sensor, state, prior.mounting, prior.time_offset_s, prior.provisional_mounting)
