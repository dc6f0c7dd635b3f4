"""Collect the distinct views of a sequence: the gate's accepted frames, and the tracked frames between them."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from critcam_ros.camera.model import Camera
from critcam_ros.classification.classifier import MAX_CRITICAL_RATIO
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.classification.verdict import Verdict
from critcam_ros.export.path_length import compute_step_length, compute_view_change
from critcam_ros.gate.decision import Decision, Reason
from critcam_ros.gate.results import FrameResult
from critcam_ros.pose_graph.edge_scoring import LeafEdge, measure_leaf_edge

# Two views are distinct from this baseline ratio or this rotation on.
MIN_DISTINCT_BASELINE_RATIO = MAX_CRITICAL_RATIO
MIN_DISTINCT_ROTATION = 0.08  # fraction of the field of view; above the shake of a handheld camera
PARALLAX_BIN_PX = 0.1  # of the frames in one bin only the sharpest is held, which bounds the memory of a hover
TYPICAL_TRACKED_RATIO = 0.9  # of the shortest steps


@dataclass(frozen=True, eq=False)
class Candidate:
    decision: Decision
    camera: Camera | None  # at the frame's full size
    position: float  # path length from the first frame
    leaf_edge: LeafEdge | None = None  # from the reference, if the gate rejected the frame

    @property
    def sharpness(self) -> float:
        return self.decision.sharpness or 0.0


class _TrackedFrame(NamedTuple):
    """A frame's motion from its reference."""

    candidate: Candidate  # its position is still relative to the reference
    parallax_px: float  # the upper quartile, as the near scene may be a minority
    rotation: float  # in units of MIN_DISTINCT_ROTATION
    baseline_ratio: float  # 0 unless the verdict is `good`


class CandidateCollector:
    """Call `add_result` for every frame in order, and then `finish`.

    Args:
        max_rejected_count: Beyond this many rejected frames, they are thinned evenly.
        uses_tracks: Lengthen the path where tracks are lost, so that even spacing places more frames there.
    """

    def __init__(self, max_rejected_count: int, uses_tracks: bool) -> None:
        self._max_rejected_count = max_rejected_count
        self._uses_tracks = uses_tracks
        self._accepted: list[Candidate] = []
        self._rejected: list[Candidate] = []
        self._min_separation = 1.0  # in distinct views
        self._reference: int | None = None
        self._reference_position = 0.0
        self._pending: dict[tuple[int, int], _TrackedFrame] = {}  # the rejected frames of this reference, by bin

    def add_result(self, result: FrameResult, camera: Camera | None) -> None:
        """Consider one frame, whose camera at its full size is `camera`."""
        decision = result.decision
        if decision.reason == Reason.REDUNDANT:
            self._pending.clear()  # these frames lead to a known view, so they repeat the path
        elif decision.reference != self._reference:
            self._end_step(None)
        self._reference = decision.reference
        if decision.becomes_reference:
            candidate = Candidate(decision, camera, self._compute_length(decision, result.estimate))
            self._end_step(_measure_motion(candidate, result) if decision.reason != Reason.FIRST else None)
            if decision.reason == Reason.FIRST:
                self._reference_position += candidate.position
            self._accepted.append(replace(candidate, position=self._reference_position))
        elif decision.reason == Reason.BLIND:
            self._end_step(None)
            self._reference_position += compute_step_length(decision)
            self._accepted.append(Candidate(decision, camera, self._reference_position))
        elif decision.reason != Reason.REDUNDANT and result.estimate.pair_features:
            self._hold_frame(result, camera)

    def finish(self) -> list[Candidate]:
        """Return the candidates in frame order."""
        self._end_step(None)
        return sorted(self._accepted + self._rejected, key=lambda candidate: candidate.decision.frame)

    def _compute_length(self, decision: Decision, estimate: PairEstimate) -> float:
        """Return the path length from the frame's reference to the frame."""
        if decision.reason == Reason.FIRST or not (estimate.matches and estimate.overlap):
            return compute_step_length(decision)
        visible_fraction = estimate.overlap
        if self._uses_tracks:
            visible_fraction *= min(1.0, estimate.matches.tracked_ratio / TYPICAL_TRACKED_RATIO)
        return compute_view_change(_get_baseline_ratio(estimate), visible_fraction)

    def _hold_frame(self, result: FrameResult, camera: Camera | None) -> None:
        decision = result.decision
        candidate = Candidate(decision, camera, self._compute_length(decision, result.estimate))
        frame = _measure_motion(candidate, result)
        key = int(frame.parallax_px / PARALLAX_BIN_PX), int(4 * frame.rotation)
        if key not in self._pending or candidate.sharpness > self._pending[key].candidate.sharpness:
            assert decision.reference is not None and result.reference_view and result.view
            edge = measure_leaf_edge(
                decision.reference, decision.frame, result.reference_view, result.view, result.estimate
            )
            self._pending[key] = frame._replace(candidate=replace(candidate, leaf_edge=edge))

    def _end_step(self, next_reference: _TrackedFrame | None) -> None:
        """Keep the distinct pending frames, and advance to `next_reference` or else to the farthest of them."""
        frames = list(self._pending.values())
        self._pending.clear()
        ends = [next_reference] if next_reference else frames
        if not ends:
            return
        # A critical frame has no reliable baseline, but its parallax is proportional to that of a good one.
        widest = max([*ends, *frames], key=lambda frame: frame.baseline_ratio)

        def compute_distance(frame: _TrackedFrame) -> float:
            baseline_ratio = widest.baseline_ratio * min(frame.parallax_px / widest.parallax_px, 1.0)
            return math.hypot(baseline_ratio / MIN_DISTINCT_BASELINE_RATIO, frame.rotation)

        end = max(ends, key=compute_distance)
        end_distance = compute_distance(end)
        frames.sort(key=lambda frame: -frame.candidate.sharpness)
        occupied = [0.0, end_distance] if next_reference else [0.0]
        indices = _select_separated(map(compute_distance, frames), occupied, self._min_separation)
        distinct_frames = sorted((frames[index] for index in indices), key=lambda frame: frame.candidate.decision.frame)
        for frame in distinct_frames:
            offset = end.candidate.position * min(compute_distance(frame) / max(end_distance, 1.0), 1.0)
            self._rejected.append(replace(frame.candidate, position=self._reference_position + offset))
        if next_reference or distinct_frames:
            self._reference_position += end.candidate.position
        if len(self._rejected) > self._max_rejected_count:
            pairs = zip(self._rejected[::2], self._rejected[1::2], strict=False)
            self._rejected = [max(pair, key=lambda candidate: candidate.sharpness) for pair in pairs]
            self._min_separation *= 2


def _get_baseline_ratio(estimate: PairEstimate) -> float:
    return max(estimate.baseline, 0.0) if estimate.verdict == Verdict.GOOD else 0.0


def _measure_motion(candidate: Candidate, result: FrameResult) -> _TrackedFrame:
    assert result.view
    camera = result.view.camera
    features = result.estimate.features
    field_of_view_rad = 2 * math.atan(math.sqrt(camera.width * camera.height) / 2 / camera.focal)
    return _TrackedFrame(
        candidate,
        parallax_px=features["parallax_high"] * camera.focal,
        rotation=features["swing"] / field_of_view_rad / MIN_DISTINCT_ROTATION,
        baseline_ratio=_get_baseline_ratio(result.estimate),
    )


def _select_separated(values: Iterable[float], occupied: list[float], min_separation: float) -> list[int]:
    """Return the indices of the values, taken greedily, that are `min_separation` from `occupied` and each other."""
    occupied = sorted(occupied)
    indices = []
    for index, value in enumerate(values):
        rank = bisect_left(occupied, value)
        if all(abs(value - other) >= min_separation for other in occupied[max(rank - 1, 0) : rank + 1]):
            occupied.insert(rank, value)
            indices.append(index)
    return indices
