"""Established keyframe selection methods, run on the same pairs and streams as the gate."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TypeAlias

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.evaluation import reference_scores
from critcam_ros.gate.decision import Action, Decision
from critcam_ros.ground_truth.correspondences import BearingPairs, KltTracker, SiftFeatures, limit_image_size
from critcam_ros.ground_truth.sequence import LabelledSequence, compare_pairs

_MIN_MATCH_COUNT = 15
_MIN_PINHOLE_BEARING_Z = 0.2  # a bearing farther from the optical axis does not fit a pinhole image
Observation: TypeAlias = np.ndarray | SiftFeatures | None  # a video's image, a still's features, or None if unused


@dataclass(frozen=True)
class ReferenceMethod:
    """A pair is good if its score reaches `threshold`. Without a `criterion`, the score is the interval in seconds."""

    title: str
    threshold: float
    reimplemented: bool
    criterion: Callable[[np.ndarray, np.ndarray, float], float] | None = None  # a function of reference_scores
    min_tracked_count: int = 20  # in a stream, fewer matches are a tracking loss

    def compute_score(self, interval_s: float, matches: BearingPairs | None, focal_px: float) -> float:
        """Return the score of two frames `interval_s` apart; -inf if the criterion has too few matches."""
        if self.criterion is None or matches is None:
            return interval_s
        is_in_view = np.minimum(matches[0][:, 2], matches[1][:, 2]) > _MIN_PINHOLE_BEARING_Z
        if is_in_view.sum() < _MIN_MATCH_COUNT:
            return -math.inf
        first, second = (focal_px * bearings[is_in_view, :2] / bearings[is_in_view, 2:] for bearings in matches)
        return self.criterion(first, second, focal_px)


REFERENCE_METHODS = {
    "throttle": ReferenceMethod("Throttle, 2 Hz", 0.499, reimplemented=True),
    "flow": ReferenceMethod("VINS flow", 10.0, reimplemented=True, criterion=reference_scores.compute_flow_score),
    "gric": ReferenceMethod("GRIC", 0.0, reimplemented=True, criterion=reference_scores.compute_gric_score),
    "orb-slam": ReferenceMethod(
        "ORB-SLAM initialiser",
        1.0,
        reimplemented=True,
        criterion=reference_scores.compute_orb_slam_score,
        min_tracked_count=51,
    ),
    "colmap": ReferenceMethod(
        "COLMAP angle", 1.5, reimplemented=False, criterion=reference_scores.compute_colmap_score
    ),
}


def list_available_methods() -> list[str]:
    """Return the keys of REFERENCE_METHODS; without `colmap`, and with a warning, if pycolmap is not installed."""
    if find_spec("pycolmap"):
        return list(REFERENCE_METHODS)
    logging.getLogger(__name__).warning("skipping the reference method `colmap`: pycolmap is not installed")
    return [name for name in REFERENCE_METHODS if name != "colmap"]


def compute_pair_scores(sequence: LabelledSequence, method_names: Sequence[str]) -> dict[str, list[float]]:
    """Return, by method name, the score of each of `sequence.pairs`. All methods get the same SIFT matches."""
    camera = sequence.camera or sequence.truth.camera
    image_methods = {name: REFERENCE_METHODS[name] for name in method_names if REFERENCE_METHODS[name].criterion}

    def extract_features(image: np.ndarray) -> tuple[SiftFeatures, float]:
        image, scaled_camera = limit_image_size(image, camera)
        return SiftFeatures.extract(image, scaled_camera), scaled_camera.focal

    def score_pair(first: tuple[SiftFeatures, float], second: tuple[SiftFeatures, float]) -> dict[str, float]:
        features, focal_px = first
        matches = features.match(second[0])
        return {name: method.compute_score(0, matches, focal_px) for name, method in image_methods.items()}

    results = compare_pairs(sequence.frames, sequence.pairs, extract_features, score_pair) if image_methods else []
    stamps_ns = sequence.stamps_ns
    intervals_s = [abs(stamps_ns[second] - stamps_ns[first]) / 1e9 for first, second, _ in sequence.pairs]
    return {
        name: [scores[name] for scores in results] if name in image_methods else intervals_s for name in method_names
    }


def run_reference_gates(sequence: LabelledSequence, method_names: Sequence[str]) -> dict[str, list[Decision]]:
    """Return, by method name, a decision on each frame. Only its `frame`, `stamp_ns` and `action` are set."""
    gates = {name: _ReferenceGate(REFERENCE_METHODS[name]) for name in method_names}
    decisions: dict[str, list[Decision]] = {name: [] for name in method_names}
    needs_images = any(REFERENCE_METHODS[name].criterion for name in method_names)
    observations = _read_observations(sequence) if needs_images else [(None, sequence.truth.camera)] * len(sequence)
    for frame, (stamp_ns, (observation, camera)) in enumerate(zip(sequence.stamps_ns, observations, strict=False)):
        for name, gate in gates.items():
            decisions[name].append(Decision(frame, stamp_ns, action=gate.select_action(observation, camera, stamp_ns)))
    return decisions


def _read_observations(sequence: LabelledSequence) -> Iterator[tuple[Observation, Camera]]:
    for full_image in sequence.frames():
        image, camera = limit_image_size(full_image, sequence.camera or sequence.truth.camera)
        yield image if sequence.is_video else SiftFeatures.extract(image, camera), camera


class _ReferenceGate:
    """A reference method as a gate. It tracks corners through a video, and matches the SIFT features of stills."""

    def __init__(self, method: ReferenceMethod) -> None:
        self._method = method
        self._reference_stamp_ns: int | None = None
        self._match_with_reference: Callable[..., BearingPairs] | None = None

    def select_action(self, observation: Observation, camera: Camera, stamp_ns: int) -> Action:
        """Return `keyframe` if the score against the last accepted frame passes, and `bridge` on tracking loss."""
        method = self._method
        action = Action.BRIDGE
        if self._reference_stamp_ns is not None:
            matches = self._match_with_reference(observation) if self._match_with_reference else None
            interval_s = (stamp_ns - self._reference_stamp_ns) / 1e9
            if method.compute_score(interval_s, matches, camera.focal) >= method.threshold:
                action = Action.KEYFRAME
            elif matches is None or len(matches[0]) >= method.min_tracked_count:
                return Action.REJECT
        self._reference_stamp_ns = stamp_ns
        if method.criterion and observation is not None:
            self._match_with_reference = (
                observation.match if isinstance(observation, SiftFeatures) else KltTracker(observation, camera).track
            )
        return action
