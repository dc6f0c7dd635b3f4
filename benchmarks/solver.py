"""The pose graph solver on simulated graphs: its robustness to outlier edges, and its scaling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.context import RENDER_SEED, Context
from benchmarks.page import format_percentage, format_table
from benchmarks.timing import time_call
from critcam_ros.classification.classifier import load_classifier
from critcam_ros.evaluation.pose_error import compute_pose_error
from critcam_ros.pipelines.unordered import match_unordered
from critcam_ros.pose_graph.edge_scoring import load_edge_model
from critcam_ros.pose_graph.edges import get_node_pairs
from critcam_ros.pose_graph.rotation_averaging import synchronize_rotations
from critcam_ros.pose_graph.solver import solve_pose_graph
from critcam_ros.simulation.pose_graphs import RotationGraph, simulate_rotation_graph
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.samples import iterate_views

from support.simulated_graphs import make_threshold_functions, simulate_survey

MAX_ERROR_DEG = 2


def measure_outlier_edges(context: Context) -> Iterator[str]:
    graph_count = context.choose(40, 1)
    node_count = context.choose(60, 20)
    reweighting = load_edge_model().reweighting
    weight_functions = {
        "Threshold halving from 180 degrees": make_threshold_functions(
            180, 180 / 2 ** (reweighting.rounds - 1), reweighting.rounds
        ),
        "Threshold falling from 90 to 5 degrees": make_threshold_functions(90, 5, reweighting.rounds),
        "Learned": reweighting.make_weight_functions(),
    }
    rows = []
    for outlier_type in ("Random", "Grouped"):
        graphs = [
            simulate_rotation_graph(seed, node_count, grouped=outlier_type == "Grouped") for seed in range(graph_count)
        ]
        rows.append((outlier_type, "None", False, *_summarize_errors(graphs, [], False)))
        rows += [
            (outlier_type, name, use_min_cut, *_summarize_errors(graphs, functions, use_min_cut))
            for name, functions in weight_functions.items()
            for use_min_cut in (False, True)
        ]
        inlier_graphs = list(map(_remove_outliers, graphs))
        rows.append((outlier_type, "Outliers removed beforehand", False, *_summarize_errors(inlier_graphs, [], False)))
    yield (
        f"The mean rotation error of each of {graph_count} simulated graphs of {node_count} cameras, with equal edge "
        "scores and up to 30% outlier edges; grouped outliers agree on one false solution. The shipped solver is the "
        "learned reweighting with the minimum cut."
    )
    header = ("Outliers", "Reweighting", "Minimum cut", "Mean, degrees", "Maximum, degrees")
    yield format_table((*header, f"Graphs over {MAX_ERROR_DEG} degrees"), rows)


def measure_scaling(context: Context) -> Iterator[str]:
    yield (
        "The CPU time of the solver on simulated nadir surveys, and of `critcam pairs` without a pair list on shuffled "
        "renders, decoding excluded. The errors are those after bundle adjustment."
    )
    header = ("Keyframes", "Edges", "Rotations, s", "With positions, s", "With bundle adjustment, s")
    survey_rows = map(_time_survey, context.choose((200, 2000), (8,)))
    yield format_table((*header, "Rotation error, degrees", "Position error"), survey_rows)
    unordered_rows = (_time_unordered(count, context.choose(10, 3)) for count in context.choose((10, 100), (1,)))
    yield format_table(("Unordered images", "Scenes", "Pairs tried", "Components", "CPU, s"), unordered_rows)


def _summarize_errors(graphs: Sequence[RotationGraph], weight_functions: list, use_min_cut: bool) -> tuple:
    errors_deg = np.array([graph.compute_error_deg(weight_functions, use_min_cut) for graph in graphs])
    return errors_deg.mean(), errors_deg.max(), np.count_nonzero(errors_deg > MAX_ERROR_DEG)


def _remove_outliers(graph: RotationGraph) -> RotationGraph:
    is_inlier = ~graph.is_outlier
    return replace(graph, pairs=graph.pairs[is_inlier], relative_rotations=graph.relative_rotations[is_inlier])


def _time_survey(node_count: int) -> tuple:
    reweighting = load_edge_model().reweighting
    nodes, measurements, truth = simulate_survey(node_count)
    poses = [pose for _, pose in measurements]
    arrays = (get_node_pairs(poses), np.array([pose.rotation for pose in poses]), np.ones(len(poses)))
    _, rotations = time_call(synchronize_rotations, node_count, *arrays, reweighting.make_weight_functions())
    _, positions = time_call(solve_pose_graph, nodes, measurements, reweighting, False)
    trajectory, adjustment = time_call(solve_pose_graph, nodes, measurements, reweighting, True)
    error = compute_pose_error(trajectory.poses, truth)
    times_s = (rotations.cpu_s, positions.cpu_s, adjustment.cpu_s)
    return node_count, len(poses), *times_s, error.rotation_deg, format_percentage(error.relative_position_error)


def _time_unordered(scene_count: int, images_per_scene: int) -> tuple:
    sequences = (
        render_sequence("nadir", RENDER_SEED + index, frames=images_per_scene, speed=0.2, texture="leaves")
        for index in range(scene_count)
    )
    views = [view for sequence in sequences for view in iterate_views(sequence)]
    np.random.default_rng(0).shuffle(views)
    indexed_views = enumerate(view.copy_without_cache() for view in views)
    result, duration = time_call(match_unordered, indexed_views, load_classifier())
    return len(views), scene_count, result.attempted_pair_count, len(result.trajectory.components), duration.cpu_s
