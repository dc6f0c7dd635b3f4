"""Error rates with confidence intervals under each disturbance, and the operating envelope (Haralick)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
from scipy.stats import chi2

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.evaluation.metrics import compute_fraction, compute_wilson_interval, sum_counts
from critcam_ros.evaluation.sweeps import SWEEPS
from critcam_ros.evaluation.trials import ClipResult, Trial, make_rendered_clips, run_trials, sample_clips
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.pipelines.parallel import Workers, map_parallel

RATE_DEFINITIONS = {  # the count keys of the numerator and the denominator
    "misdetect_rate": ("missed", "good"),
    "false_alarm_rate": ("false_accepts", "critical"),
    "late_share": ("late", "frames"),
    "false_share": ("false_keyframes", "keyframes"),
    "coverage": ("inside", "points"),
}
ENVELOPE_LIMITS = {"misdetect_rate": 0.05, "false_alarm_rate": 0.02, "late_share": 0.02, "false_share": 0.02}
_RATIO_BIN_EDGES = np.geomspace(0.002, 0.2, 15)
_PROBABILITY_BIN_EDGES = np.array([0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1.001])
_CONFIDENCE_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
_BOOTSTRAP_SAMPLE_COUNT = 1000


def characterize_gate(
    sequences: Sequence[LabelledSequence],
    sweep_names: Sequence[str],
    config: GateConfig,
    clip_count: int,
    frame_count: int,
    seed: int = 0,
    workers: Workers | None = None,
) -> dict[str, Any]:
    """Return the content of characterization.json.

    Args:
        sequences: The sequences from which clips are cut; if empty, the clips are rendered.
        sweep_names: Keys of SWEEPS.
        frame_count: The length of each clip.
    """
    if sequences:
        clips = sample_clips(sequences, clip_count, frame_count, seed)
    else:
        clips = make_rendered_clips(clip_count, frame_count, seed)
    run_clip = partial(run_trials, sweep_names=sweep_names, config=config, seed=seed)
    return {
        "config": asdict(config),
        "seed": seed,
        "footage": [sequence.name for sequence in sequences],
        "clips": len(clips),
        "limits": ENVELOPE_LIMITS,
        **_summarize_clips(map_parallel(run_clip, clips, "sweeping", workers), sweep_names, seed),
    }


def find_envelope(points: Sequence[dict[str, Any]], nominal_level: float) -> tuple[float, float] | None:
    """Return the contiguous range of levels around `nominal_level` in which no rate exceeds its limit.

    Returns None if the nearest level already fails. `points` holds each level's rates, sorted by level.
    """

    def is_within_limits(point: dict[str, Any]) -> bool:
        return not any(point[rate]["value"] > limit for rate, limit in ENVELOPE_LIMITS.items())

    start = min(range(len(points)), key=lambda index: abs(points[index]["level"] - nominal_level), default=0)
    lower_points = list(takewhile(is_within_limits, points[start::-1]))
    upper_points = list(takewhile(is_within_limits, points[start:]))
    return (lower_points[-1]["level"], upper_points[-1]["level"]) if upper_points else None


def _summarize_clips(results: Sequence[ClipResult], sweep_names: Sequence[str], seed: int) -> dict[str, Any]:
    undisturbed_trials = [result.undisturbed for result in results]
    all_trials = list(undisturbed_trials)
    envelope_trials = list(undisturbed_trials)
    modelled_trials = list(undisturbed_trials)
    sweeps = {}
    for name in sweep_names:
        sweep = SWEEPS[name]
        trials_by_level = {
            level: trials
            for level in sweep.levels
            if (trials := [result.disturbed[name, level] for result in results if (name, level) in result.disturbed])
        }
        points = [{"level": level, **_estimate_rates(trials, seed)} for level, trials in trials_by_level.items()]
        envelope = find_envelope(points, sweep.nominal_level)
        sweeps[name] = {"unit": sweep.unit, "envelope": envelope, "points": points}
        for level, trials in trials_by_level.items():
            if level == 0:  # the undisturbed trials, which are already included
                continue
            all_trials += trials
            if envelope and envelope[0] <= level <= envelope[1]:
                envelope_trials += trials
                if sweep.is_modelled:
                    modelled_trials += trials
    groups = {
        "clean": undisturbed_trials,
        "within_envelope": envelope_trials,
        "modelled_within_envelope": modelled_trials,
    }
    return {
        **{group: _estimate_rates(trials, seed) for group, trials in groups.items()},
        "sweeps": sweeps,
        "acceptance": {
            mode: _bin_outcomes([sample for result in results for sample in result.acceptance[mode]], _RATIO_BIN_EDGES)
            for mode in ("pairs", "stream")
        },
        "reliability": _bin_outcomes(
            [sample for trial in all_trials for sample in trial.probabilities], _PROBABILITY_BIN_EDGES
        ),
        "covariance": {
            "nominal": _CONFIDENCE_LEVELS,
            **{group: _compute_coverage(trials) for group, trials in groups.items()},
        },
    }


def _estimate_rates(trials: Sequence[Trial], seed: int) -> dict[str, Any]:
    """Return the pooled counts, and each rate with its 95% confidence interval.

    Errors within a clip are correlated, so the bootstrap resamples whole clips. Its interval is widened to Wilson's.
    """
    counts = sum_counts(trial.counts for trial in trials)
    rng = np.random.default_rng(seed)
    multiplicities = rng.multinomial(len(trials), np.full(len(trials), 1 / len(trials)), _BOOTSTRAP_SAMPLE_COUNT)
    metrics: dict[str, Any] = {"counts": dict(counts)}
    for rate, (numerator_key, denominator_key) in RATE_DEFINITIONS.items():
        trial_counts = [[trial.counts[numerator_key], trial.counts[denominator_key]] for trial in trials]
        numerators, denominators = (multiplicities @ trial_counts).T
        bounds = list(compute_wilson_interval(counts[numerator_key], counts[denominator_key]))
        if (is_defined := denominators > 0).any():
            bounds.extend(np.quantile(numerators[is_defined] / denominators[is_defined], [0.025, 0.975]))
        value = compute_fraction(counts[numerator_key], counts[denominator_key])
        metrics[rate] = {"value": value, "low": min(bounds), "high": max(bounds)}
    return metrics


def _bin_outcomes(samples: Sequence[tuple[float, bool]], edges: np.ndarray) -> list[dict[str, float]]:
    """Return, for each non-empty bin of (value, outcome) samples, the mean value and the rate of true outcomes."""
    values, outcomes = np.reshape(samples, (-1, 2)).T
    bins = []
    for lower_edge, upper_edge in pairwise(edges):
        is_in_bin = (lower_edge <= values) & (values < upper_edge)
        if count := int(np.count_nonzero(is_in_bin)):
            true_count = int(outcomes[is_in_bin].sum())
            low, high = compute_wilson_interval(true_count, count)
            mean_value = values[is_in_bin].mean()
            bins.append({"at": mean_value, "count": count, "value": true_count / count, "low": low, "high": high})
    return bins


def _compute_coverage(trials: Sequence[Trial]) -> list[float]:
    """Return, for each of _CONFIDENCE_LEVELS, the fraction of the true points inside that error ellipsoid."""
    squared_distances = np.sort(np.concatenate([trial.squared_distances for trial in trials]))
    inside_counts = np.searchsorted(squared_distances, chi2.ppf(_CONFIDENCE_LEVELS, 3)).tolist()
    return [compute_fraction(count, len(squared_distances)) for count in inside_counts]
