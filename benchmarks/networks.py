"""The pose-scoring CNN against the edge score. It needs the extra `networks`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from benchmarks.context import Context
from benchmarks.graph import compute_roc_auc, select_edge_sequences
from benchmarks.page import format_table
from critcam_ros.cli.depth import DEFAULT_POSE_STEP_COUNT
from critcam_ros.networks.devices import select_device
from critcam_ros.networks.pose.edge_weights import combine_log_odds, replace_scores
from critcam_ros.networks.pose.samples import DEPTH_STEP_COUNT, PoseSample, collect_pose_samples
from critcam_ros.networks.pose.training import fit_pose_network
from critcam_ros.pose_graph.edge_scoring import load_edge_model
from critcam_ros.pose_graph.edges import get_node_pairs
from critcam_ros.pose_graph.laplacian import label_components
from critcam_ros.pose_graph.rotation_averaging import compute_rotation_errors_deg, synchronize_rotations
from critcam_ros.training.edge_model import MAX_INLIER_ERROR, EdgeSample, fit_score_model, has_label

SCORER_NAMES = ("Edge score", "CNN", "Both")


class SampledSequence(NamedTuple):
    scene: str
    orientations: np.ndarray  # (n, 3, 3) true, camera to world
    samples: list[PoseSample]


def measure_pose_scores(context: Context) -> Iterator[str]:
    sequences, renders = select_edge_sequences(context)
    depth_step_count = context.choose(DEPTH_STEP_COUNT, 2)
    sampled_sequences = [
        SampledSequence(
            sequence.scene,
            sequence.truth.orientations,
            collect_pose_samples(sequence, select_device(), depth_step_count=depth_step_count),
        )
        for sequence in sequences + renders
    ]
    test_scenes = sorted({sequence.scene for sequence in sequences})
    predictions = predict_left_out_scenes(sampled_sequences, test_scenes, context.choose(DEFAULT_POSE_STEP_COUNT, 10))
    yield (
        "The relative poses are those of the edge score's section. Both models are trained with each scene left out in "
        "turn. The rotation error is the mean over the frames of a sequence after synchronizing its matched pairs, "
        "for the sequences with more such pairs than frames."
    )
    header = ("Initial weights", "Poses", "Wrong", "Area under the ROC curve", "Sequences")
    yield format_table((*header, "Rotation error, degrees: median", "Mean"), summarize_predictions(predictions))


def predict_left_out_scenes(
    sequences: Sequence[SampledSequence], test_scenes: Sequence[str], step_count: int
) -> list[tuple[SampledSequence, np.ndarray]]:
    """Return each sequence of `test_scenes` with the (len(SCORER_NAMES), m) log odds of its m samples."""
    predictions = []
    for test_scene in test_scenes:
        samples = [sample for scene, _, samples in sequences if scene != test_scene for sample in samples]
        network = fit_pose_network(samples, step_count, select_device())
        labelled_samples = [sample for sample in samples if has_label(sample.error)]
        score_model = fit_score_model(
            [EdgeSample(sample.edge_features, sample.error <= MAX_INLIER_ERROR, "") for sample in labelled_samples]
        )
        for sequence in sequences:
            if sequence.scene == test_scene and sequence.samples:
                scores = np.array(
                    [score_model.predict_probability(sample.edge_features) for sample in sequence.samples]
                )
                cnn_log_odds = network.predict_log_odds(np.array([sample.maps for sample in sequence.samples]))
                log_odds = np.array([logit(scores), cnn_log_odds, combine_log_odds(cnn_log_odds, scores)])
                predictions.append((sequence, log_odds))
    return predictions


def summarize_predictions(predictions: Sequence[tuple[SampledSequence, np.ndarray]]) -> list[tuple]:
    """Return a table row for each scorer."""
    errors = np.array([sample.error for sequence, _ in predictions for sample in sequence.samples])
    is_labelled = np.array(list(map(has_label, errors)))
    labels = errors[is_labelled] <= MAX_INLIER_ERROR
    rows = []
    for index, name in enumerate(SCORER_NAMES):
        roc_auc = compute_roc_auc(labels, np.concatenate([log_odds[index] for _, log_odds in predictions])[is_labelled])
        errors_deg = [
            measure_rotation_error_deg(sequence, log_odds[index])
            for sequence, log_odds in predictions
            if len(sequence.samples) > len(sequence.orientations)
        ]
        averages_deg = (np.median(errors_deg), np.mean(errors_deg)) if errors_deg else (None, None)
        rows.append((name, len(labels), np.count_nonzero(~labels), roc_auc, len(errors_deg), *averages_deg))
    return rows


def measure_rotation_error_deg(sequence: SampledSequence, log_odds: np.ndarray) -> float:
    """Return the mean error in the largest component, with the initial weights that the (m,) `log_odds` give."""
    _, orientations, samples = sequence
    edge_model = load_edge_model()
    poses = [sample.pose for sample in samples]
    shipped_scores = np.array([edge_model.score_model.predict_probability(sample.edge_features) for sample in samples])
    weights = replace_scores(np.array([pose.weight for pose in poses]), shipped_scores, log_odds)
    pairs = get_node_pairs(poses)
    nodes = np.flatnonzero(label_components(len(orientations), pairs) == 0)
    is_included = np.isin(pairs[:, 0], nodes)
    rotations, _ = synchronize_rotations(
        len(nodes),
        np.searchsorted(nodes, pairs[is_included]),
        np.array([pose.rotation for pose in poses])[is_included],
        weights[is_included],
        edge_model.reweighting.make_weight_functions(),
    )
    return compute_rotation_errors_deg(rotations, orientations[nodes].transpose(0, 2, 1)).mean()
