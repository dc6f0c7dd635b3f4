"""What a position sensor says of the camera's displacement from its reference."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from critcam_ros.sensors.position_track import SIGNIFICANCE_SIGMAS, Position, PositionTrack
from critcam_ros.sensors.quaternions import Vector
from critcam_ros.sensors.status import PriorState

FAULT_HOLD_NS = 2 * 10**9  # a momentary fault is reported for this long, so that 1 Hz diagnostics show it
STATIONARITY_WINDOW_NS = 2 * 10**9
MIN_REPETITION_NS = 100_000_000
DEPTH_HISTORY_LENGTH = 12


class Displacement(NamedTuple):
    vector: Vector  # metres, in the sensor's fixed frame
    distance_m: float
    sigma_m: float  # of one coordinate, from the measured noise and the interpolation
    error_bound_m: float  # the largest distance that the sensor may report at rest


class PositionPrior:
    """Call `advance` once for each frame. Stamps are the images'; `time_offset_ns` leads to the sensor's."""

    def __init__(self, track: PositionTrack) -> None:
        self.track = track
        self.position: Position | None = None  # at the current frame
        self.displacement: Displacement | None = None  # from the reference
        # From the last frame that the images showed to be at the reference's position, which excludes earlier drift.
        self.travel: Displacement | None = None
        self._static_position: Position | None = None
        self._stamp_ns = 0
        self._time_offset_ns = 0
        self._reference_ns: int | None = None
        self._reference_position: Position | None = None
        self._is_reference_settled = False
        self._contradiction_ns: int | None = None
        self._was_frozen = False  # at the last contradiction

    @property
    def state(self) -> PriorState:
        if self.position is None:
            return PriorState.STALE
        if self.track.has_jumped and self._stamp_ns - self.track.start_ns < FAULT_HOLD_NS:
            return PriorState.JUMPING
        if self._contradiction_ns is not None and 0 <= self._stamp_ns - self._contradiction_ns < FAULT_HOLD_NS:
            return PriorState.FROZEN if self._was_frozen else PriorState.CONTRADICTED
        return PriorState.OK

    @property
    def is_repeating(self) -> bool:
        """Whether the position has not changed by one bit for MIN_REPETITION_NS."""
        stamps_ns = self.track.series.stamps_ns
        return bool(stamps_ns) and stamps_ns[-1] - self.track.last_change_ns >= MIN_REPETITION_NS

    def advance(self, stamp_ns: int, reference_ns: int | None, time_offset_ns: int) -> None:
        """Set `position` and `displacement` for the frame at `stamp_ns`, whose reference is at `reference_ns`."""
        self._stamp_ns = stamp_ns
        self._time_offset_ns = time_offset_ns
        self.position = self.track.get_position(stamp_ns + time_offset_ns)
        if reference_ns != self._reference_ns:
            self._reference_ns = reference_ns
            self._reference_position = self._static_position = None
            self._is_reference_settled = False
        if reference_ns is not None and not self._is_reference_settled:
            self._reference_position = (
                self.track.get_position(reference_ns + time_offset_ns) or self._reference_position
            )
            self._is_reference_settled = self.track.series.stamps_ns[-1] > reference_ns + time_offset_ns
        self.displacement = self.measure_displacement(self._reference_position)
        self.travel = self.measure_displacement(self._static_position) or self.displacement

    def measure_displacement(self, start: Position | None) -> Displacement | None:
        """Return the displacement from `start` to the current frame; None across a gap in the data or a jump."""
        end = self.position
        track = self.track
        if not (start and end and self.is_continuous_since(start)):
            return None
        (ax, ay, az), (bx, by, bz) = start.value, end.value
        sigma_m = math.hypot(start.sigma_m, end.sigma_m)
        error_bound_m = track.compute_error_bound_m(start, end, sigma_m)
        return Displacement((bx - ax, by - ay, bz - az), math.dist(start.value, end.value), sigma_m, error_bound_m)

    def has_moved(self, min_distance_m: float) -> bool:
        """Return whether `travel` exceeds its error bound and `min_distance_m`, also between the samples within it.

        Interpolation and extrapolation assume a constant velocity, so they show motion after a sudden stop.
        """
        start = self._static_position or self._reference_position
        if not (start and self.position and self.travel):
            return False
        threshold_m = max(self.travel.error_bound_m, min_distance_m)
        return (
            self.travel.distance_m > threshold_m
            and self.track.measure_sampled_distance_m(start.stamp_ns, self.position.stamp_ns) > threshold_m
        )

    def is_continuous_since(self, start: Position) -> bool:
        """Return whether `start` precedes the current frame with no jump in between."""
        is_before_jump = self.track.has_jumped and start.stamp_ns < self.track.start_ns
        return not is_before_jump and start.stamp_ns <= self._stamp_ns + self._time_offset_ns

    def report_static_frame(self) -> None:
        """Record that the images show the current frame to be at the reference's position."""
        self._static_position = self.position

    def measure_recent_extent(self) -> tuple[float, float] | None:
        """Return `PositionTrack.measure_extent` over the interval of `travel`, and at least STATIONARITY_WINDOW_NS."""
        start = self._static_position or self._reference_position
        if not (start and self.position):
            return None
        end_ns = self.position.stamp_ns
        return self.track.measure_extent(min(start.stamp_ns, end_ns - STATIONARITY_WINDOW_NS), end_ns)

    def report_contradiction(self) -> None:
        """Record that the current frame disagrees with `displacement`."""
        self._contradiction_ns = self._stamp_ns
        self._was_frozen = self.is_repeating


class DepthEstimator:
    """The scene depth in metres: the displacements of the latest keyframes, divided by their baseline ratios."""

    def __init__(self) -> None:
        self.depth_m: float | None = None
        self._history: deque[tuple[Displacement, float]] = deque(maxlen=DEPTH_HISTORY_LENGTH)

    def add_keyframe(self, displacement: Displacement, baseline_ratio: float, is_coarse: bool) -> None:
        """Update `depth_m` from the fewest recent keyframes whose displacements exceed the noise.

        If the sensor `is_coarse`, their sum must also exceed its drift.
        """
        self._history.appendleft((displacement, baseline_ratio))
        total_m = np.zeros(3)
        squared_distance_m2 = variance_m2 = squared_bound_m2 = squared_ratio = 0.0
        self.depth_m = None
        for count, (entry, ratio) in enumerate(self._history, 1):
            squared_distance_m2 += entry.distance_m**2 - 3 * entry.sigma_m**2
            variance_m2 += entry.sigma_m**2
            squared_ratio += ratio**2
            if is_coarse:
                total_m += entry.vector
                squared_bound_m2 += entry.error_bound_m**2
                if total_m.dot(total_m) < squared_bound_m2:
                    continue
            if squared_distance_m2 > (1.5 * SIGNIFICANCE_SIGMAS) ** 2 * variance_m2 / count and squared_ratio:
                self.depth_m = math.sqrt(squared_distance_m2 / squared_ratio)
                return
