"""A video's telemetry in a form that is independent of its source."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.io.gps import GpsFix, TimedFix, interpolate_fix
from critcam_ros.sensors.samples import SAMPLE_LOOKAHEAD_NS, GyroSample, OrientationSample, Sample

# The width of the 4:3 or 3:2 sensor that a 35 mm equivalent refers to is 34.6 or 36 mm, and video uses all of it.
_EQUIVALENT_SENSOR_WIDTH_MM = 35.0
_get_time_ns = itemgetter(0)


@dataclass
class TelemetryLog:
    """Times are in nanoseconds since the start of the video, and ascend in each series."""

    fixes: list[TimedFix] = field(default_factory=list)
    gyro: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))  # rows of time, then x, y and z in rad/s
    orientations: np.ndarray = field(default_factory=lambda: np.empty((0, 5)))  # time, optical frame's x, y, z, w
    focal_lengths_mm: list[tuple[int, float | None]] = field(default_factory=list)  # 35 mm equivalent, at each change
    diagonal_fov_deg: float | None = None
    is_fisheye: bool = False  # whether `diagonal_fov_deg` is that of an equidistant projection

    @property
    def is_empty(self) -> bool:
        has_lens = any(focal_mm for _, focal_mm in self.focal_lengths_mm) or self.diagonal_fov_deg
        return not (self.fixes or self.gyro.size or self.orientations.size or has_lens)

    def get_fix(self, time_ns: int) -> GpsFix | None:
        """Return the interpolated fix at `time_ns`, or None if no fix is near it."""
        index = bisect_right(self.fixes, time_ns, key=_get_time_ns)
        before = self.fixes[index - 1] if index > 0 else None
        after = self.fixes[index] if index < len(self.fixes) else None
        return interpolate_fix(time_ns, before, after)

    def get_camera(self, time_ns: int, width: int, height: int) -> Camera | None:
        """Return the centred camera at `time_ns` for images of this size, or None if the lens is not stated."""
        centre = (width - 1) / 2, (height - 1) / 2
        if self.diagonal_fov_deg:
            half_angle_rad = math.radians(self.diagonal_fov_deg) / 2
            focal_px = math.hypot(width, height) / 2 / (half_angle_rad if self.is_fisheye else math.tan(half_angle_rad))
            return Camera(width, height, focal_px, focal_px, *centre, fisheye=self.is_fisheye, source="fov")
        index = max(bisect_right(self.focal_lengths_mm, time_ns, key=_get_time_ns) - 1, 0)
        if self.focal_lengths_mm and (focal_mm := self.focal_lengths_mm[index][1]):
            focal_px = focal_mm / _EQUIVALENT_SENSOR_WIDTH_MM * max(width, height)
            return Camera(width, height, focal_px, focal_px, *centre, source="exif")
        return None

    def list_samples(self, previous_time_ns: int, time_ns: int, offset_ns: int, is_upright: bool) -> list[Sample]:
        """Return the samples that the frame at `time_ns` needs and the one at `previous_time_ns` did not.

        `offset_ns` converts times to stamps. Orientations describe the stored image, so they require `is_upright`.
        """
        limits_ns = previous_time_ns + SAMPLE_LOOKAHEAD_NS, time_ns + SAMPLE_LOOKAHEAD_NS

        def select_rows(rows: np.ndarray) -> list[list[float]]:
            start, stop = (bisect_right(rows[:, 0], limit_ns) for limit_ns in limits_ns)
            return rows[start:stop].tolist()

        samples: list[Sample] = [
            GyroSample(round(row_ns) + offset_ns, (x, y, z)) for row_ns, x, y, z in select_rows(self.gyro)
        ]
        for row_ns, x, y, z, w in select_rows(self.orientations) if is_upright else ():
            samples.append(OrientationSample(round(row_ns) + offset_ns, (x, y, z, w)))
        start, stop = (bisect_right(self.fixes, limit_ns, key=_get_time_ns) for limit_ns in limits_ns)
        # Not interpolated to the frames: that would hide the receiver's noise and jumps from the gate.
        return samples + [fix.to_sample(fix_ns + offset_ns) for fix_ns, fix in self.fixes[start:stop]]
