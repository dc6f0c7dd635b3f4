"""Track a reference view through a stream of frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from critcam_ros.frontend.alignment import MIN_MATCH_COUNT, Matches, PatchAligner
from critcam_ros.frontend.dominant_motion import MIN_GROUP_SIZE, find_dominant_motion, fit_homography
from critcam_ros.frontend.homography_kernels import compose_homographies
from critcam_ros.frontend.matching import (
    MIN_TRACKED_RATIO,
    SUFFICIENT_TRACKED_RATIO,
    SeedMatcher,
    match_by_flow,
    match_by_sift,
    match_views,
    select_best_matches,
)
from critcam_ros.frontend.point_kernels import (
    compare_homographies,
    interpolate_parallax,
    measure_motion,
    predict_positions,
    update_positions,
)
from critcam_ros.frontend.view import View

MAX_READOUT_TIME_S = 0.03  # of a slow rolling shutter
MAX_VIDEO_INTERVAL_S = 0.25  # frames that are farther apart do not measure the angular rate
MAX_IMAGE_FIXED_POINT_COUNT = 50
MIN_RELIABLE_TRACKED_RATIO = 0.35  # after a scene cut, this many patches can align by chance
MIN_ERRATIC_PREDICTION_ERROR_PX = 7.0
MAX_STEP_STRAIN = 0.4  # range of the corners' shifts between consecutive frames / the longer image side
MIN_WIDE_STEP = 0.115  # shift between consecutive frames / the shorter image side; sharp video is rarely this fast
MAX_HISTORY_LENGTH = 8
_IDENTITY = np.eye(3)
_UNIT_GRID = (np.indices((4, 4)).reshape(2, -1).T + 0.5) / 4


class _History:
    """The matches of earlier frames against one reference, thinned evenly to a bounded length."""

    def __init__(self) -> None:
        self._entries: list[Matches] = []
        self._latest: Matches | None = None
        self._frame_count = 0
        self._stride = 1

    def add(self, matches: Matches) -> None:
        if self._frame_count % self._stride == 0:
            self._entries.append(matches)
        if len(self._entries) > MAX_HISTORY_LENGTH:
            self._entries = self._entries[::2]
            self._stride *= 2
        self._frame_count += 1
        self._latest = matches

    def select(self) -> tuple[Matches, ...]:
        """Return the matches after about one and two thirds of the frames, and the latest, without repeats."""
        if self._latest is None:
            return ()
        count = len(self._entries)
        return tuple(dict.fromkeys((self._entries[count // 3], self._entries[2 * count // 3], self._latest)))


class Tracker:
    """Matches every frame against the reference itself; earlier frames only predict the positions.

    Args:
        previous: The tracker whose last frame was `reference`. Its velocity carries over.
    """

    def __init__(self, reference: View, previous: Tracker | None = None) -> None:
        self.reference = reference
        self.step_angle_rad: float = previous.step_angle_rad if previous else 0.0  # between the last two frames
        self._step_homography: np.ndarray = previous._step_homography if previous else _IDENTITY  # likewise
        self.is_wide_step: bool = previous.is_wide_step if previous else False  # as between photos
        self._reference_step_angle_rad = self.step_angle_rad
        self._prediction_error_px: float = previous._prediction_error_px if previous else 0.0
        camera = reference.camera
        self._edge_midpoints = np.array([[0, camera.cy], [camera.width, camera.cy]], np.float32)
        self._aligner = PatchAligner(reference)
        self._last_view = reference
        self._homography = _IDENTITY  # reference to the last view
        self._tracked_ratio = 1.0
        self._positions = reference.corners  # in the last view
        self._parallax_steps = np.zeros(
            self._positions.shape, np.float32
        )  # each corner's last motion relative to the plane
        self._localized_matches: Matches | None = None  # of the current frame; used only if there are no others
        self._image_fixed_candidates: set[int] = set()  # corners that were fixed to the image in the last frame
        self._has_removed_image_fixed_points = False
        self._history = _History()

    def track(
        self,
        view: View,
        seed_matchers: Sequence[SeedMatcher],
        is_photo: bool = False,
        step_rotation: np.ndarray | None = None,
    ) -> Matches | None:
        """Return the matches from the reference to the next frame, or None. `seed_matchers` are the last resort.

        A photo is matched by descriptors first, as on repeating ground a motion prior can lock onto the wrong period.
        `step_rotation`, (3, 3) from the previous camera frame to this one, is a gyro's prediction; it may be wrong.
        """
        self._localized_matches = None
        matches = match_views(self.reference, view, (match_by_sift,)) if is_photo else None
        if not matches or matches.tracked_ratio < MIN_RELIABLE_TRACKED_RATIO:
            if step_rotation is not None:
                matches = select_best_matches(matches, self._align_from_rotation(view, step_rotation))
            if not self._is_sufficient(matches) or not self._is_as_expected(matches):
                matches = select_best_matches(matches, self._align_from_motion_prior(view))
            if not self._is_sufficient(self._localized_matches):
                matches = self._improve_by_matching(view, matches, seed_matchers)
        if not matches and self._last_view is not self.reference:
            matches = self._localized_matches  # for example, when the ground leaves the view at take-off
        if not matches:
            self.reset_velocity()
            return None
        history = self._history.select()
        self.update_state(view, matches)
        return replace(matches, history=history)

    def reset_velocity(self) -> None:
        """Predict no motion for the next frame."""
        self._step_homography = _IDENTITY
        self.step_angle_rad = 0.0
        self._parallax_steps = np.zeros_like(self._parallax_steps)

    def update_state(self, view: View, matches: Matches) -> None:
        """Advance to the frame `view`, which has `matches` from the reference."""
        corners = self.reference.corners
        predicted_homography = compose_homographies(self._step_homography, self._homography)
        self._prediction_error_px = compare_homographies(corners, matches.homography, predicted_homography)
        step_homography = compose_homographies(matches.homography, self._homography, invert_inner=True)
        _, step_px = measure_motion(self._edge_midpoints, step_homography)
        self._positions, self._parallax_steps = update_positions(corners, self._positions, step_homography, matches)
        self._history.add(matches)
        self.is_wide_step = step_px > MIN_WIDE_STEP * min(view.image.shape)
        self._step_homography = step_homography
        self.step_angle_rad = step_px / view.camera.focal
        self._last_view = view
        self._homography = matches.homography
        self._tracked_ratio = matches.tracked_ratio
        if not self._has_removed_image_fixed_points:
            self._remove_image_fixed_points(matches)

    def estimate_readout_rotation_rad(self, interval_s: float) -> float | None:
        """Return a bound on the rotation during the readout of the reference or the last frame; None for photos."""
        if interval_s > MAX_VIDEO_INTERVAL_S or self.is_wide_step:
            return None
        return max(self._reference_step_angle_rad, self.step_angle_rad) * min(1.0, MAX_READOUT_TIME_S / interval_s)

    def _align_from_rotation(self, view: View, step_rotation: np.ndarray) -> Matches | None:
        """Return the matches that a (3, 3) rotation since the last view predicts; None unless they are sufficient."""
        pixels = _UNIT_GRID * self._last_view.image.shape[::-1]
        rotated_pixels = view.camera.project(self._last_view.camera.unproject(pixels).dot(step_rotation.T))
        # A homography only approximates the rotation of a distorted image.
        motion = fit_homography(pixels, rotated_pixels, view.cell_size_px)
        matches = select_best_matches(self._align(view, motion.homography, self._parallax_steps)) if motion else None
        return matches if self._is_sufficient(matches) else None

    def _align_from_motion_prior(self, view: View) -> Matches | None:
        """Predict by constant velocity and by optical flow, in an order that the last prediction error chooses."""
        is_erratic = self._prediction_error_px > MIN_ERRATIC_PREDICTION_ERROR_PX
        matches = (
            None if is_erratic else select_best_matches(self._align(view, self._step_homography, self._parallax_steps))
        )
        if not self._is_sufficient(matches) and (step := self._estimate_step_by_flow(view)):
            matches = select_best_matches(matches, self._align(view, *step))
        if is_erratic and not self._is_sufficient(matches):
            matches = select_best_matches(matches, self._align(view, self._step_homography, self._parallax_steps))
        if matches and matches.tracked_ratio < MIN_RELIABLE_TRACKED_RATIO and not self._is_sufficient(matches):
            return None
        return matches

    def _improve_by_matching(
        self, view: View, matches: Matches | None, seed_matchers: Sequence[SeedMatcher]
    ) -> Matches | None:
        """Try the seed matchers in order, for as long as `matches` are unreliable."""
        for index, seed_matcher in enumerate(seed_matchers):
            if self._is_sufficient(matches) or not view.is_textured:
                break
            # Stationary matches, with most other points lost, may be only a text overlay.
            is_reliable = matches and (index > 0 or matches.tracked_ratio >= MIN_RELIABLE_TRACKED_RATIO)
            if matches and is_reliable and not matches.is_stationary:
                break
            matches = select_best_matches(matches, match_views(self.reference, view, (seed_matcher,)))
        return matches

    def _align(self, view: View, step_homography: np.ndarray, parallax_steps: np.ndarray) -> Matches | None:
        initial_points = predict_positions(self._positions, parallax_steps, step_homography)
        matches = self._aligner.align(view, compose_homographies(step_homography, self._homography), initial_points)
        if matches and matches.is_localized and matches.tracked_ratio >= MIN_TRACKED_RATIO:
            self._localized_matches = matches
        return matches

    def _estimate_step_by_flow(self, view: View) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the homography from the last view, and the corners' (n, 2) steps relative to it.

        Return None if it is implausible, as a strongly warped patch fits anywhere.
        """
        seeds = match_by_flow(self._last_view, view)
        motion = find_dominant_motion(*seeds, view.image.size)
        if motion is None:
            return None
        shift_range_px, _ = measure_motion(self._last_view.corners, motion.homography)
        if shift_range_px > MAX_STEP_STRAIN * max(view.image.shape):
            return None
        return motion.homography, interpolate_parallax(self._positions, *seeds, motion.homography)

    def _remove_image_fixed_points(self, matches: Matches) -> None:
        """Drop, once, a group that was fixed to the image in two frames. It would dominate as the scene leaves."""
        candidates = set()
        if matches.image_fixed_mask is not None and np.count_nonzero(matches.image_fixed_mask) >= MIN_GROUP_SIZE:
            candidates = set(matches.corner_indices[matches.image_fixed_mask].tolist()) - {-1}
        fixed_points = candidates & self._image_fixed_candidates
        self._image_fixed_candidates = candidates
        if MIN_GROUP_SIZE <= len(fixed_points) <= min(MAX_IMAGE_FIXED_POINT_COUNT, len(matches) - 2 * MIN_MATCH_COUNT):
            self._aligner.disable_points(np.array(list(fixed_points)))
            self._has_removed_image_fixed_points = True

    def _is_as_expected(self, matches: Matches | None) -> bool:
        """Return whether nearly as many points were tracked as in the last frame."""
        min_ratio = max(0.95 * self._tracked_ratio, MIN_RELIABLE_TRACKED_RATIO)
        return matches is not None and matches.tracked_ratio >= min_ratio

    def _is_sufficient(self, matches: Matches | None) -> bool:
        min_ratio = min(SUFFICIENT_TRACKED_RATIO, max(0.75 * self._tracked_ratio, MIN_TRACKED_RATIO))
        return matches is not None and matches.tracked_ratio >= min_ratio
