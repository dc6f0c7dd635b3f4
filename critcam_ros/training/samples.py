"""Labelled feature vectors of frame pairs, computed by the gate's own front end."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from critcam_ros.classification.classifier import MAX_CRITICAL_RATIO, MIN_GOOD_RATIO
from critcam_ros.classification.features import PairFeatures
from critcam_ros.frontend.alignment import Matches, compute_overlap
from critcam_ros.frontend.matching import match_by_orb, match_views
from critcam_ros.frontend.preprocessing import make_view
from critcam_ros.frontend.tracking import Tracker
from critcam_ros.frontend.view import View
from critcam_ros.ground_truth.sequence import LabelledSequence

# Limits on tracking from one reference frame.
MAX_TRACKED_BASELINE_RATIO = 0.45
DENSE_SAMPLING_RATIO = 0.12  # beyond this baseline ratio, samples are subsampled in proportion
MAX_REFERENCE_AGE_FRAMES = 70
MIN_OVERLAP = 0.55
DENSE_SAMPLING_FRAMES = 12  # beyond this reference age, successive samples are correlated and are subsampled
# A match is static if the true motion explains it. The tolerance covers a rolling shutter and the poses' own errors.
MAX_RELATIVE_INVERSE_DEPTH = 4.0  # median depth / depth
STATIC_TOLERANCE_PX = 2.5
STATIC_TOLERANCE_FRACTION = 0.15  # of the baseline ratio


@dataclass(frozen=True)
class Sample:
    """The features and the ground truth of one pair of frames."""

    features: dict[str, float]  # empty if no relative pose was found
    ratio: float  # true baseline / median scene depth; NaN if unknown
    rotation_deg: float
    scene: str
    pair: tuple[int, int] = (0, 0)  # frame indices
    static_fraction: float = 1.0  # of the inliers, those that follow the true camera motion; NaN if that is unknown

    @property
    def label(self) -> str | None:
        """`critical` or `good`; None if the ratio is unknown or between the two thresholds."""
        if self.ratio <= MAX_CRITICAL_RATIO:
            return "critical"
        return "good" if self.ratio >= MIN_GOOD_RATIO else None


def iterate_views(sequence: LabelledSequence) -> Iterator[View]:
    """Return an iterator over the view of each frame, with the sequence's assumed intrinsics."""
    return (make_view(image, sequence.camera) for image in sequence.frames())


def load_pair_views(sequence: LabelledSequence, pairs: Iterable[tuple[int, int]]) -> dict[int, View]:
    """Return the views of the frames in `pairs`, by frame index."""
    frame_indices = {index for pair in pairs for index in pair}
    return {index: view for index, view in enumerate(iterate_views(sequence)) if index in frame_indices}


def collect_pair_samples(sequence: LabelledSequence, probability: float = 1.0, seed: int = 0) -> list[Sample]:
    """Return samples from two-view matching. Each of `sequence.pairs` is included with `probability`."""
    rng = np.random.default_rng(seed)
    pairs = [(first, second) for first, second, _ in sequence.pairs if rng.random() < probability]
    views = load_pair_views(sequence, pairs)
    return [
        _make_sample(sequence, (first, second), views[first], views[second], match_views(views[first], views[second]))
        for first, second in pairs
    ]


def collect_stream_samples(
    sequence: LabelledSequence, reference_interval: int = 12, probability: float = 0.5, seed: int = 0
) -> list[Sample]:
    """Return samples from tracking, with a new reference every `reference_interval` frames.

    Each tracked frame is included with `probability`, reduced for references older than DENSE_SAMPLING_FRAMES.
    """
    rng = np.random.default_rng(seed)
    reference_phase = rng.integers(reference_interval)
    samples = []
    trackers: dict[int, Tracker] = {}
    for index, view in enumerate(iterate_views(sequence)):
        newest_tracker = None
        for reference_index, tracker in list(trackers.items()):
            matches = tracker.track(view, (match_by_orb,))
            if matches is None or compute_overlap(tracker.reference, view, matches.homography) < MIN_OVERLAP:
                del trackers[reference_index]
                continue
            pair = (reference_index, index)
            ratio = sequence.truth.compute_baseline_ratio(*pair)
            age_frames = index - reference_index
            sampling_rate = min(1, DENSE_SAMPLING_FRAMES / age_frames) / max(ratio / DENSE_SAMPLING_RATIO, 1)
            if math.isfinite(ratio) and rng.random() < probability * sampling_rate:
                interval_s = max(sequence.stamps_ns[index] - sequence.stamps_ns[index - 1], 1) / 1e9
                readout_rotation_rad = tracker.estimate_readout_rotation_rad(interval_s)
                samples.append(_make_sample(sequence, pair, tracker.reference, view, matches, readout_rotation_rad))
            newest_tracker = tracker
            if ratio > MAX_TRACKED_BASELINE_RATIO or age_frames >= MAX_REFERENCE_AGE_FRAMES:
                del trackers[reference_index]
        if view.is_textured and (index % reference_interval == reference_phase or not trackers):
            trackers[index] = Tracker(view, newest_tracker)
    return samples


def _make_sample(
    sequence: LabelledSequence,
    pair: tuple[int, int],
    first_view: View,
    second_view: View,
    matches: Matches | None,
    readout_rotation_rad: float | None = None,
) -> Sample:
    features = {}
    static_fraction = math.nan
    if matches:
        pair_features = PairFeatures(first_view, second_view, matches, readout_rotation_rad)
        pair_features.solve()
        if pair_features.geometry:
            features = pair_features.values
            errors = _compute_true_epipolar_errors(sequence, pair, first_view, pair_features.matches)
            static_fraction = float(np.mean(errors[pair_features.geometry.inliers] < 1))
    rotation_deg = sequence.truth.compute_rotation_deg(*pair)
    if math.isnan(rotation_deg):  # a panorama has no ground-truth orientations
        rotation_deg = features.get("rotation_deg", rotation_deg)
    ratio = sequence.truth.compute_baseline_ratio(*pair)
    return Sample(features, ratio, rotation_deg, sequence.scene, pair, static_fraction)


def _compute_true_epipolar_errors(
    sequence: LabelledSequence, pair: tuple[int, int], view: View, matches: Matches
) -> np.ndarray:
    """Return each match's (n,) distance from the true epipolar segment of plausible depths, over its tolerance."""
    camera = sequence.truth.camera.scaled(*view.image.shape[::-1])
    rotation, translation = sequence.truth.compute_relative_pose(*pair)
    rotated = camera.unproject(matches.first) @ rotation.T
    second = camera.unproject(matches.second)
    translation = translation / sequence.truth.depths[pair[0]]
    directions = np.cross(second, translation)
    offsets = np.cross(second, rotated)
    inverse_depths = -(offsets * directions).sum(axis=1) / (np.square(directions).sum(axis=1) + 1e-12)
    errors_rad = np.linalg.norm(
        offsets + inverse_depths.clip(0, MAX_RELATIVE_INVERSE_DEPTH)[:, None] * directions, axis=1
    )
    tolerance_rad = STATIC_TOLERANCE_PX / camera.focal + STATIC_TOLERANCE_FRACTION * np.linalg.norm(translation)
    return errors_rad / tolerance_rad
