"""The keyframe graph on labelled sequences."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.context import Context, get_scenes, has_translation, require_sequences, run_gate
from benchmarks.page import format_cell, format_percentage, format_table
from benchmarks.timing import time_call
from critcam_ros.evaluation.metrics import compute_fraction
from critcam_ros.evaluation.pose_error import compute_pose_error
from critcam_ros.gate.keyframe_graph import KeyframeGraph
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.pose_graph.edge_scoring import MIN_EDGE_SCORE, load_edge_model
from critcam_ros.simulation import augmentations
from critcam_ros.training.edge_model import fit_score_model, render_wide_baseline_sequences, sample_sequence_edges

MIN_POSE_COUNT = 3  # a similarity transform fits fewer positions exactly
MASK_MARGIN_PX = 10  # masked pixels this near an added region are not counted as errors


class GraphRun(NamedTuple):
    graph: KeyframeGraph | None
    accepted_count: int
    cpu_s: float


def measure_poses(context: Context) -> Iterator[str]:
    sequences = require_sequences(filter(has_translation, context.sequences), "sequence with translation")
    rows = []
    for sequence in sequences:
        trajectory = _run_sfm_preset(context, sequence, "decide").graph.trajectory()
        component = trajectory.components[0] if trajectory.poses else ()
        error_cells = (None, None)
        if len(component) >= MIN_POSE_COUNT:
            error = compute_pose_error(component, sequence.truth)
            error_cells = (error.rotation_deg, format_percentage(error.relative_position_error))
        edge_counts = (len(trajectory.links), sum(edge.wrong for edge in trajectory.links))
        rows.append((sequence.name, len(trajectory.poses), len(component), *edge_counts, *error_cells))
    yield (
        "The largest component of the `sfm` preset's trajectory against the true poses. Rotations are aligned "
        "separately; positions are compared after a similarity fit, relative to the largest true baseline."
    )
    edge_scenes = sorted(get_scenes(sequences) & {*load_edge_model().provenance["scenes"]})
    yield (
        f"{context.describe_training(get_scenes(sequences))} "
        f"Scenes that the edge score saw: {format_cell(', '.join(edge_scenes) or 'none')}."
    )
    header = ("Sequence", "Keyframes", "In the largest component", "Edges", "Marked wrong")
    yield format_table((*header, "Median rotation error, degrees", "RMS position error"), rows)


def measure_redundancy(context: Context) -> Iterator[str]:
    rows = []
    for video in context.moving_videos:
        off, decide = (_run_sfm_preset(context, video, mode) for mode in ("off", "decide"))
        rows.append((video.name, len(video), off.accepted_count, decide.accepted_count, decide.cpu_s / off.cpu_s))
    yield (
        "The `sfm` preset with `graph: off` and with `graph: decide`, which rejects a revisit of a buffered keyframe. "
        "The graph is kept whole, as for an export, so its time includes measuring every edge."
    )
    yield context.describe_training(get_scenes(context.moving_videos))
    yield format_table(("Sequence", "Frames", "Accepted, off", "Accepted, decide", "CPU time, decide over off"), rows)


def compute_roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the area under the ROC curve; NaN unless both classes occur in `labels`."""
    return roc_auc_score(labels, scores) if len(set(labels)) == 2 else np.nan


def select_edge_sequences(context: Context) -> tuple[list[LabelledSequence], list[LabelledSequence]]:
    """Return the sequences on which relative poses are scored, and the renders that are only trained on."""
    sequences = require_sequences((sequence for sequence in context.sequences if not sequence.is_panorama), "poses")
    sequences = [augmentations.slice_frames(sequence, stop=context.choose(None, 6)) for sequence in sequences]
    return sequences, render_wide_baseline_sequences(seed=0)[: context.choose(None, 1)]


def measure_edge_score(context: Context) -> Iterator[str]:
    sequences, renders = select_edge_sequences(context)
    samples = [sample for sequence in sequences + renders for sample in sample_sequence_edges(sequence)]
    predictions = []
    for scene in sorted(get_scenes(sequences)):
        model = fit_score_model([sample for sample in samples if sample.scene != scene])
        predictions += [
            (sample.is_inlier, model.predict_probability(sample.features), sample.features["inliers"])
            for sample in samples
            if sample.scene == scene
        ]
    labels, scores, inlier_counts = np.reshape(predictions, (-1, 3)).T
    dropped_fractions = [
        compute_fraction(np.sum(scores[labels == label] < MIN_EDGE_SCORE), np.sum(labels == label)) for label in (0, 1)
    ]
    yield (
        "The edge score is trained with each scene left out in turn, and applied to that scene's relative poses. The "
        f"baseline ranks them by inlier count. A pose that scores under {MIN_EDGE_SCORE} is dropped."
    )
    rows = [
        ("Relative poses", len(labels)),
        ("Wrong poses", np.count_nonzero(labels == 0)),
        ("Area under the ROC curve, edge score", compute_roc_auc(labels, scores)),
        ("Area under the ROC curve, inlier count", compute_roc_auc(labels, inlier_counts)),
        ("Wrong poses dropped", format_percentage(dropped_fractions[0])),
        ("Correct poses dropped", format_percentage(dropped_fractions[1])),
    ]
    yield format_table(("Measure", "Value"), rows)


def measure_masks(context: Context) -> Iterator[str]:
    margin_kernel = np.ones((2 * MASK_MARGIN_PX + 1,) * 2, np.uint8)
    rows = []
    for name, region_name, disturb in (
        ("Nothing", "moving", lambda video: video),
        ("Text and airframe", "fixed", augmentations.add_overlay),
        ("Moving object", "moving", lambda video: augmentations.add_moving_object(video, 0.06, speed=0.01)),
    ):
        recalls = []
        false_fractions = []
        for video in context.moving_videos:
            disturbed = disturb(video)
            graph = _run_sfm_preset(context, disturbed, "decide").graph
            for frame, (original, image) in enumerate(zip(video.frames(), disturbed.frames(), strict=True)):
                if regions := graph.regions(frame):
                    is_added = original != image
                    if is_added.any():
                        recalls.append(getattr(regions, region_name)[is_added].mean())
                    is_background = cv2.dilate(is_added.view(np.uint8), margin_kernel) == 0
                    false_fractions.append((regions.fixed | regions.moving)[is_background].mean())
        fractions = (np.mean(recalls or np.nan), np.mean(false_fractions or np.nan), max(false_fractions or [np.nan]))
        rows.append((name, len(false_fractions), *map(format_percentage, fractions)))
    yield (
        "A region is added to each video with translation, and compared with `gate.graph.regions` of each keyframe "
        f"under the `sfm` preset. The background is more than {MASK_MARGIN_PX} working pixels from that region."
    )
    yield context.describe_training(get_scenes(context.moving_videos))
    yield format_table(("Added", "Keyframes", "Region masked", "Background masked, mean", "Maximum"), rows)


@cache
def _run_sfm_preset(context: Context, sequence: LabelledSequence, graph_mode: str) -> GraphRun:
    config = context.make_config(sequence.scene, "sfm", graph=graph_mode)
    (gate, decisions), duration = time_call(run_gate, sequence.frames(), sequence.stamps_ns, sequence.camera, config)
    return GraphRun(gate.graph, sum(decision.accepted for decision in decisions), duration.cpu_s)
