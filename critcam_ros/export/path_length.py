"""The length of a sequence in change of view rather than in time, so that a static camera adds none.

One unit is about the longest step between two frames that still reconstructs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from critcam_ros.gate.decision import Decision, Reason

UNIT_BASELINE_RATIO = 0.3  # the baseline ratio of a step of length 1
UNIT_OVERLAP_LOSS = 0.7  # the fraction of the view that a step of length 1 loses
MIN_OVERLAP = 0.05
MIN_STEP_LENGTH = 1e-3
UNMATCHED_STEP_LENGTH = 0.5
SAFE_STEP_LENGTH = 0.35  # three frames of a pure rotation then share a third of a view
MIN_CHAIN_LENGTH = 3  # frames
MIN_OMITTED_STEP_COUNT = 1.25  # in mean steps between the selected frames


def is_candidate(decision: Decision) -> bool:
    """Return whether the gate or `--count` accepted the frame, even if `--count` dropped it afterwards."""
    return decision.accepted or decision.reason == Reason.BUDGET


def compute_path_positions(candidates: Sequence[Decision]) -> np.ndarray:
    """Return the (n,) increasing path length from the first candidate to each."""
    return np.cumsum([0.0, *_iterate_steps(candidates)])


def estimate_required_count(candidates: Sequence[Decision]) -> int:
    """Return the approximate number of frames at which even spacing keeps the sequence connected."""
    return math.ceil(sum(min(step / SAFE_STEP_LENGTH, 1) for step in _iterate_steps(candidates))) + bool(candidates)


def find_omitted_ranges(candidates: Sequence[Decision]) -> list[Sequence[Decision]]:
    """Return the candidates before the first accepted one and those after the last, if they exceed a mean step."""
    selected_indices = [index for index, decision in enumerate(candidates) if decision.accepted]
    if len(selected_indices) < MIN_CHAIN_LENGTH:
        return []
    positions = compute_path_positions(candidates)
    mean_step = max(np.diff(positions[selected_indices]).mean(), SAFE_STEP_LENGTH)
    steps = np.minimum(np.diff(positions), mean_step)  # even spacing may also drop one distant frame
    first_index = selected_indices[0]
    last_index = selected_indices[-1]
    head = candidates[:first_index], steps[:first_index].sum()
    tail = candidates[last_index + 1 :], steps[last_index:].sum()
    return [omitted for omitted, length in (head, tail) if length > MIN_OMITTED_STEP_COUNT * mean_step]


def compute_view_change(baseline_ratio: float, visible_fraction: float) -> float:
    """Return the length of a step after which `visible_fraction` of the view remains."""
    overlap_length = math.log(max(visible_fraction, MIN_OVERLAP)) / math.log(1 - UNIT_OVERLAP_LOSS)
    return max(math.hypot(baseline_ratio / UNIT_BASELINE_RATIO, overlap_length), MIN_STEP_LENGTH)


def compute_step_length(decision: Decision) -> float:
    """Return the path length from the frame's reference to the frame."""
    if decision.reason == Reason.FIRST:
        return 1.0
    if decision.overlap is None or decision.reason == Reason.BLIND:
        return UNMATCHED_STEP_LENGTH
    return compute_view_change(1 / decision.D if decision.D else 0.0, decision.overlap)


def _iterate_steps(candidates: Sequence[Decision]) -> Iterator[float]:
    """Yield the path length between consecutive candidates. Several may have been matched to one reference."""
    for previous, decision in pairwise(candidates):
        step = compute_step_length(decision)
        if previous.reference == decision.reference and None not in (previous.overlap, decision.overlap):
            step = max(step - compute_step_length(previous), MIN_STEP_LENGTH)
        yield step
