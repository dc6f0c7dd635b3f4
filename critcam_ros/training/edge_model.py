"""Train the pose graph's edge model: the score on real and rendered pairs, the reweighting on simulated graphs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from critcam_ros import __version__
from critcam_ros.classification.adaboost import AdaBoostModel
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.pair_classification import classify_views
from critcam_ros.geometry.rotations import compute_angle_deg
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.pipelines.parallel import Workers, map_parallel
from critcam_ros.pose_graph.edge_scoring import EdgeCandidate, EdgeModel
from critcam_ros.simulation import augmentations
from critcam_ros.simulation.pose_graphs import learn_reweighting, simulate_rotation_graph
from critcam_ros.simulation.sequences import RENDERED_SCENE_PREFIX, render_sequence
from critcam_ros.training.adaboost import fit_adaboost, fit_platt_scaling
from critcam_ros.training.samples import load_pair_views

ROTATION_TOLERANCE_DEG = 3.0
TRANSLATION_TOLERANCE_DEPTHS = 0.06  # a third of the baseline ratio is added
# Pose errors in units of the tolerances. Pairs with an error between the two limits get no label.
MAX_INLIER_ERROR = 1.0
MIN_OUTLIER_ERROR = 1.6

PAIRS_PER_REAL_SEQUENCE = 130
PAIRS_PER_RENDERED_SEQUENCE = 30
RENDER_COUNT = 42
GRAPH_COUNT = 40
_FIRST_SEED = 7000
_MOTIONS = ("sideways", "forward", "nadir", "orbit", "turn", "yaw", "descent")


@dataclass(frozen=True)
class EdgeSample:
    """The features of an estimated relative pose, and whether it is within the tolerances of the true pose."""

    features: dict[str, float]
    is_inlier: bool
    scene: str


def collect_edge_samples(
    sequences: Sequence[LabelledSequence], seed: int = 0, workers: Workers | None = None
) -> list[EdgeSample]:
    """Return the samples of `sequences` and of rendered ones. Panoramas have no true poses and are skipped."""
    sequences = [sequence for sequence in sequences if not sequence.is_panorama] + render_wide_baseline_sequences(seed)
    batches = map_parallel(partial(sample_sequence_edges, seed=seed), sequences, "relative poses", workers)
    return [sample for batch in batches for sample in batch]


def train_edge_model(samples: Sequence[EdgeSample], seed: int = 0) -> EdgeModel:
    """Return the edge model, with its score fitted to `samples` and its reweighting to simulated graphs."""
    graphs = [
        simulate_rotation_graph(_FIRST_SEED + seed * GRAPH_COUNT + index, node_count=40, grouped=index % 4 > 0)
        for index in range(GRAPH_COUNT)
    ]
    provenance = {
        "critcam_ros": __version__,
        "seed": seed,
        "right": sum(sample.is_inlier for sample in samples),
        "wrong": sum(not sample.is_inlier for sample in samples),
        "scenes": sorted({sample.scene for sample in samples if not sample.scene.startswith(RENDERED_SCENE_PREFIX)}),
    }
    return EdgeModel(fit_score_model(samples, seed), learn_reweighting(graphs, 40), provenance)


def fit_score_model(samples: Sequence[EdgeSample], seed: int = 0) -> AdaBoostModel:
    """Return a calibrated model of the probability that a relative pose is an inlier."""
    feature_names = list(samples[0].features)
    feature_matrix = np.array([[sample.features[name] for name in feature_names] for sample in samples], np.float32)
    labels = [sample.is_inlier for sample in samples]
    model = fit_adaboost(feature_matrix, labels, feature_names, tree_count=80, max_depth=2, seed=seed)
    return fit_platt_scaling(model, feature_matrix, np.array(labels, float))


def render_wide_baseline_sequences(seed: int) -> list[LabelledSequence]:
    """Return sequences with a large motion per frame. A third have a moving object, and a third an overlay."""
    sequences = []
    for index in range(RENDER_COUNT):
        render_seed = _FIRST_SEED + seed * RENDER_COUNT + index
        sequence = render_sequence(_MOTIONS[index % len(_MOTIONS)], render_seed, frames=14, speed=0.07, yaw_deg=7)
        if index % 3 == 0:
            sequence = augmentations.add_moving_object(sequence, 0.3, speed=0.03)
        elif index % 3 == 1:
            sequence = augmentations.add_overlay(sequence)
        sequences.append(sequence)
    return sequences


def sample_sequence_edges(sequence: LabelledSequence, seed: int = 0) -> list[EdgeSample]:
    """Return the samples of random frame pairs that can be matched and have an unambiguous label."""
    return [
        EdgeSample(candidate.features, error <= MAX_INLIER_ERROR, sequence.scene)
        for _, _, candidate, error in match_random_pairs(sequence, seed)
        if has_label(error)
    ]


def has_label(error: float) -> bool:
    """Return whether a pose with this normalized error is clearly an inlier or clearly an outlier."""
    return not MAX_INLIER_ERROR < error < MIN_OUTLIER_ERROR


def match_random_pairs(sequence: LabelledSequence, seed: int = 0) -> Iterator[tuple[int, int, EdgeCandidate, float]]:
    """Yield both frame indices, the candidate edge and its normalized error, for random pairs that match."""
    classifier = load_classifier("default")
    pairs = sample_pairs(sequence, np.random.default_rng(seed))
    views = load_pair_views(sequence, pairs)
    for first, second in pairs:
        if not math.isfinite(sequence.truth.compute_overlap(first, second)):
            continue
        estimate = classify_views(views[first], views[second], classifier)
        if estimate.matches:
            candidate = EdgeCandidate(views[first], views[second], estimate)
            yield first, second, candidate, compute_normalized_error(sequence, first, second, candidate)


def sample_pairs(sequence: LabelledSequence, rng: np.random.Generator) -> list[tuple[int, int]]:
    """Return sorted pairs with log-uniform frame gaps. Marginal overlaps, which cause the outliers, are preferred."""
    frame_count = len(sequence)
    is_rendered = sequence.scene.startswith(RENDERED_SCENE_PREFIX)
    max_pair_count = PAIRS_PER_RENDERED_SEQUENCE if is_rendered else min(PAIRS_PER_REAL_SEQUENCE, 4 * frame_count)
    pairs: set[tuple[int, int]] = set()
    for _ in range(20 * max_pair_count):
        first, second = np.sort(rng.integers(frame_count, size=2)).tolist()
        second = min(second, first + int(frame_count ** rng.random()))
        acceptance_probability = 1 if 0.1 < sequence.truth.compute_overlap(first, second) < 0.75 else 0.25
        if len(pairs) < max_pair_count and first < second and rng.random() < acceptance_probability:
            pairs.add((first, second))
    return sorted(pairs)


def compute_normalized_error(sequence: LabelledSequence, first: int, second: int, candidate: EdgeCandidate) -> float:
    """Return the larger of the rotation error and the translation error, in units of their tolerances."""
    true_rotation, true_translation = sequence.truth.compute_relative_pose(first, second)
    true_ratio = sequence.truth.compute_baseline_ratio(first, second)
    true_offset = true_translation / (np.linalg.norm(true_translation) + 1e-12) * true_ratio  # in scene depths
    offset = 0 if candidate.translation is None else candidate.translation * max(true_ratio, candidate.ratio / 2)
    translation_error = float(np.linalg.norm(offset - true_offset)) / (TRANSLATION_TOLERANCE_DEPTHS + true_ratio / 3)
    return max(compute_angle_deg(candidate.rotation @ true_rotation.T) / ROTATION_TOLERANCE_DEG, translation_error)
