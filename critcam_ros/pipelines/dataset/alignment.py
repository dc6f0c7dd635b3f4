"""Find the similarity from a model to the world: upright, and metric where GPS or odometry allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pycolmap

from critcam_ros.export.report.formatting import format_count
from critcam_ros.io.gps import GpsFix
from critcam_ros.pipelines.dataset.position_fit import (
    MAX_INDEPENDENT_POSITION_COUNT,
    Similarity,
    fit_positions,
    measure_extent,
)
from critcam_ros.pipelines.dataset.refinement import Solution
from critcam_ros.pipelines.dataset.scan import Frames
from critcam_ros.pipelines.dataset.upright import estimate_upright_rotation, is_upright

MIN_GPS_SIGMA_M = 1.5  # east and north; of a receiver without corrections, within a few minutes
GPS_SIGMA_RATIOS = np.array([1.0, 1.0, 2.0])  # east, north, up
MIN_GPS_EXTENT_SIGMAS = 4 / 1.5
MIN_GPS_SCALE_EXTENT_SIGMAS = 20.0  # a shorter path takes its scale from odometry, if it has any
ODOMETRY_SIGMA_RATIO = 0.03  # of the path's extent
MIN_ODOMETRY_EXTENT_M = 0.1
MIN_POSITION_COUNT = 3
MAX_POSITION_SIGMAS = 3.0  # of the 90th percentile of the residuals, and of a step in the altitude
MAX_ALTITUDE_SLOPE_ERROR = 0.2  # in addition, for a step; it allows for the tilt of a fit without altitudes
MAX_HORIZONTAL_FIT_TILT_DEG = 30.0  # without altitudes, a steep tilt also explains a sheared model
MAX_ODOMETRY_STEP_RATIO = 3.0  # between the odometry's step and the model's; beyond it the odometry has restarted
_PRIOR_OFFSET_M = 1.0  # COLMAP cannot align to positions in a plane through the origin, as of a wheel odometry
_NO_POINTS = np.zeros((0, 3))


@dataclass(frozen=True, eq=False)
class Alignment:
    """The world frame of a model, and the evidence for it."""

    world_from_model: Similarity
    sensor: str = ""  # `GPS` or `odometry`; empty if the scale is arbitrary
    origin: GpsFix | None = None
    residuals_m: dict[int, np.ndarray] = field(default_factory=dict)  # (3,) camera centre minus position, by frame
    sigmas_m: np.ndarray = field(default_factory=lambda: np.zeros(3))  # the expected error of a position
    notes: Sequence[str] = ()  # clauses for the user, on what was left out of the fit or assumed

    def measure_distances_m(self) -> np.ndarray:
        """Return the (n, 2) horizontal and vertical distances of the cameras from their positions."""
        east, north, up = np.array(list(self.residuals_m.values())).T
        return np.column_stack([np.hypot(east, north), np.abs(up)])

    def find_excess_distance_m(self) -> float | None:
        """Return the horizontal or vertical distance that a tenth of the cameras reach, if it exceeds the noise."""
        if not self.sensor:
            return None
        distances_m = np.quantile(self.measure_distances_m(), 0.9, axis=0)
        is_excessive = distances_m > MAX_POSITION_SIGMAS * self.sigmas_m[1:]
        return float(distances_m[is_excessive].max()) if is_excessive.any() else None


def convert_to_enu(fixes: Sequence[GpsFix], origin: GpsFix) -> np.ndarray:
    """Return the (n, 3) metres east, north and up from `origin`. A missing altitude counts as the origin's."""
    origin_altitude = origin.altitude or 0.0
    rows = [(fix.latitude, fix.longitude, origin_altitude if fix.altitude is None else fix.altitude) for fix in fixes]
    transform = pycolmap.GPSTransform(pycolmap.GPSTransformEllipsoid.WGS84)
    return np.array(transform.ellipsoid_to_enu(rows, origin.latitude, origin.longitude, origin_altitude))


def align_solution(
    solution: Solution, frames: Frames, scene_depth: float, points: np.ndarray = _NO_POINTS
) -> Alignment:
    """Return the alignment with GPS, else with odometry, else one that is upright and has a `scene_depth` of 1.

    The model's (n, 3) `points`, with NaN rows where there is none, give the ground plane.
    """
    centres = solution.get_centres()
    orientations = solution.get_orientations()
    rotation = estimate_upright_rotation(centres, orientations, points)
    upright = Similarity(1 / scene_depth, rotation, -rotation @ centres.mean(axis=0) / scene_depth)
    centres_by_frame = dict(zip(solution.poses, upright.apply(centres), strict=True))
    odometry = _align_with_odometry(centres_by_frame, rotation @ orientations, frames)
    gps = _align_with_gps(centres_by_frame, orientations[:, :, 0] @ rotation.T, frames, odometry)
    if alignment := gps or odometry:
        return replace(alignment, world_from_model=alignment.world_from_model.compose(upright))
    return Alignment(upright)


def make_position_priors(solution: Solution, frames: Frames) -> list[pycolmap.PosePrior]:
    """Return the GPS or odometry positions of the posed frames as COLMAP's priors.

    There are none if the model fits the GPS within its noise, as it is then often the more accurate of the two.
    """
    centres = dict(zip(solution.poses, solution.get_centres(), strict=True))
    alignment = align_solution(solution, frames, 1.0)
    if alignment.origin and not alignment.find_excess_distance_m():
        return []
    correlation_factor = max(len(alignment.residuals_m) / MAX_INDEPENDENT_POSITION_COUNT, 1)
    return [
        pycolmap.PosePrior(
            corr_data_id=pycolmap.data_t(solution.cameras[frame].sensor_id, frame + 1),
            position=alignment.world_from_model.apply(centres[frame]) - residual_m + _PRIOR_OFFSET_M,
            position_covariance=np.diag(correlation_factor * alignment.sigmas_m**2),
            coordinate_system=pycolmap.PosePriorCoordinateSystem.CARTESIAN,
        )
        for frame, residual_m in alignment.residuals_m.items()
    ]


def _align_with_odometry(
    centres_by_frame: dict[int, np.ndarray], orientations: np.ndarray, frames: Frames
) -> Alignment | None:
    """Return the fit to the longest part of the odometry. Each recording of a scene has its own odometry frame."""
    views = np.array([frame for frame in centres_by_frame if frames[frame].odometry_position])
    if len(views) < MIN_POSITION_COUNT:
        return None
    centres = np.array([centres_by_frame[view] for view in views])
    positions = np.array([frames[view].odometry_position for view in views])
    restarts = _find_odometry_restarts(centres, positions, np.array([frames[view].motion.chain for view in views]))
    indices = max(np.split(np.arange(len(views)), restarts), key=len)
    extent_m = measure_extent(positions[indices])
    if len(indices) < MIN_POSITION_COUNT or extent_m < MIN_ODOMETRY_EXTENT_M:
        return None
    sigmas_m = np.full(3, ODOMETRY_SIGMA_RATIO * extent_m)
    similarity, residuals_m = fit_positions(centres[indices], orientations[:, :, 0], positions[indices], sigmas_m)
    notes = []
    if len(restarts):
        first, last = (frames[view].label for view in views[indices[[0, -1]]])
        notes.append(f"the odometry jumps, so only {first} to {last} is used")
    if not is_upright(orientations, similarity.rotation[2]):
        notes.append("the cameras are inverted or look up in the odometry's frame, whose z axis may not point up")
    residuals_by_frame = dict(zip(views[indices].tolist(), residuals_m, strict=True))
    return Alignment(similarity, "odometry", None, residuals_by_frame, sigmas_m, notes)


def _find_odometry_restarts(centres: np.ndarray, positions: np.ndarray, chains: np.ndarray) -> np.ndarray:
    """Return the indices at which the (n, 3) positions jump against the (n, 3) centres.

    A jump of the centres counts only between two of the gate's `chains`: within one, it is an error of the model.
    """
    odometry_steps_m, model_steps = (np.linalg.norm(np.diff(path, axis=0), axis=1) for path in (positions, centres))
    typical_step_m = np.quantile(odometry_steps_m, 0.75)
    model_steps_m = model_steps * typical_step_m / max(np.quantile(model_steps, 0.75), 1e-9)
    is_odometry_jump = odometry_steps_m > MAX_ODOMETRY_STEP_RATIO * np.maximum(model_steps_m, typical_step_m)
    is_model_jump = model_steps_m > MAX_ODOMETRY_STEP_RATIO * np.maximum(odometry_steps_m, typical_step_m)
    return np.flatnonzero(is_odometry_jump | (is_model_jump & (np.diff(chains) != 0))) + 1


def _align_with_gps(
    centres_by_frame: dict[int, np.ndarray], x_axes: np.ndarray, frames: Frames, odometry: Alignment | None
) -> Alignment | None:
    fixes = {frame: fix for frame in centres_by_frame if (fix := frames[frame].fix)}
    if len(fixes) < MIN_POSITION_COUNT:
        return None
    origin = min(fixes.values(), key=lambda fix: fix.altitude is None)
    centres = np.array([centres_by_frame[frame] for frame in fixes])
    positions = convert_to_enu(list(fixes.values()), origin)
    sigma_m = max(float(np.median([fix.sigma_m or 0 for fix in fixes.values()])), MIN_GPS_SIGMA_M)
    sigmas_m = sigma_m * GPS_SIGMA_RATIOS
    has_altitude = np.array([fix.altitude is not None for fix in fixes.values()])
    datum_ids, positions = _separate_altitude_datums(centres, x_axes, positions, sigmas_m, has_altitude)
    extent_sigmas = measure_extent(positions / sigmas_m)
    if extent_sigmas < MIN_GPS_EXTENT_SIGMAS:
        return None
    notes = []
    known_scale = None
    if extent_sigmas < MIN_GPS_SCALE_EXTENT_SIGMAS and odometry and not odometry.find_excess_distance_m():
        known_scale = odometry.world_from_model.scale
        notes.append("the scale is the odometry's")
    if step_count := len(set(datum_ids[has_altitude][1:]) - set(datum_ids[has_altitude][:1])):
        notes.append(f"ignoring {format_count(step_count, 'step')} in the GPS altitude")
    similarity, residuals_m = fit_positions(centres, x_axes, positions, sigmas_m, datum_ids, known_scale)
    return Alignment(similarity, "GPS", origin, dict(zip(fixes, residuals_m, strict=True)), sigmas_m, notes)


def _separate_altitude_datums(
    centres: np.ndarray, x_axes: np.ndarray, positions: np.ndarray, sigmas_m: np.ndarray, has_altitude: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) `datum_ids` for `fit_positions`, and the (n, 3) positions shifted to the most common datum.

    The altitudes of two flights or devices differ by tens of metres. A fit of the horizontal positions alone shows
    such a step, unless the path is mostly vertical. Each fix without an altitude has its own id.
    """
    unique_ids = np.arange(len(positions))
    datum_ids = np.where(has_altitude, 0, unique_ids + len(positions))
    is_horizontal = measure_extent(centres[:, :2]) > measure_extent(centres[:, 2:])
    if not (is_horizontal and has_altitude.any()):
        return datum_ids, positions
    similarity, _ = fit_positions(centres, x_axes, positions * (1, 1, 0), sigmas_m, unique_ids)
    if similarity.rotation[2, 2] < np.cos(np.radians(MAX_HORIZONTAL_FIT_TILT_DEG)):
        return datum_ids, positions
    fitted = similarity.apply(centres)
    offsets_m = positions[:, 2] - fitted[:, 2]
    distances_m = np.linalg.norm(np.diff(fitted[has_altitude], axis=0), axis=1)
    max_steps_m = MAX_POSITION_SIGMAS * sigmas_m[0] + MAX_ALTITUDE_SLOPE_ERROR * distances_m
    datum_ids[has_altitude] = np.cumsum([0, *(np.abs(np.diff(offsets_m[has_altitude])) > max_steps_m)])
    group_sizes = np.bincount(datum_ids)
    mean_offsets_m = np.bincount(datum_ids, offsets_m) / np.maximum(group_sizes, 1)
    shifts_m = mean_offsets_m[group_sizes.argmax()] - mean_offsets_m[datum_ids]
    return datum_ids, positions + shifts_m[:, None] * (0, 0, 1)
