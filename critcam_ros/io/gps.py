"""GPS fixes, the choice of their topic and their interpolation to a frame's stamp, for the node and replay."""

from __future__ import annotations

import math
import re
from collections import deque
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

from critcam_ros.sensors.samples import GpsSample

MAX_FIX_AGE_NS = 2 * 10**9
MIN_COVERAGE_RATIO = 0.8  # of the best topic's seconds with a fix; among such topics, the name decides
_FUSED_TOPIC = re.compile(r"global_position/global$")  # MAVROS's estimate, as opposed to its global_position/raw/fix
_REFERENCE_POINT_TOPIC = re.compile(r"home|origin|base_?station|rtk_?base|goal|target")
_STATUS_NO_FIX = -1  # NavSatStatus. From Jazzy on, a driver that sets no status publishes -2, with a valid position.


@dataclass(frozen=True)
class GpsFix:
    """A WGS 84 position: latitude and longitude in degrees, altitude in metres."""

    latitude: float
    longitude: float
    altitude: float | None = None
    is_ellipsoidal: bool = False  # whether the altitude is known to be above the ellipsoid instead of sea level
    sigma_m: float | None = field(default=None, compare=False)  # horizontal standard deviation, if stated

    @classmethod
    def from_coordinates(cls, latitude: float, longitude: float, altitude: float | None) -> GpsFix | None:
        """Return the fix, or None for the output of a receiver that has none: zeros, or values out of range."""
        if not (abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude)):
            return None
        return cls(latitude, longitude, altitude if altitude is not None and math.isfinite(altitude) else None)

    def to_sample(self, stamp_ns: int) -> GpsSample:
        """Return the fix as a motion prior for `Gate.add_sample`."""
        return GpsSample(stamp_ns, self.latitude, self.longitude, self.altitude, self.sigma_m)


TimedFix = tuple[int, GpsFix]  # the time is in nanoseconds


class FixBuffer:
    """The last `capacity` fixes that were added, in any order of time."""

    def __init__(self, capacity: int) -> None:
        self._fixes: deque[TimedFix] = deque(maxlen=capacity)

    def add_fix(self, time_ns: int, fix: GpsFix) -> None:
        """Add a fix. One that is more than MAX_FIX_AGE_NS older than the last discards those ahead of it."""
        if self._fixes and time_ns < self._fixes[0][0] - MAX_FIX_AGE_NS:  # a restarted clock will repeat their times
            self._fixes = deque((entry for entry in self._fixes if entry[0] < time_ns), self._fixes.maxlen)
        self._fixes.appendleft((time_ns, fix))  # of fixes with the same time, `min` and `max` then find the newest

    def has_reached(self, time_ns: int) -> bool:
        """Return whether the last fix added is at or after `time_ns`, so that further fixes cannot refine it."""
        return bool(self._fixes) and self._fixes[0][0] >= time_ns

    def get_fix(self, time_ns: int) -> GpsFix | None:
        """Return the position at `time_ns`, by `interpolate_fix` of the nearest fix on either side."""
        before = max((entry for entry in self._fixes if entry[0] <= time_ns), key=itemgetter(0), default=None)
        after = min((entry for entry in self._fixes if entry[0] >= time_ns), key=itemgetter(0), default=None)
        return interpolate_fix(time_ns, before, after)


class GpsTopicSelector:
    """Selects among NavSatFix topics by the fixes that they have delivered so far. It keeps `capacity` of each.

    A topic qualifies by the time that its fixes cover, not by its rate. Of those that qualify, MAVROS's fused position
    is preferred, then the first by name.
    """

    def __init__(self, capacity: int = 1) -> None:
        self.topic: str | None = None  # None until there is a fix
        self._capacity = capacity
        self._buffers: dict[str, FixBuffer] = {}
        self._covered_seconds: dict[str, int] = {}
        self._last_seconds: dict[str, int] = {}

    def add_message(self, topic: str, time_ns: int, message: Any) -> GpsFix | None:
        """Add a NavSatFix. Return its fix if it has one and `topic` is now the selected topic, otherwise None."""
        if not (fix := parse_nav_sat_fix(message)):
            return None
        self._buffers.setdefault(topic, FixBuffer(self._capacity)).add_fix(time_ns, fix)
        if self._last_seconds.get(topic) != time_ns // 10**9:
            self._last_seconds[topic] = time_ns // 10**9
            self._covered_seconds[topic] = self._covered_seconds.get(topic, 0) + 1
            self.topic = self._rank_topics()[0]
        return fix if topic == self.topic else None

    def has_reached(self, time_ns: int) -> bool:
        """Return `FixBuffer.has_reached` of the selected topic."""
        return self.topic is not None and self._buffers[self.topic].has_reached(time_ns)

    def get_fix(self, time_ns: int) -> GpsFix | None:
        """Return the interpolated position from the selected topic or, while that has none, from the next best."""
        topics = (topic for topic in self._rank_topics() if topic == self.topic or not _is_reference_point(topic))
        return next(filter(None, (self._buffers[topic].get_fix(time_ns) for topic in topics)), None)

    def _rank_topics(self) -> list[str]:
        coverages_s = self._covered_seconds
        best_s = max((coverages_s[topic] for topic in coverages_s if not _is_reference_point(topic)), default=0)
        min_coverage_s = min(MIN_COVERAGE_RATIO * best_s, best_s - 1)  # topics enter a new second at different times

        def get_rank(topic: str) -> tuple[bool, bool, bool, str]:
            return (
                _is_reference_point(topic),
                coverages_s[topic] < min_coverage_s,
                not _FUSED_TOPIC.search(topic),
                topic,
            )

        return sorted(coverages_s, key=get_rank)


def _is_reference_point(topic: str) -> bool:
    """Return whether the topic's name indicates a position other than the vehicle's."""
    return bool(_REFERENCE_POINT_TOPIC.search(topic.lower()))


def interpolate_fix(time_ns: int, before: TimedFix | None, after: TimedFix | None) -> GpsFix | None:
    """Return the position at `time_ns`, interpolated linearly and never extrapolated.

    A fix further than MAX_FIX_AGE_NS from `time_ns` is ignored. The result is None if that leaves no fix.
    """
    neighbours = [entry for entry in (before, after) if entry and abs(entry[0] - time_ns) <= MAX_FIX_AGE_NS]
    if not neighbours:
        return None
    start_ns, start = neighbours[0]
    end_ns, end = neighbours[-1]
    if not start_ns < time_ns < end_ns:
        return start if time_ns <= start_ns else end
    fraction = (time_ns - start_ns) / (end_ns - start_ns)
    latitude = start.latitude + fraction * (end.latitude - start.latitude)
    longitude = start.longitude + fraction * math.remainder(end.longitude - start.longitude, 360)
    altitude = start.altitude
    if altitude is not None and end.altitude is not None:
        altitude += fraction * (end.altitude - altitude)
    return GpsFix(latitude, math.remainder(longitude, 360), altitude, start.is_ellipsoidal, start.sigma_m)


def parse_nav_sat_fix(message: Any) -> GpsFix | None:
    """Return the position in a sensor_msgs/NavSatFix, or None if it has none."""
    if message.status.status == _STATUS_NO_FIX:
        return None
    fix = GpsFix.from_coordinates(message.latitude, message.longitude, message.altitude)
    variance = float(max(message.position_covariance[0], message.position_covariance[4]))
    is_known = message.position_covariance_type and 0 < variance < math.inf
    return fix and replace(fix, is_ellipsoidal=True, sigma_m=math.sqrt(variance) if is_known else None)
