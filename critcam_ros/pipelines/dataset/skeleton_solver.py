"""One attempt at a model: map the skeleton, refine the lens and the rolling shutter, and register all views."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pycolmap

from critcam_ros.export.lenses import PROVISIONAL_SOURCES
from critcam_ros.pipelines.dataset.alignment import align_solution, make_position_priors
from critcam_ros.pipelines.dataset.cameras import make_colmap_cameras
from critcam_ros.pipelines.dataset.mapping import MIN_MODEL_SIZE, MapperSettings, map_tracks, thin_tracks
from critcam_ros.pipelines.dataset.model import Model
from critcam_ros.pipelines.dataset.refinement import (
    SHORT_ITERATION_COUNT,
    Solution,
    adjust_bundle,
    extract_solution,
    register_views,
    unproject_pixels,
)
from critcam_ros.pipelines.dataset.rolling_shutter import correct_tracks, estimate_readout_ratio
from critcam_ros.pipelines.dataset.scan import Frames
from critcam_ros.pipelines.dataset.tracks import Tracks, select_frames
from critcam_ros.pipelines.dataset.view_selection import select_skeleton

ADJUSTMENT_TRACK_COUNT = 150  # per image
FINAL_TRACK_COUNT = 100  # per image
MIN_FINAL_TRACK_LENGTH = 4
FINAL_ITERATION_COUNT = 6
MIN_VIEW_SPREAD_DEG = 1.5  # RMS, of the optical axes; a pure translation fits every focal length
MAX_LENS_CHANGE = 0.25  # after a larger correction, the mapper runs again with the corrected camera
MAX_FISHEYE_FOCAL_RATIO = 0.45  # focal length / the longer side; below it an unknown lens is also tried as a fisheye
MAX_ERROR_RATIO = 0.93  # the factor by which a doubtful focal length must lower the reprojection error
MAX_PRINCIPAL_POINT_OFFSET = 0.06  # of the longer side; a refinement beyond it is unconstrained, and is discarded


def solve_model(tracks: Tracks, frames: Frames, seed: int, is_incremental: bool) -> Model | None:
    """Return the model that COLMAP's incremental or global mapper leads to; None if it has too few views."""
    solver = _SkeletonSolver(tracks, frames, seed, is_incremental)
    solution = solver.solve()
    if solution is None:
        return None
    if priors := make_position_priors(solution, frames):
        adjusted = solver.adjust(solution, solver.settings, priors=priors)
        if align_solution(adjusted, frames, 1.0).find_excess_distance_m():
            priors = []  # the tracks contradict the sensor, which would only bend the model
        else:
            solution = adjusted
    corrected_tracks = correct_tracks(tracks, frames, solution)
    solution = register_views(corrected_tracks, solution, seed)
    if solution.readout_ratio:  # the correction is noisy in each view, and averages out over all of them
        long_tracks = select_frames(corrected_tracks, solution.poses, MIN_FINAL_TRACK_LENGTH)
        adjusted = adjust_bundle(
            thin_tracks(long_tracks, FINAL_TRACK_COUNT),
            solution,
            solver.settings,
            priors=priors,
            max_iteration_count=FINAL_ITERATION_COUNT,
        )
        solution = register_views(corrected_tracks, adjusted, seed)
    model = Model.from_solution(tracks, frames, solution)
    return model if len(model.inliers) >= MIN_MODEL_SIZE else None


class _SkeletonSolver:
    def __init__(self, tracks: Tracks, frames: Frames, seed: int, is_incremental: bool) -> None:
        self._frames = frames
        self._tracks = select_frames(tracks, select_skeleton(tracks, frames))
        self._thinned_tracks = thin_tracks(self._tracks, ADJUSTMENT_TRACK_COUNT)
        sources = {frames[view].camera.source for view in tracks}
        self._has_unknown_lens = not sources.isdisjoint(PROVISIONAL_SOURCES)
        self.settings = MapperSettings(seed, is_incremental, self._has_unknown_lens, sources != {"calibration"})

    def solve(self) -> Solution | None:
        initial = Solution({}, make_colmap_cameras(self._frames))
        solution = self._map(initial, self.settings)
        if solution is None:
            return None
        if self.settings.refines_distortion:
            solution = self._calibrate_lens(initial, solution)
        if self._has_unknown_lens and _may_be_fisheye(solution):
            fisheye = self._map(Solution({}, make_colmap_cameras(self._frames, guess_fisheye=True)), self.settings)
            solution = fisheye if fisheye and self._fits_better(fisheye, solution) else solution
        readout_ratio = estimate_readout_ratio(self._thinned_tracks, self._frames, solution, self.settings)
        solution = solution._replace(readout_ratio=readout_ratio)
        if self.settings.refines_focal_length:
            refined = self.adjust(
                solution, self.settings, refine_principal_point=True, max_iteration_count=SHORT_ITERATION_COUNT
            )
            if all(_is_centred(refined.cameras[frame]) for frame in refined.poses):
                return refined
        return self.adjust(solution, self.settings) if readout_ratio else solution

    def _calibrate_lens(self, initial: Solution, solution: Solution) -> Solution:
        """Return the solution with a refined focal length if the tracks support it, else with the initial one.

        A straight path or a nadir survey fits any focal length, and a free one then drifts to an arbitrary value.
        """
        constant_settings = self.settings._replace(refines_focal_length=False)
        free_settings = self.settings._replace(refines_focal_length=True)
        if not self._has_unknown_lens:
            constant: Solution | None = solution
            solution = self.adjust(solution, free_settings)
        is_large_change = _measure_lens_change(initial, solution) > MAX_LENS_CHANGE
        has_view_spread = _has_view_spread(solution)
        if is_large_change and has_view_spread:
            remapped = self._map(solution, free_settings)
            solution = remapped if remapped and len(remapped.poses) >= len(solution.poses) else solution
        if self._has_unknown_lens:
            constant = self._map(initial, constant_settings) if is_large_change or not has_view_spread else None
        if constant and not (has_view_spread and self._fits_better(solution, constant)):
            self.settings = constant_settings
            return constant
        self.settings = free_settings
        return solution

    def _fits_better(self, solution: Solution, other: Solution) -> bool:
        """Return whether `solution` has clearly more inliers or, with about as many, a clearly lower error."""
        models = [Model.from_solution(self._thinned_tracks, self._frames, entry) for entry in (solution, other)]
        count, other_count = (sum(len(entry.ids) for entry in model.inliers.values()) for model in models)
        error_px, other_error_px = (model.reprojection_error_px for model in models)
        if min(count, other_count) < MAX_ERROR_RATIO * max(count, other_count):
            return count > other_count
        return error_px < MAX_ERROR_RATIO * other_error_px

    def _map(self, initial: Solution, settings: MapperSettings) -> Solution | None:
        # With few images, a free distortion would absorb the error of the focal length, and then keep it wrong.
        reconstruction = map_tracks(self._tracks, initial.cameras, settings._replace(refines_distortion=False))
        solution = extract_solution(reconstruction, initial) if reconstruction else initial._replace(poses={})
        if len(solution.poses) < MIN_MODEL_SIZE:
            return None
        return self.adjust(register_views(self._tracks, solution, settings.seed), settings)

    def adjust(self, solution: Solution, settings: MapperSettings, **options: Any) -> Solution:
        """Return the solution after `adjust_bundle`, with these `options`, of the skeleton."""
        return adjust_bundle(
            correct_tracks(self._thinned_tracks, self._frames, solution), solution, settings, **options
        )


def _may_be_fisheye(solution: Solution) -> bool:
    cameras = (solution.cameras[frame] for frame in solution.poses)
    return any(
        camera.mean_focal_length() < MAX_FISHEYE_FOCAL_RATIO * max(camera.width, camera.height) for camera in cameras
    )


def _has_view_spread(solution: Solution) -> bool:
    directions = solution.get_orientations()[:, :, 2]
    return bool(np.linalg.norm(directions.std(axis=0)) > np.radians(MIN_VIEW_SPREAD_DEG))


def _measure_lens_change(initial: Solution, solution: Solution) -> float:
    """Return the largest relative change in the off-axis angle of the middle of an image's shorter edge."""
    changes = []
    for frame in solution.poses:
        cameras = [entry.cameras[frame] for entry in (initial, solution)]
        size = np.array([cameras[0].width, cameras[0].height])
        pixel = size / 2 * ((0, 1) if size[0] > size[1] else (1, 0))
        before, after = (math.acos(unproject_pixels(camera, pixel[None])[0, 2]) for camera in cameras)
        changes.append(abs(math.log(after / before)))
    return max(changes)


def _is_centred(camera: pycolmap.Camera) -> bool:
    offset_px = math.hypot(camera.principal_point_x - camera.width / 2, camera.principal_point_y - camera.height / 2)
    return offset_px <= MAX_PRINCIPAL_POINT_OFFSET * max(camera.width, camera.height)
