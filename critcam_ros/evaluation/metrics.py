"""Count a gate's errors against ground truth, and compute the rates that follow from the counts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.gate.decision import Action, Decision, Reason
from critcam_ros.gate.gate import Gate
from critcam_ros.ground_truth.poses import MIN_PAIR_OVERLAP, Label
from critcam_ros.ground_truth.sequence import LabelledSequence

MIN_LATE_RATIO = 0.12  # a rejection at this baseline ratio or more is late
MIN_CONNECTED_OVERLAP = 0.4  # less overlap with the last accepted frame is a break
MIN_EARLY_OVERLAP = 0.85  # a bridge at this overlap or more is early
STREAM_COUNT_KEYS = (
    "frames",
    "keyframes",
    "bridges",
    "false_keyframes",
    "late",
    "breaks",
    "early_bridges",
    "blind_bridges",
)
_REFERENCE_PRESERVING_REASONS = (Reason.BLIND, Reason.INTERVAL, Reason.FORCED)


def run_gate(sequence: LabelledSequence, config: GateConfig | None = None) -> list[Decision]:
    """Return a new gate's decision on each frame of `sequence`."""
    with closing(Gate(sequence.camera, config)) as gate:
        return [
            gate.process(image, stamp_ns=stamp_ns)
            for image, stamp_ns in zip(sequence.frames(), sequence.stamps_ns, strict=True)
        ]


def resolve_scene_model(sequence: LabelledSequence, config: GateConfig) -> GateConfig:
    """Return `config` with {scene} in `model` replaced by the sequence's scene, for leave-one-scene-out evaluation."""
    return replace(config, model=config.model.replace("{scene}", sequence.scene))


def count_stream_errors(sequence: LabelledSequence, decisions: Iterable[Decision]) -> Counter[str]:
    """Return the counts of STREAM_COUNT_KEYS over all frames but the first.

    The reference is derived from the actions and reasons; `Decision.reference` is not trusted.
    """
    truth = sequence.truth
    counts = Counter(dict.fromkeys(STREAM_COUNT_KEYS, 0))
    reference = 0
    last_accepted = 0
    is_connected = True
    for decision in decisions:
        if not (frame := decision.frame):
            continue
        counts["frames"] += 1
        overlap = truth.compute_overlap(last_accepted, frame)  # NaN without a true pose, which fails every comparison
        if is_connected and overlap < MIN_CONNECTED_OVERLAP <= truth.compute_overlap(frame - 1, frame):
            counts["breaks"] += 1
            is_connected = False
        label = truth.compute_label(reference, frame)
        if decision.action == Action.KEYFRAME:
            counts["keyframes"] += 1
            counts["false_keyframes"] += label == Label.CRITICAL
        elif decision.action == Action.BRIDGE:
            counts["bridges"] += 1
            counts["early_bridges"] += overlap >= MIN_EARLY_OVERLAP
            counts["blind_bridges"] += label == Label.GOOD and overlap >= MIN_PAIR_OVERLAP
        else:
            counts["late"] += truth.compute_baseline_ratio(reference, frame) >= MIN_LATE_RATIO
        if decision.accepted:
            last_accepted = frame
            is_connected = True
            if decision.reason not in _REFERENCE_PRESERVING_REASONS:
                reference = frame
    return counts


def count_pair_errors(labels: Iterable[str], predicted_good: Iterable[bool]) -> Counter[str]:
    """Return the counts `good` and `critical`, and the errors on each: `missed` and `false_accepts`."""
    confusion = Counter(zip(labels, map(bool, predicted_good), strict=True))
    return Counter(
        good=confusion[Label.GOOD, True] + confusion[Label.GOOD, False],
        critical=confusion[Label.CRITICAL, True] + confusion[Label.CRITICAL, False],
        missed=confusion[Label.GOOD, False],
        false_accepts=confusion[Label.CRITICAL, True],
    )


def sum_counts(counters: Iterable[Mapping[str, int]]) -> Counter[str]:
    """Return the sum by key. Unlike Counter's `+`, it keeps the zero counts."""
    total: Counter[str] = Counter()
    for counter in counters:
        total.update(counter)
    return total


def add_rates(counts: Mapping[str, int]) -> dict[str, float]:
    """Return the stream or pair counts with their rates. `good` is the positive class; a rate of no pairs is NaN."""
    metrics: dict[str, float] = dict(counts)
    if "frames" in counts:
        frame_count = max(counts["frames"], 1)
        accepted_count = counts["keyframes"] + counts["bridges"]
        metrics["false_share"] = counts["false_keyframes"] / max(counts["keyframes"], 1)
        metrics["late_share"] = counts["late"] / frame_count
        metrics["kept_share"] = accepted_count / frame_count
        metrics["bridge_share"] = counts["bridges"] / frame_count
        metrics["early_share"] = counts["early_bridges"] / frame_count
        metrics["break_share"] = counts["breaks"] / max(accepted_count, 1)
    if "good" in counts:
        true_positives = counts["good"] - counts["missed"]
        predicted_positives = true_positives + counts["false_accepts"]
        metrics["precision"] = compute_fraction(true_positives, predicted_positives)
        metrics["recall"] = compute_fraction(true_positives, counts["good"])
        metrics["f_score"] = compute_fraction(2 * true_positives, counts["good"] + predicted_positives)
        metrics["misdetect_rate"] = compute_fraction(counts["missed"], counts["good"])
        metrics["false_alarm_rate"] = compute_fraction(counts["false_accepts"], counts["critical"])
    return metrics


def compute_fraction(numerator: float, denominator: float) -> float:
    """Return the quotient, or NaN if `denominator` is 0."""
    return numerator / denominator if denominator else math.nan


def compute_wilson_interval(count: int, total: int) -> tuple[float, float]:
    """Return the 95% Wilson confidence interval of `count` / `total`, which has a width even at 0 and at 1."""
    z_squared = 1.96**2
    half_width = math.sqrt(z_squared * (count * (total - count) / max(total, 1) + z_squared / 4))
    low, high = ((count + z_squared / 2 + sign * half_width) / (total + z_squared) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)
