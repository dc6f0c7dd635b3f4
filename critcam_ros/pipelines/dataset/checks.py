"""The verdict on a model: is it complete, and does it agree with the gate, the lens and the GPS or odometry?"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from critcam_ros.camera.model import LOG_FOCAL_SIGMAS
from critcam_ros.export.dataset.result import DatasetResult, FailedRange
from critcam_ros.export.report.assessment import Grade
from critcam_ros.export.report.formatting import format_count
from critcam_ros.pipelines.dataset.alignment import Alignment
from critcam_ros.pipelines.dataset.model import Model
from critcam_ros.pipelines.dataset.scan import Frames, Scan

MIN_GOOD_VIEW_RATIO = 0.95
MIN_BASELINE_RATIO = 0.04
MAX_REPROJECTION_ERROR_PX = 1.2  # median
MAX_ROTATION_RATIO = 0.4  # a pan that follows a vehicle fits an orbit around it, with the rest at infinity
MAX_FOCAL_SIGMAS = 3.5  # of a stated focal length
FOCAL_RATIO_RANGE = (0.2, 12.0)  # focal length / the longer side: 5 degrees to a fisheye
CAPTURE_ADVICE = "Move the camera sideways or around the subject, by at least a tenth of its distance."
_CALIBRATION_ADVICE = "Give the lens with --camera or --set fov_deg=, and turn off zoom and electronic stabilization."
_RECAPTURE_ADVICE = "Capture it again more slowly, with textured surfaces in view, and add it as a further INPUT."


class _Finding(NamedTuple):
    reason: str
    advice: str


def find_rejection(model: Model | None, frames: Frames) -> str:
    """Return the headline if there is no model that is worth exporting, otherwise an empty string."""
    if model is None:
        return "Not usable: no three views could be reconstructed together."
    if model.baseline_ratio < MIN_BASELINE_RATIO:
        return f"Not usable: the cameras span {model.baseline_ratio:.1%} of the scene depth, which gives no baseline."
    for frame in model.inliers:
        camera = model.solution.cameras[frame]
        ratio = min(camera.focal_length_x, camera.focal_length_y) / max(camera.width, camera.height)
        if frames[frame].camera.source != "calibration" and not FOCAL_RATIO_RANGE[0] <= ratio <= FOCAL_RATIO_RANGE[1]:
            return f"Not usable: the model needs a focal length of {ratio:.2g} image widths. {_CALIBRATION_ADVICE}"
    return ""


def assess_model(source_name: str, model: Model, alignment: Alignment, scan: Scan) -> DatasetResult:
    """Return a result with the verdict and the statistics, and no images or points yet."""
    frames = scan.frames
    conflicts = model.find_rotation_conflicts(frames)
    findings = [*_check_lens(model, frames), *_check_positions(alignment)]
    if conflicts:
        reason = f"The model's rotation contradicts the gate's between {format_count(len(conflicts), 'pair')} of views."
        findings.append(_Finding(reason, "Leave out the listed ranges with --start and --end, or capture them again."))
    if (rotation_ratio := _measure_rotation_ratio(model, scan)) > MAX_ROTATION_RATIO:
        reason = f"{rotation_ratio:.0%} of the motion is pure rotation, so the baseline may be a moving object's."
        findings.append(_Finding(reason, CAPTURE_ADVICE))
    if model.reprojection_error_px > MAX_REPROJECTION_ERROR_PX:
        reason = f"The median reprojection error is {model.reprojection_error_px:.1f} px."
        findings.append(_Finding(reason, _CALIBRATION_ADVICE))
    is_doubtful = bool(findings)
    is_partial = len(model.inliers) < MIN_GOOD_VIEW_RATIO * len(model.views)
    if is_partial:
        reason = f"{format_count(len(model.views) - len(model.inliers), 'view')} could not be registered in the model."
        findings.append(_Finding(reason, "Capture the listed ranges again, and add the result as a further INPUT."))
    findings += [_Finding(f"The input is incomplete: {loss}.", "Check the recording.") for loss in scan.losses]
    title = "Doubtful model" if is_doubtful else "Usable in part" if findings else "Good model"
    ranges = [
        *(_make_range(frames, *bounds, "not in the model") for bounds in model.find_missing_ranges()),
        *(_make_range(frames, *bounds, "the rotation contradicts the gate's") for bounds in conflicts),
    ]
    return DatasetResult(
        source_name,
        Grade.WEAK if findings else Grade.GOOD,
        f"{title}: {len(model.inliers):,} of {format_count(len(model.views), 'view')} are registered in one model.",
        reasons=[finding.reason for finding in findings],
        advice=list(dict.fromkeys(finding.advice for finding in findings)),
        failed_ranges=sorted(ranges, key=lambda failed_range: failed_range.first),
        statistics=_compute_statistics(model, alignment, frames),
        warnings=scan.warnings,
        is_metric=bool(alignment.sensor),
        origin=alignment.origin,
        fixes={view: fix for view in model.views if (fix := frames[view].fix)},
    )


def _make_range(frames: Frames, first: int, last: int, problem: str) -> FailedRange:
    return FailedRange(first, last, frames[first].label, frames[last].label, problem, _RECAPTURE_ADVICE)


def _get_focal_lengths_px(model: Model, frames: Frames) -> dict[int, float]:
    """Return the model's focal length at full resolution, for one frame of each lens."""
    cameras = model.solution.cameras
    representatives = {cameras[frame].camera_id: frame for frame in model.inliers}.values()
    return {
        frame: cameras[frame].mean_focal_length() * frames[frame].camera.width / cameras[frame].width
        for frame in representatives
    }


def _check_lens(model: Model, frames: Frames) -> Iterator[_Finding]:
    for frame, focal_px in _get_focal_lengths_px(model, frames).items():
        stated = frames[frame].camera
        if (
            stated.source != "guess"
            and abs(math.log(focal_px / stated.focal)) > MAX_FOCAL_SIGMAS * LOG_FOCAL_SIGMAS[stated.source]
        ):
            reason = f"The model's focal length is {focal_px:.0f} px, but {stated.focal:.0f} px by the {stated.source}."
            yield _Finding(reason, _CALIBRATION_ADVICE)


def _measure_rotation_ratio(model: Model, scan: Scan) -> float:
    """Return the fraction of the model's translation during which the gate has seen a pure rotation."""
    frame_numbers = list(scan.frames)
    path = np.array([frame.motion.position for frame in scan.frames.values()])
    rotation_path = np.cumsum(np.diff(path, prepend=0) * np.isin(frame_numbers, scan.rotation_frames))
    view_indices = np.searchsorted(frame_numbers, list(model.solution.poses))
    fractions = np.diff(rotation_path[view_indices]) / np.maximum(np.diff(path[view_indices]), 1e-9)
    translations = np.linalg.norm(np.diff(model.solution.get_centres(), axis=0), axis=1)
    return float(np.average(fractions, weights=translations))


def _check_positions(alignment: Alignment) -> Iterator[_Finding]:
    if residual_m := alignment.find_excess_distance_m():
        reason = f"A tenth of the cameras lie {residual_m:.1f} m or more from their {alignment.sensor} positions."
        yield _Finding(reason, f"The model is bent, or the {alignment.sensor} is wrong: add a pass that closes a loop.")


def _compute_statistics(model: Model, alignment: Alignment, frames: Frames) -> dict[str, str]:
    lenses = []
    for frame, focal_px in _get_focal_lengths_px(model, frames).items():
        camera = frames[frame].camera
        origin = "refined"
        if camera.source == "calibration":
            origin = "calibrated"
        elif math.isclose(focal_px, camera.focal, rel_tol=1e-3):
            origin = f"from the {camera.source}, which the model neither contradicts nor confirms"
        lenses.append(f"{camera.width}x{camera.height}, focal length {focal_px:.0f} px, {origin}")
    scale = "arbitrary: the median scene depth is 1"
    if alignment.sensor:
        rms_m = np.sqrt(np.mean(alignment.measure_distances_m()[:, 0] ** 2))
        scale = "; ".join(
            [f"metres, by {alignment.sensor}", f"horizontal residual {rms_m:.2f} m RMS", *alignment.notes]
        )
    readout = (
        f", after correcting a rolling shutter ({abs(ratio):.2f} frame intervals)"
        if (ratio := model.solution.readout_ratio)
        else ""
    )
    return {
        "Camera": "; ".join(lenses),
        "Reprojection": f"{model.reprojection_error_px:.2f} px median{readout}",
        "Scale": scale,
    }
