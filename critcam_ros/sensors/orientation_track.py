"""The orientations of odometry or a gimbal, or the integral of a gyro."""

from __future__ import annotations

from critcam_ros.sensors import quaternions
from critcam_ros.sensors.quaternions import Quaternion, Vector
from critcam_ros.sensors.time_series import MAX_REORDERING_NS, MIN_SPACING_NS, Bracket, TimeSeries

MAX_ORIENTATION_GAP_S = 2.0
MAX_ORIENTATION_EXTRAPOLATION_S = 0.25
MAX_GYRO_GAP_NS = 250_000_000  # the rotation during a longer gap is unknown


def interpolate_orientation(series: TimeSeries[Quaternion], bracket: Bracket) -> Quaternion:
    """Return the spherical interpolation between the two samples of `bracket`."""
    first, second, fraction = bracket
    return quaternions.interpolate(series.values[first], series.values[second], fraction)


class OrientationTrack:
    """The orientations of one sensor in a fixed frame."""

    has_white_noise = True  # in the orientations; the integral of a gyro is smooth

    def __init__(self) -> None:
        self.series: TimeSeries[Quaternion] = TimeSeries(MAX_ORIENTATION_GAP_S, MAX_ORIENTATION_EXTRAPOLATION_S)
        self.last_change_ns = 0  # of the last sample that differs from its predecessor

    def add_orientation(self, stamp_ns: int, orientation: Quaternion) -> None:
        """Add a unit quaternion."""
        if self.series.admit(stamp_ns):
            if not self.series.values or orientation != self.series.values[-1]:
                self.last_change_ns = stamp_ns
            self.series.append(stamp_ns, orientation)

    def get_orientation(self, stamp_ns: int) -> Quaternion | None:
        """Return the orientation at `stamp_ns`, or None if no sample is near it."""
        bracket = self.series.find_bracket(stamp_ns)
        return bracket and interpolate_orientation(self.series, bracket)

    def get_rotation(self, start_ns: int, end_ns: int) -> Vector | None:
        """Return the rotation vector from one stamp to another in the sensor's frame, or None without both."""
        start = self.get_orientation(start_ns)
        end = start and self.get_orientation(end_ns)
        return start and end and quaternions.to_vector(quaternions.multiply(quaternions.invert(start), end))


class GyroTrack(OrientationTrack):
    """Integrates the raw angular velocity. The bias is subtracted from each relative rotation, to first order."""

    has_white_noise = False

    def __init__(self) -> None:
        super().__init__()
        self._stamp_ns: int | None = None
        self._angular_velocity: Vector = (0.0, 0.0, 0.0)
        self._increment: Vector = (0.0, 0.0, 0.0)  # since the last stored orientation

    def add_angular_velocity(self, stamp_ns: int, angular_velocity: Vector) -> None:
        """Add a sample in rad/s."""
        series = self.series
        interval_ns = MAX_REORDERING_NS if self._stamp_ns is None else stamp_ns - self._stamp_ns
        if -MAX_REORDERING_NS <= interval_ns <= 0:
            return
        ax, ay, az = previous = self._angular_velocity
        self._stamp_ns = stamp_ns
        bx, by, bz = angular_velocity
        self._angular_velocity = (bx, by, bz)
        if self._angular_velocity != previous:
            self.last_change_ns = stamp_ns
        if not 0 < interval_ns <= MAX_GYRO_GAP_NS:
            series.clear()
            series.append(stamp_ns, quaternions.IDENTITY)
            self._increment = (0.0, 0.0, 0.0)
            return
        x, y, z = self._increment
        half_s = interval_ns / 2e9
        self._increment = (x + (ax + bx) * half_s, y + (ay + by) * half_s, z + (az + bz) * half_s)
        if stamp_ns - series.stamps_ns[-1] >= 2 * MIN_SPACING_NS:
            series.append(stamp_ns, quaternions.multiply(series.values[-1], quaternions.from_vector(self._increment)))
            self._increment = (0.0, 0.0, 0.0)
