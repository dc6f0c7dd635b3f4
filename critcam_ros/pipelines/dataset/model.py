"""A solution with its points, and the measurements on it that the checks and the export share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pycolmap
from scipy.spatial.transform import Rotation

from critcam_ros.pipelines.dataset.refinement import Solution, compute_residuals, triangulate_tracks
from critcam_ros.pipelines.dataset.rolling_shutter import correct_tracks
from critcam_ros.pipelines.dataset.scan import Frames
from critcam_ros.pipelines.dataset.tracks import Observations, Tracks, find_matches

MIN_LINK_POINT_COUNT = 10
MIN_CONFIRMING_INLIER_COUNT = 50
MAX_CONFIRMED_ERROR_DEG = 2.0
MAX_ROTATION_ERROR_DEG = 6.0
MAX_ROTATION_ERROR_RATIO = 0.5  # in addition; the gate's angles scale with the focal length that it assumed


@dataclass(frozen=True, eq=False)
class Model:
    solution: Solution
    tracks: Tracks  # as measured, in all views
    points: np.ndarray  # (track ids, 3), NaN where there is none
    inliers: Tracks  # the observations of `points`, in the views with a pose, corrected for a rolling shutter

    @classmethod
    def from_solution(cls, tracks: Tracks, frames: Frames, solution: Solution) -> Model:
        """Return the model with all tracks triangulated. A view that observes too few points loses its pose."""
        points, inliers = triangulate_tracks(correct_tracks(tracks, frames, solution), solution)
        inliers = {frame: entry for frame, entry in inliers.items() if len(entry.ids) >= MIN_LINK_POINT_COUNT}
        poses = {frame: solution.poses[frame] for frame in inliers}
        return cls(solution._replace(poses=poses), tracks, points, inliers)

    @cached_property
    def views(self) -> list[int]:
        """The frame numbers that should have a pose."""
        return list(self.tracks)

    @cached_property
    def depths(self) -> np.ndarray:
        """The (n,) median distance of the points of each posed view."""
        rows = zip(self.inliers.values(), self.solution.get_centres(), strict=True)
        return np.array([np.median(np.linalg.norm(self.points[entry.ids] - centre, axis=1)) for entry, centre in rows])

    @cached_property
    def reprojection_error_px(self) -> float:
        """The median over all observations, in the feature images."""
        return float(np.nanmedian(np.linalg.norm(compute_residuals(self.inliers, self.points, self.solution), axis=1)))

    @cached_property
    def baseline_ratio(self) -> float:
        """The extent of the cameras, without the outermost tenth, divided by the median scene depth."""
        centres = self.solution.get_centres()
        radii = np.linalg.norm(centres - np.median(centres, axis=0), axis=1)
        return float(2 * np.quantile(radii, 0.9) / np.median(self.depths))

    def get_measured_inliers(self, frame: int) -> Observations:
        """Return a view's observations of `points` as they lie in its image, with the shear of a rolling shutter."""
        return self.tracks[frame].select(np.isin(self.tracks[frame].ids, self.inliers[frame].ids))

    def find_missing_ranges(self) -> list[tuple[int, int]]:
        """Return the first and last frame number of each run of views without a pose."""
        is_missing = np.array([False, *(view not in self.inliers for view in self.views), False])
        bounds = np.flatnonzero(np.diff(is_missing)).reshape(-1, 2)
        return [(self.views[start], self.views[stop - 1]) for start, stop in bounds]

    def find_rotation_conflicts(self, frames: Frames) -> list[tuple[int, int]]:
        """Return the consecutive views between which the model's rotation contradicts the gate's."""
        conflicts = []
        for (first, first_pose), (second, second_pose) in pairwise(self.solution.poses.items()):
            first_motion = frames[first].motion
            second_motion = frames[second].motion
            # Between photos, a plane gives the gate two solutions, and the model has more evidence.
            if first_motion.chain != second_motion.chain or frames[second].is_photo:
                continue
            expected = Rotation.from_matrix(second_motion.rotation @ first_motion.rotation.T)
            actual = Rotation.from_quat((second_pose * first_pose.inverse()).rotation.quat)
            allowance_rad = np.radians(MAX_ROTATION_ERROR_DEG) + MAX_ROTATION_ERROR_RATIO * expected.magnitude()
            if (actual * expected.inv()).magnitude() > allowance_rad and not self._is_confirmed(first, second, actual):
                conflicts.append((first, second))
        return conflicts

    def _is_confirmed(self, first: int, second: int, rotation: Rotation) -> bool:
        """Return whether the tracks of two views alone give this rotation. They are many more than the gate's."""
        options = pycolmap.RANSACOptions(max_error=1.0, min_num_trials=50, max_num_trials=300, random_seed=0)
        matches = find_matches(self.tracks[first], self.tracks[second])
        first_pixels = self.tracks[first].pixels[matches[:, 0]]
        second_pixels = self.tracks[second].pixels[matches[:, 1]]
        cameras = self.solution.cameras
        estimate = pycolmap.estimate_relative_pose(
            cameras[first], first_pixels, cameras[second], second_pixels, options
        )
        if not estimate or estimate["num_inliers"] < MIN_CONFIRMING_INLIER_COUNT:
            return False
        error = Rotation.from_quat(estimate["cam2_from_cam1"].rotation.quat) * rotation.inv()
        return bool(error.magnitude() < np.radians(MAX_CONFIRMED_ERROR_DEG))
