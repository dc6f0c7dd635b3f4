"""Evaluate the gate and the reference methods against ground truth, on pairs and on streams."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from critcam_ros.classification.classifier import NEUTRAL_PROBABILITY
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.evaluation.metrics import (
    add_rates,
    count_pair_errors,
    count_stream_errors,
    resolve_scene_model,
    sum_counts,
)
from critcam_ros.evaluation.reference_methods import (
    REFERENCE_METHODS,
    ReferenceMethod,
    compute_pair_scores,
    run_reference_gates,
)
from critcam_ros.ground_truth.poses import Label
from critcam_ros.ground_truth.recording import Recording
from critcam_ros.ground_truth.recording_loader import RecordingLoader
from critcam_ros.pipelines.pairs import classify_pairs
from critcam_ros.pipelines.parallel import Workers, map_parallel

METHODS = {"gate": ReferenceMethod("critcam", NEUTRAL_PROBABILITY, reimplemented=False), **REFERENCE_METHODS}
_MAX_CURVE_POINT_COUNT = 400


@dataclass(frozen=True)
class RecordingResult:
    name: str
    frame_count: int
    posed_frame_count: int  # frames with a true pose
    median_depth: float
    stream_type: str  # `stream` for video, else `stills`
    labels: list[str]  # of the pairs
    scores: dict[str, list[float]]  # of the pairs, by method
    stream_counts: dict[str, Counter[str]]  # by method; empty for a panorama


def evaluate_recordings(
    paths: Sequence[Path],
    loader: RecordingLoader,
    config: GateConfig,
    method_names: Sequence[str],
    workers: Workers | None = None,
) -> dict[str, Any]:
    """Return the content of evaluation.json, for the gate and the reference methods in `method_names`.

    A recording that fails is listed under `failures`. Raises InputError if all fail.
    """

    def evaluate_path(path: Path) -> RecordingResult | str:
        try:
            return evaluate_recording(loader.open_recording(path), config, method_names)
        except (InputError, OSError) as error:
            return str(error) if str(path) in str(error) else f"{path}: {error}"

    outcomes = list(zip(paths, map_parallel(evaluate_path, paths, "evaluating", workers), strict=True))
    results = [(path, outcome) for path, outcome in outcomes if isinstance(outcome, RecordingResult)]
    failures = [outcome for _, outcome in outcomes if isinstance(outcome, str)]
    if not results:
        raise InputError(failures[0])
    return {
        "config": asdict(config),
        "methods": {
            name: {key: getattr(METHODS[name], key) for key in ("title", "threshold", "reimplemented")}
            for name in ("gate", *method_names)
        },
        "total": summarize_results([result for _, result in results], with_curves=True),
        "recordings": [
            {
                "path": str(path),
                "name": result.name,
                "frames": result.frame_count,
                "measured": result.posed_frame_count,
                "median_depth": result.median_depth,
                "methods": summarize_results([result], with_curves=False),
            }
            for path, result in results
        ],
        "failures": failures,
    }


def evaluate_recording(recording: Recording, config: GateConfig, method_names: Sequence[str]) -> RecordingResult:
    """Return the pair scores and stream counts of the gate and of the reference methods in `method_names`."""
    sequence = recording.sequence
    config = resolve_scene_model(sequence, config)
    decisions_by_method = {}
    if not sequence.is_panorama:
        decisions_by_method = {"gate": recording.replay_frames(config), **run_reference_gates(sequence, method_names)}
    return RecordingResult(
        name=sequence.name,
        frame_count=len(sequence),
        posed_frame_count=int(np.isfinite(sequence.truth.centres[:, 0]).sum()),
        median_depth=math.nan if sequence.is_panorama else float(np.median(sequence.truth.depths)),
        stream_type="stream" if sequence.is_video else "stills",
        labels=[label for _, _, label in sequence.pairs],
        scores={"gate": _predict_pair_probabilities(recording, config), **compute_pair_scores(sequence, method_names)},
        stream_counts={
            name: count_stream_errors(sequence, decisions) for name, decisions in decisions_by_method.items()
        },
    )


def summarize_results(results: Sequence[RecordingResult], with_curves: bool) -> dict[str, dict[str, Any]]:
    """Return, by method, the pooled metrics under `pairs`, `curve`, `stream` and `stills`, where there are data."""
    labels = [label for result in results for label in result.labels]
    summary: dict[str, dict[str, Any]] = {}
    for name in results[0].scores:
        metrics = summary[name] = {}
        if labels:
            scores = np.concatenate([result.scores[name] for result in results])
            metrics["pairs"] = add_rates(count_pair_errors(labels, scores >= METHODS[name].threshold))
            if with_curves:
                metrics["curve"] = _compute_error_curve(np.array([label == Label.GOOD for label in labels]), scores)
        for stream_type in ("stream", "stills"):
            counts = sum_counts(
                result.stream_counts.get(name, {}) for result in results if result.stream_type == stream_type
            )
            if counts:
                metrics[stream_type] = add_rates(counts)
    return summary


def _predict_pair_probabilities(recording: Recording, config: GateConfig) -> list[float]:
    """Return the probability of `good` for each pair, classified in isolation; -inf for the verdict `unknown`."""
    pairs = [(first, second) for first, second, _ in recording.sequence.pairs]
    probabilities = {
        pair: estimate.probability
        for pair, estimate in classify_pairs(recording.source, pairs, config, recording.source.warn)
        if estimate.probability is not None
    }
    return [probabilities.get(pair, -math.inf) for pair in pairs]


def _compute_error_curve(is_good: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    """Return both error rates by threshold, and the threshold with the best F-score, for (n,) labels and scores."""
    thresholds = np.append(np.unique(scores[np.isfinite(scores)]), np.inf)
    good_scores = np.sort(scores[is_good])
    critical_scores = np.sort(scores[~is_good])
    good_count = len(good_scores)
    false_negatives = np.searchsorted(good_scores, thresholds)
    false_positives = len(critical_scores) - np.searchsorted(critical_scores, thresholds)
    f_scores = 2 * (good_count - false_negatives) / np.maximum(2 * good_count - false_negatives + false_positives, 1)
    # The curve is a staircase, which its corners determine.
    is_corner = (np.diff(false_negatives, append=-1) != 0) & (np.diff(false_positives, prepend=-1) != 0)
    corner_indices = np.flatnonzero(is_corner)
    step = len(corner_indices) // _MAX_CURVE_POINT_COUNT + 1
    selected_indices = np.union1d(corner_indices[::step], [0, len(thresholds) - 1])
    return {
        "best_threshold": thresholds[f_scores.argmax()],
        "best_f_score": f_scores.max() if good_count else math.nan,
        "threshold": thresholds[selected_indices],
        "misdetect_rate": false_negatives[selected_indices] / (good_count or math.nan),
        "false_alarm_rate": false_positives[selected_indices] / (len(critical_scores) or math.nan),
    }
