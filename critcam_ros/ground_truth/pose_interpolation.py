"""A time series of measured poses, and its interpolation at the frames' stamps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from critcam_ros.errors import InputError

MAX_POSE_GAP_S = 0.06  # from a frame to the nearest pose


def make_pose_matrices(positions: np.ndarray, orientations: Rotation) -> np.ndarray:
    """Return the (n, 4, 4) homogeneous transforms for (n, 3) positions and n orientations."""
    matrices = np.tile(np.eye(4), (len(positions), 1, 1))
    matrices[:, :3, :3] = orientations.as_matrix()
    matrices[:, :3, 3] = positions
    return matrices


@dataclass(frozen=True, eq=False)
class PoseSeries:
    times: np.ndarray  # (n,) seconds, increasing
    positions: np.ndarray  # (n, 3)
    orientations: Rotation  # body to world

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> PoseSeries:
        """Return the series for unsorted (n, 8) rows of time in seconds, x, y, z, qx, qy, qz, qw.

        Rows with NaN or a zero quaternion, which motion capture reports on tracking loss, are skipped.
        """
        rows = rows[np.isfinite(rows).all(axis=1) & rows[:, 4:].any(axis=1)]
        norms = np.linalg.norm(rows[:, 4:], axis=1)
        if (is_invalid := np.abs(norms - 1) > 0.05).any():
            index = is_invalid.argmax()
            raise InputError(f"the quaternion at {rows[index, 0]:.3f} s has norm {norms[index]:.3g}; expected 1")
        times, unique_indices = np.unique(rows[:, 0], return_index=True)
        if len(times) < 2:
            raise InputError(f"has {len(times)} valid poses with distinct stamps; expected at least 2")
        return cls(times, rows[unique_indices, 1:4], Rotation.from_quat(rows[unique_indices, 4:]))

    def interpolate(self, times: np.ndarray, max_gap_s: float = MAX_POSE_GAP_S) -> np.ndarray:
        """Return the (n, 4, 4) body-to-world poses at the (n,) `times` in seconds.

        A position is NaN if no pose lies within `max_gap_s`. Raises InputError if fewer than two positions remain.
        """
        gaps_s = self._compute_gaps_s(times)
        if np.count_nonzero(gaps_s <= max_gap_s) < 2:
            raise InputError(
                f"fewer than 2 frames lie within {max_gap_s:g} s of a pose: the poses span {self.times[0]:.3f} to "
                f"{self.times[-1]:.3f} s, the frames {times[0]:.3f} to {times[-1]:.3f} s. "
                "Give --time-offset, --times or --max-pose-gap"
            )
        clipped_times = np.clip(times, self.times[0], self.times[-1])
        positions = np.column_stack([np.interp(clipped_times, self.times, values) for values in self.positions.T])
        positions[gaps_s > max_gap_s] = np.nan
        return make_pose_matrices(positions, Slerp(self.times, self.orientations)(clipped_times))

    def _compute_gaps_s(self, times: np.ndarray) -> np.ndarray:
        """Return the (n,) intervals from each of `times` to the nearest pose."""
        next_indices = np.searchsorted(self.times, times)
        neighbour_indices = np.clip([next_indices - 1, next_indices], 0, len(self.times) - 1)
        return np.abs(self.times[neighbour_indices] - times).min(axis=0)
