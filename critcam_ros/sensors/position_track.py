"""The positions of odometry or GPS, with their measured noise and their discontinuities."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from critcam_ros.sensors.quaternions import Vector
from critcam_ros.sensors.time_series import Bracket, TimeSeries

TYPICAL_ACCELERATION_M_S2 = 2.0  # sets the error of interpolation
MAX_ACCELERATION_M_S2 = 20.0  # a larger one is a jump
SIGNIFICANCE_SIGMAS = 4.0  # of the norm of a normal vector in three dimensions: exceeded once in 900 times
STATED_SIGMAS = 3.0
JUMP_NOISE_SIGMAS = 7.0
NOISE_HISTORY_LENGTH = 25
MIN_NOISE_SAMPLE_COUNT = 4
MEDIAN_NORM_SIGMAS = 1.538  # of a normal vector in three dimensions
STATIONARITY_BIN_COUNT = 4
MAX_STAMP_ERROR_NS = 50_000_000  # a sample this near to an image counts as simultaneous


@dataclass(frozen=True)
class PositionErrorModel:
    """What a type of sensor may do while it is at rest, beyond the white noise that is measured."""

    max_gap_s: float
    max_extrapolation_s: float
    min_jump_m: float
    min_error_m: float
    drift_m_s: float
    is_coarse: bool  # its noise may be a random walk, and is large against a keyframe's baseline
    max_update_interval_s: float  # a position that is repeated within it is the last measurement again


ODOMETRY_ERRORS = PositionErrorModel(
    max_gap_s=2.0,
    max_extrapolation_s=0.25,
    min_jump_m=0.05,
    min_error_m=0.01,
    drift_m_s=0.1,
    is_coarse=False,
    max_update_interval_s=0.0,
)
GPS_ERRORS = PositionErrorModel(
    max_gap_s=3.0,
    max_extrapolation_s=2.0,  # at 1 Hz, a repeated position is not stored
    min_jump_m=3.0,
    min_error_m=3.0,
    drift_m_s=1.2,
    is_coarse=True,
    max_update_interval_s=1.2,
)


class Position(NamedTuple):
    stamp_ns: int
    value: Vector
    sigma_m: float  # of one coordinate, from the noise and the interpolation


def interpolate_position(series: TimeSeries[Vector], bracket: Bracket) -> Vector:
    """Return the linear interpolation between the two samples of `bracket`."""
    first, second, fraction = bracket
    ax, ay, az = series.values[first]
    bx, by, bz = series.values[second]
    return (ax + (bx - ax) * fraction, ay + (by - ay) * fraction, az + (bz - az) * fraction)


class PositionTrack:
    """The positions of one sensor, in metres in a fixed frame."""

    def __init__(self, errors: PositionErrorModel) -> None:
        self.errors = errors
        self.series: TimeSeries[Vector] = TimeSeries(errors.max_gap_s, errors.max_extrapolation_s)
        self.stated_sigma_m = 0.0
        # The white noise of one coordinate, from the errors of constant-velocity predictions; None at first.
        self.noise_sigma_m: float | None = None
        self.start_ns = 0  # the first stamp since the last discontinuity
        self.has_jumped = False  # whether `start_ns` is a jump, rather than the first sample
        self.last_change_ns = 0  # of the last sample that differs from its predecessor
        self._innovations_m: deque[float] = deque(maxlen=NOISE_HISTORY_LENGTH)

    def compute_error_bound_m(self, start: Position, end: Position, sigma_m: float) -> float:
        """Return the largest distance between two positions, whose difference has `sigma_m`, of a sensor at rest."""
        if self.noise_sigma_m is None:
            return math.inf
        errors = self.errors
        drift_m = errors.min_error_m + errors.drift_m_s * (end.stamp_ns - start.stamp_ns) / 1e9
        noise_bound_m = SIGNIFICANCE_SIGMAS * sigma_m
        if errors.is_coarse:
            stamps_ns = self.series.stamps_ns
            noise_bound_m *= math.sqrt(
                1 + bisect_left(stamps_ns, end.stamp_ns) - bisect_left(stamps_ns, start.stamp_ns)
            )
        return max(math.hypot(drift_m, noise_bound_m), STATED_SIGMAS * self.stated_sigma_m)

    def add_position(self, stamp_ns: int, position: Vector, sigma_m: float | None) -> None:
        """Add a position in metres, with the standard deviation that the sensor states."""
        series = self.series
        if not series.admit(stamp_ns):
            return
        self.stated_sigma_m = sigma_m or 0.0
        if not series.values:
            self.start_ns = self.last_change_ns = stamp_ns
            self.has_jumped = bool(self._innovations_m)  # the clock has restarted, or the frame has changed
        elif position != series.values[-1]:
            self.last_change_ns = stamp_ns
        elif stamp_ns - self.last_change_ns < self.errors.max_update_interval_s * 1e9:
            return
        if len(series.values) >= 2 and self._is_jump(stamp_ns, position):
            self.start_ns = stamp_ns
            self.has_jumped = True
        series.append(stamp_ns, position)

    def get_position(self, stamp_ns: int) -> Position | None:
        """Return the position at `stamp_ns`, or None if no sample is near it."""
        bracket = self.series.find_bracket(stamp_ns)
        if bracket is None:
            return None
        first, second, fraction = bracket
        stamps_ns = self.series.stamps_ns
        product_s2 = abs((stamp_ns - stamps_ns[first]) * (stamp_ns - stamps_ns[second])) / 1e18
        noise_gain = max(math.hypot(1 - fraction, fraction), 1.0)
        sigma_m = noise_gain * self._get_noise_bound_m() + TYPICAL_ACCELERATION_M_S2 * product_s2 / 4
        return Position(stamp_ns, interpolate_position(self.series, bracket), sigma_m)

    def measure_sampled_distance_m(self, start_ns: int, end_ns: int) -> float:
        """Return the distance between the first and the last sample of an interval; 0 if it has fewer than two."""
        first = bisect_left(self.series.stamps_ns, start_ns - MAX_STAMP_ERROR_NS)
        last = bisect_right(self.series.stamps_ns, end_ns + MAX_STAMP_ERROR_NS) - 1
        return math.dist(self.series.values[first], self.series.values[last]) if first < last else 0.0

    def measure_extent(self, start_ns: int, end_ns: int) -> tuple[float, float] | None:
        """Return how far apart the positions of an interval lie after averaging, and the noise of that, in metres."""
        stamps_ns = self.series.stamps_ns
        start = bisect_left(stamps_ns, max(start_ns, self.start_ns))
        end = min(bisect_left(stamps_ns, end_ns) + 1, len(stamps_ns))
        stride = max((end - start) // 128, 1)
        positions = self.series.values[start:end][::-stride]
        bin_size = max(len(positions) // STATIONARITY_BIN_COUNT, 1)
        bin_count = len(positions) // bin_size
        if bin_count < 2:
            return None
        bins = (positions[index * bin_size : (index + 1) * bin_size] for index in range(bin_count))
        latest, *earlier = ([sum(values) for values in zip(*entries, strict=True)] for entries in bins)
        extent_m = max(math.dist(latest, sums) for sums in earlier) / bin_size
        return extent_m, self._get_noise_bound_m() * math.sqrt(2 / bin_size)

    def _get_noise_bound_m(self) -> float:
        """Return `noise_sigma_m`, increased for its own error while it rests on few samples."""
        if self.noise_sigma_m is None:
            return self.stated_sigma_m or self.errors.min_jump_m
        return self.noise_sigma_m * (1 + MIN_NOISE_SAMPLE_COUNT / len(self._innovations_m))

    def _is_jump(self, stamp_ns: int, position: Vector) -> bool:
        """Record the error of the constant-velocity prediction, and return whether no motion or noise explains it."""
        older_ns, last_ns = self.series.stamps_ns[-2:]
        (ax, ay, az), (bx, by, bz) = self.series.values[-2:]
        ratio = (stamp_ns - last_ns) / (last_ns - older_ns)
        error_m = math.dist(position, (bx + (bx - ax) * ratio, by + (by - ay) * ratio, bz + (bz - az) * ratio))
        noise_gain = math.hypot(1, 1 + ratio, ratio)
        max_motion_m = MAX_ACCELERATION_M_S2 * (stamp_ns - last_ns) * (stamp_ns - older_ns) / 2e18
        excess_m = error_m - max_motion_m - self.errors.min_jump_m
        is_jump = self.noise_sigma_m is not None and excess_m > JUMP_NOISE_SIGMAS * noise_gain * self.noise_sigma_m
        innovations_m = self._innovations_m
        innovations_m.append(error_m / noise_gain)
        if len(innovations_m) >= MIN_NOISE_SAMPLE_COUNT:
            self.noise_sigma_m = sorted(innovations_m)[len(innovations_m) // 2] / MEDIAN_NORM_SIGMAS
        return is_jump
