"""Move observations to where a global shutter would have seen them. COLMAP has no model of a rolling shutter.

Uncorrected, its shear resembles parallax, and the scale of a model jumps wherever the camera turns quickly.
"""

from __future__ import annotations

import math

import cv2
import numpy as np

from critcam_ros.pipelines.dataset.mapping import MapperSettings
from critcam_ros.pipelines.dataset.refinement import (
    LOSS_SCALE_PX,
    SHORT_ITERATION_COUNT,
    Solution,
    adjust_bundle,
    compute_residuals,
    triangulate_tracks,
)
from critcam_ros.pipelines.dataset.scan import Frames
from critcam_ros.pipelines.dataset.tracks import Observations, Tracks

PROBE_SHIFT_PX = 0.7  # the RMS shift of the trial correction
MAX_PROBE_READOUT_RATIO = 0.5
MIN_SHIFT_PX = 0.3  # RMS; a smaller correction is not worth estimating or applying
MIN_COST_REDUCTION = 0.02
READOUT_RATIOS = np.linspace(-1, 1, 201)


def correct_tracks(tracks: Tracks, frames: Frames, solution: Solution) -> Tracks:
    """Return the tracks without the effect of `solution.readout_ratio`."""
    if not solution.readout_ratio:
        return tracks
    shifts = _compute_shifts(tracks, frames, solution)
    return {
        frame: Observations(ids, (pixels - solution.readout_ratio * shifts[frame]).astype(np.float32))
        for frame, (ids, pixels) in tracks.items()
    }


def estimate_readout_ratio(tracks: Tracks, frames: Frames, solution: Solution, settings: MapperSettings) -> float:
    """Return the readout time / the frame interval that best explains the residuals; 0 if none is significant.

    `solution` must be a bundle adjustment of the uncorrected `tracks`. One more adjustment, with a trial correction,
    gives the derivative of the residuals, in which the poses and the points have absorbed what they can.
    """
    _, inliers = triangulate_tracks(tracks, solution)
    shifts = np.concatenate(list(_compute_shifts(inliers, frames, solution).values()))
    unit_shift_px = math.sqrt((shifts**2).sum() / max(len(shifts), 1))
    if unit_shift_px < MIN_SHIFT_PX:
        return 0.0
    probe_ratio = min(PROBE_SHIFT_PX / unit_shift_px, MAX_PROBE_READOUT_RATIO)
    probe_tracks = correct_tracks(inliers, frames, solution._replace(readout_ratio=probe_ratio))
    probe_solution = adjust_bundle(probe_tracks, solution, settings, max_iteration_count=SHORT_ITERATION_COUNT)
    common = {frame: inliers[frame] for frame in probe_solution.poses}
    residuals = compute_residuals(common, triangulate_tracks(inliers, solution)[0], solution)
    probe_points, _ = triangulate_tracks(probe_tracks, probe_solution)
    probe_residuals = compute_residuals({frame: probe_tracks[frame] for frame in common}, probe_points, probe_solution)
    slopes = (probe_residuals - residuals) / probe_ratio
    is_valid = np.isfinite(slopes[:, 0])
    residuals = residuals[is_valid] / LOSS_SCALE_PX
    slopes = slopes[is_valid] / LOSS_SCALE_PX

    def compute_cost(ratio: float) -> float:
        return float(np.log1p(((residuals + ratio * slopes) ** 2) @ (1, 1)).sum())

    ratio = float(min(READOUT_RATIOS, key=compute_cost))
    is_significant = compute_cost(ratio) < (1 - MIN_COST_REDUCTION) * compute_cost(0)
    return ratio if is_significant and abs(ratio) * unit_shift_px >= MIN_SHIFT_PX else 0.0


def _compute_shifts(tracks: Tracks, frames: Frames, solution: Solution) -> dict[int, np.ndarray]:
    """Return each observation's (n, 2) motion between the middle of the readout and its row, at a ratio of 1.

    The velocity is the central difference of the gate's homographies. A sensor is read along its shorter side.
    """
    shifts = {}
    for frame, (_, pixels) in tracks.items():
        shifts[frame] = np.zeros_like(pixels)
        if frames[frame].is_photo or not len(pixels):
            continue
        size = np.array([solution.cameras[frame].width, solution.cameras[frame].height])
        points = pixels[None] / size
        previous = cv2.perspectiveTransform(points, np.linalg.pinv(frames[frame].motion.homography))
        following = cv2.perspectiveTransform(points, frames.get(frame + 1, frames[frame]).motion.homography)
        times = points[0, :, size.argmin(), None] - 0.5
        shifts[frame] = np.clip(following - previous, -1, 1)[0] / 2 * times * size
    return shifts
