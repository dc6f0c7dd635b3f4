"""Run the gate on one clip under every disturbance: the raw observations of `critcam characterize`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.pair_classification import PairEstimate, classify_matches
from critcam_ros.classification.verdict import Verdict
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.evaluation.metrics import count_pair_errors, count_stream_errors, resolve_scene_model, run_gate
from critcam_ros.evaluation.sweeps import RENDER_SIZE, SWEEPS
from critcam_ros.frontend.matching import match_views
from critcam_ros.frontend.preprocessing import Preprocessor
from critcam_ros.frontend.view import View
from critcam_ros.frontend.working_image import get_working_size
from critcam_ros.gate.decision import Action
from critcam_ros.ground_truth.poses import MIN_PAIR_OVERLAP, Label, LabelledPair
from critcam_ros.ground_truth.sequence import LabelledSequence, compare_pairs
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.sequences import RenderedGroundTruth, render_sequence

_MOTIONS = ("yaw", "sideways", "forward", "nadir", "hover", "orbit", "descent", "turn")
_CHI_SQUARE_95_3_DOF = 7.815
_PAIR_COUNT_PER_LABEL = 5  # in a clip
_ACCEPTANCE_PAIR_COUNT = 40  # drawn from a clip for the acceptance curve
_MAX_OUTLIER_SHIFT_PX = 12  # per axis, in the working image
ClipFactory = Callable[..., LabelledSequence]  # that of a rendered clip takes the options of `render_sequence`


@dataclass
class Trial:
    """The observations on one clip at one level of one disturbance."""

    counts: Counter[str] = field(default_factory=Counter)
    probabilities: list[tuple[float, bool]] = field(default_factory=list)  # of `good`, and whether the label is `good`
    squared_distances: list[float] = field(default_factory=list)  # Mahalanobis, from each point to the true one


@dataclass(frozen=True)
class ClipResult:
    undisturbed: Trial
    disturbed: dict[tuple[str, float], Trial]  # by sweep name and level
    acceptance: dict[str, list[tuple[float, bool]]]  # for `pairs` and `stream`: true baseline ratio, and whether passed


def make_rendered_clips(clip_count: int, frame_count: int, seed: int) -> list[ClipFactory]:
    """Return factories of rendered clips, which cycle through the camera motions."""
    first_seed = 10_000 * (seed + 1)  # the shipped model was trained on seeds below 10,000
    return [
        partial(
            render_sequence, _MOTIONS[index % len(_MOTIONS)], first_seed + index, frames=frame_count, size=RENDER_SIZE
        )
        for index in range(clip_count)
    ]


def sample_clips(
    sequences: Sequence[LabelledSequence], clip_count: int, frame_count: int, seed: int
) -> list[ClipFactory]:
    """Return factories of about `clip_count` disjoint clips, divided equally among `sequences`."""
    rng = np.random.default_rng(seed)
    count_per_sequence = math.ceil(clip_count / len(sequences))
    clips: list[ClipFactory] = []
    for sequence in sequences:
        starts = rng.permutation(max(len(sequence) // frame_count, 1))[:count_per_sequence] * frame_count
        for start in sorted(starts.tolist()):
            clips.append(partial(augmentations.slice_frames, sequence, start, start + frame_count))
    return clips


def run_trials(make_clip: ClipFactory, sweep_names: Sequence[str], config: GateConfig, seed: int) -> ClipResult:
    """Return the trials of one clip: undisturbed, and at each level of the named sweeps that the clip can reach."""
    clip = augmentations.cache_frames(make_clip())
    config = resolve_scene_model(clip, config)
    undisturbed = _run_trial(clip, config, seed)
    acceptance = _observe_acceptance(clip, config, np.random.default_rng(seed))
    disturbed = {}
    for name in sweep_names:
        sweep = SWEEPS[name]
        for level in sweep.levels:
            disturbed_clip: LabelledSequence | None
            if sweep.make_render_options and isinstance(clip.truth, RenderedGroundTruth):
                disturbed_clip = make_clip(**sweep.make_render_options(level))
            else:
                disturbed_clip = sweep.disturb(clip, level)
            if disturbed_clip is None:
                continue
            if level == 0:
                disturbed[name, level] = undisturbed
            else:
                outlier_ratio = level if sweep.injects_outliers else 0.0
                disturbed_clip = augmentations.cache_frames(disturbed_clip)
                disturbed[name, level] = _run_trial(disturbed_clip, config, seed, outlier_ratio, sweep.evaluates_pairs)
    return ClipResult(undisturbed, disturbed, acceptance)


def _run_trial(
    clip: LabelledSequence, config: GateConfig, seed: int, outlier_ratio: float = 0.0, with_pairs: bool = True
) -> Trial:
    trial = Trial()
    if not (outlier_ratio or clip.is_panorama):
        trial.counts.update(count_stream_errors(clip, run_gate(clip, config)))
    pairs: Sequence[LabelledPair] = []
    if with_pairs:
        pairs = clip.pairs if clip.is_panorama else clip.truth.sample_pairs(_PAIR_COUNT_PER_LABEL, seed)
    estimates = _classify_pairs(clip, pairs, config, outlier_ratio, np.random.default_rng(seed))
    labels = [label for _, _, label in pairs]
    trial.counts.update(count_pair_errors(labels, [estimate.verdict == Verdict.GOOD for estimate in estimates]))
    for (first, second, label), estimate in zip(pairs, estimates, strict=True):
        if estimate.probability is not None:
            trial.probabilities.append((estimate.probability, label == Label.GOOD))
        if label == Label.GOOD and estimate.verdict == Verdict.GOOD and isinstance(clip.truth, RenderedGroundTruth):
            trial.squared_distances += _compute_squared_distances(clip.truth, first, second, estimate).tolist()
    inside_count = sum(distance <= _CHI_SQUARE_95_3_DOF for distance in trial.squared_distances)
    trial.counts.update(points=len(trial.squared_distances), inside=inside_count)
    return trial


def _classify_pairs(
    clip: LabelledSequence, pairs: Sequence, config: GateConfig, outlier_ratio: float, rng: np.random.Generator
) -> list[PairEstimate]:
    """Return the estimate of each pair, after displacing a fraction `outlier_ratio` of its matches."""
    classifier = load_classifier(config.model)

    def classify_pair(first: View, second: View) -> PairEstimate:
        matches = match_views(first, second)
        if matches and outlier_ratio:
            shifts = rng.uniform(-_MAX_OUTLIER_SHIFT_PX, _MAX_OUTLIER_SHIFT_PX, matches.second.shape)
            is_outlier = rng.random((len(matches), 1)) < outlier_ratio
            matches = replace(matches, second=(matches.second + shifts * is_outlier).astype(np.float32))
        return classify_matches(first, second, matches, classifier)

    return compare_pairs(clip.frames, pairs, Preprocessor.from_config(clip.camera, config).make_view, classify_pair)


def _compute_squared_distances(
    truth: RenderedGroundTruth, first: int, second: int, estimate: PairEstimate
) -> np.ndarray:
    """Return the (n,) squared Mahalanobis distances from the triangulated inliers to the true points."""
    assert estimate.geometry and estimate.matches
    geometry = estimate.geometry
    image_size = (truth.camera.width, truth.camera.height)
    pixels = (estimate.matches.first + 0.5) * image_size / get_working_size(*image_size) - 0.5
    errors = geometry.points - truth.compute_points(first, pixels) / truth.compute_baseline(first, second)
    is_valid = geometry.inliers & np.isfinite(errors[:, 0])
    errors = errors[is_valid, :, None]
    return np.sum(errors * np.linalg.solve(geometry.covariances[is_valid], errors), axis=(1, 2))


def _observe_acceptance(
    clip: LabelledSequence, config: GateConfig, rng: np.random.Generator
) -> dict[str, list[tuple[float, bool]]]:
    """Return `ClipResult.acceptance`, which also covers the ratios between the two labels."""
    if clip.is_panorama or len(clip) < 2:
        return {"pairs": [], "stream": []}
    truth = clip.truth
    gaps = (len(clip) ** rng.random(_ACCEPTANCE_PAIR_COUNT)).astype(int)
    first_indices = rng.integers(len(clip) - gaps)
    candidates = zip(first_indices.tolist(), (first_indices + gaps).tolist(), strict=True)
    pairs = [pair for pair in candidates if truth.compute_overlap(*pair) >= MIN_PAIR_OVERLAP]
    estimates = _classify_pairs(clip, pairs, config, 0, rng)
    return {
        "pairs": [
            (truth.compute_baseline_ratio(*pair), estimate.verdict == Verdict.GOOD)
            for pair, estimate in zip(pairs, estimates, strict=True)
        ],
        "stream": [
            (truth.compute_baseline_ratio(decision.reference, decision.frame), decision.action == Action.KEYFRAME)
            for decision in run_gate(clip, config)
            if decision.reference is not None
        ],
    }
