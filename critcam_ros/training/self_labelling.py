"""Label a recording's frame pairs by three-view consistency, without ground truth or a classifier.

An anchor frame is tracked until two later frames have a wide baseline to it. One of them triangulates the anchor's
corners. If these points also fit the other frame, and reduce the photometric error between the corners, every
tracked frame is resected against them (PnP), which measures even a short baseline. Where no wide baseline occurs,
the pairs that a rotation explains are critical.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from critcam_ros.classification.classifier import MAX_CRITICAL_RATIO, MIN_GOOD_RATIO
from critcam_ros.classification.features import PairFeatures
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.frontend.alignment import MIN_MATCH_COUNT, compute_overlap
from critcam_ros.frontend.matching import match_by_orb, match_by_sift
from critcam_ros.frontend.tracking import MAX_VIDEO_INTERVAL_S, Tracker
from critcam_ros.frontend.view import View
from critcam_ros.geometry.robust import compute_median
from critcam_ros.io.sources import Source
from critcam_ros.pipelines.pairs import ViewFactory
from critcam_ros.pose_graph.view_synthesis import ViewSynthesis
from critcam_ros.training.samples import Sample

# Baseline ratios, as estimated from two views.
MIN_WIDE_BASELINE_RATIO = 0.06
SUFFICIENT_BASELINE_RATIO = 0.16
# Residual parallax after fitting a rotation with free intrinsics.
MAX_ZERO_BASELINE_PARALLAX_RAD = 0.002
MIN_BASELINE_PARALLAX_RAD = 0.004

TARGET_ANCHOR_COUNT = 100
MIN_ANCHOR_INTERVAL_FRAMES = 8
MAX_ANCHOR_AGE_FRAMES = 150
DENSE_SAMPLING_FRAMES = 16  # beyond this anchor age, successive pairs are correlated and are subsampled
MIN_OVERLAP = 0.5
MAX_TRIANGULATION_ATTEMPTS = 3
MAX_REPROJECTION_ERROR_PX = 1.0
MIN_PNP_INLIER_RATIO = 0.6
MAX_PHOTOMETRIC_ERROR_RATIO = 0.85  # of the warp with depth to the warp by rotation alone

LazyFrame = tuple[int, int, Callable[[], View | None]]  # frame index, stamp_ns, and a function that makes the view


@dataclass(frozen=True, eq=False)
class _Observation:
    """A frame in which an anchor was tracked."""

    frame_index: int
    pair_features: PairFeatures
    view: View | None  # retained only at a wide baseline, for triangulation

    @property
    def baseline_ratio(self) -> float:
        return self.pair_features.values["baseline"]


class _AnchorTrack:
    """An anchor frame and its observations."""

    def __init__(self, frame_index: int, view: View, previous_tracker: Tracker | None) -> None:
        self.anchor_index = frame_index
        self.anchor = view
        self.tracker = Tracker(view, previous_tracker)
        self._observations: list[_Observation] = []

    def track_frame(self, frame_index: int, view: View, interval_s: float) -> bool:
        """Track the anchor into the frame, and return whether tracking should continue."""
        seed_matchers = (match_by_orb, match_by_sift) if interval_s > MAX_VIDEO_INTERVAL_S else (match_by_orb,)
        matches = self.tracker.track(view, seed_matchers)
        if matches is None:
            return False
        age_frames = frame_index - self.anchor_index
        is_active = (
            age_frames < MAX_ANCHOR_AGE_FRAMES and compute_overlap(self.anchor, view, matches.homography) > MIN_OVERLAP
        )
        if age_frames % (1 + age_frames // DENSE_SAMPLING_FRAMES) == 0 or not is_active:
            readout_rotation_rad = self.tracker.estimate_readout_rotation_rad(interval_s)
            pair_features = PairFeatures(self.anchor, view, matches, readout_rotation_rad)
            pair_features.solve()
            if pair_features.geometry:
                retained_view = view if _has_wide_baseline(pair_features.values) else None
                self._observations.append(_Observation(frame_index, pair_features, retained_view))
        wide_ratios = [observation.baseline_ratio for observation in self._get_wide_observations()]
        is_complete = len(wide_ratios) >= MAX_TRIANGULATION_ATTEMPTS and max(wide_ratios) > SUFFICIENT_BASELINE_RATIO
        return is_active and not is_complete

    def make_samples(self) -> Iterator[Sample]:
        """Yield a sample per observation. Its ratio is NaN if the views are inconsistent."""
        points = self._triangulate_corners()
        is_stationary = len(self._observations) > 2 * MAX_TRIANGULATION_ATTEMPTS and not self._get_wide_observations()
        for observation in self._observations:
            features = observation.pair_features.values
            ratio = np.nan if points is None else self._resect_baseline_ratio(observation, points)
            residual_parallax_rad = features["lens_parallax"]
            is_pure_rotation = residual_parallax_rad < MAX_ZERO_BASELINE_PARALLAX_RAD and (
                is_stationary or observation.baseline_ratio < MAX_CRITICAL_RATIO
            )
            if is_pure_rotation and (math.isnan(ratio) or ratio >= MIN_GOOD_RATIO):
                ratio = residual_parallax_rad
            elif residual_parallax_rad < MIN_BASELINE_PARALLAX_RAD and ratio >= MIN_GOOD_RATIO:
                ratio = np.nan  # a rolling shutter causes a spurious baseline in three views as well as in two
            pair = (self.anchor_index, observation.frame_index)
            yield Sample(features, ratio, features["rotation_deg"], "own", pair)

    def _get_wide_observations(self) -> list[_Observation]:
        return [observation for observation in self._observations if observation.view]

    def _triangulate_corners(self) -> np.ndarray | None:
        """Return the anchor's corners as (n, 3) points, NaN where unknown; None if no triangulation is verified."""
        candidates = sorted(self._get_wide_observations(), key=lambda observation: -observation.baseline_ratio)
        for second, third in pairwise(candidates[: MAX_TRIANGULATION_ATTEMPTS + 1]):
            geometry = second.pair_features.geometry
            matches = second.pair_features.matches
            assert geometry
            is_triangulated = geometry.inliers & (matches.corner_indices >= 0) & (geometry.inverse_depths > 0)
            points = np.full((len(self.anchor.corners), 3), np.nan)
            points[matches.corner_indices[is_triangulated]] = geometry.points[is_triangulated]
            fits_third_view = self._resect_baseline_ratio(third, points) > MIN_WIDE_BASELINE_RATIO / 2
            if fits_third_view and self._is_photometrically_consistent(second, is_triangulated):
                return points
        return None

    def _is_photometrically_consistent(self, observation: _Observation, match_mask: np.ndarray) -> bool:
        """Return whether the depth of the matches in `match_mask` predicts the image better than a rotation does."""
        view = observation.view
        geometry = observation.pair_features.geometry
        matches = observation.pair_features.matches
        assert geometry and view
        rays = (
            self.anchor.camera.unproject(matches.first[match_mask]),
            view.camera.unproject(matches.second[match_mask]),
        )
        depth_warp = ViewSynthesis(self.anchor, view, geometry.rotation, geometry.translation, rays)
        rotation_warp = ViewSynthesis(self.anchor, view, observation.pair_features.rotation)
        max_error = MAX_PHOTOMETRIC_ERROR_RATIO * rotation_warp.compute_features()["photometric_error"]
        return depth_warp.compute_features()["photometric_error"] < max_error

    def _resect_baseline_ratio(self, observation: _Observation, points: np.ndarray) -> float:
        """Return baseline / median depth by PnP against the anchor's (n, 3) points; NaN with too few inliers."""
        camera = self.anchor.camera
        matches = observation.pair_features.matches
        rays = camera.unproject(matches.second)
        matched_points = points[matches.corner_indices]
        is_valid = (matches.corner_indices >= 0) & np.isfinite(matched_points[:, 0]) & (rays[:, 2] > 0.2)
        if is_valid.sum() < MIN_MATCH_COUNT:
            return np.nan
        success, _, translation, inlier_indices = cv2.solvePnPRansac(
            matched_points[is_valid] / compute_median(matched_points[is_valid, 2]),
            rays[is_valid, :2] / rays[is_valid, 2:],
            np.eye(3),
            None,
            iterationsCount=30,
            reprojectionError=MAX_REPROJECTION_ERROR_PX / camera.focal,
        )
        if success and len(inlier_indices) > MIN_PNP_INLIER_RATIO * is_valid.sum():
            return float(np.linalg.norm(translation))
        return np.nan


def _has_wide_baseline(features: dict[str, float]) -> bool:
    return features["baseline"] > MIN_WIDE_BASELINE_RATIO and features["lens_parallax"] > MIN_BASELINE_PARALLAX_RAD


def label_frames(frames: Iterable[LazyFrame], frame_count: int | None = None) -> list[Sample]:
    """Return a sample per pair of an anchor and a tracked frame. Only the views that are tracked are made.

    If `frame_count` is given, anchors are spaced so that the cost does not grow with the recording's length.
    """
    anchor_interval = max(MIN_ANCHOR_INTERVAL_FRAMES, (frame_count or 0) // TARGET_ANCHOR_COUNT)
    samples: list[Sample] = []
    tracks: list[_AnchorTrack] = []
    next_anchor_index = 0
    previous_stamp_ns = 0
    for index, stamp_ns, make_view in frames:
        interval_s = max(stamp_ns - previous_stamp_ns, 1) / 1e9
        previous_stamp_ns = stamp_ns
        view = make_view() if tracks or index >= next_anchor_index else None
        if view is None:
            continue
        for track in list(tracks):
            if view.image.shape != track.anchor.image.shape or not track.track_frame(index, view, interval_s):
                tracks.remove(track)
                samples += track.make_samples()
        if index >= next_anchor_index and view.is_textured:
            tracks.append(_AnchorTrack(index, view, tracks[-1].tracker if tracks else None))
            is_video = interval_s < MAX_VIDEO_INTERVAL_S
            next_anchor_index = index + (anchor_interval if is_video else anchor_interval // MIN_ANCHOR_INTERVAL_FRAMES)
    return samples + [sample for track in tracks for sample in track.make_samples()]


def label_source(source: Source, config: GateConfig) -> list[Sample]:
    """Return the self-labelled samples of a source, preprocessed as in `config`. Shows a progress bar."""
    view_factory = ViewFactory(config, source.warn)
    frames = tqdm(source, "labelling", source.frame_count, leave=False, unit="frame", disable=None)
    lazy_frames = ((frame.index, frame.stamp_ns, partial(view_factory.make_view, frame)) for frame in frames)
    return label_frames(lazy_frames, source.frame_count)


def format_label_counts(samples: Iterable[Sample]) -> str:
    """Return one line with the number of samples per label."""
    counts = Counter(sample.label for sample in samples)
    return f"{counts.total()} pairs: {counts['good']} good, {counts['critical']} critical, {counts[None]} unlabelled"


def write_labels(path: Path, samples: Iterable[Sample]) -> None:
    """Write a CSV file with the columns first, second, label and ratio. Unknown values are empty."""
    lines = ["first,second,label,ratio\n"]
    for sample in samples:
        ratio_text = "" if math.isnan(sample.ratio) else f"{sample.ratio:.4f}"
        lines.append(f"{sample.pair[0]},{sample.pair[1]},{sample.label or ''},{ratio_text}\n")
    path.write_text("".join(lines))
