"""The depth network's maps and its choice of training images. It needs the extra `networks`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np

from benchmarks.context import RENDER_SEED, Context, require_sequences, run_gate
from benchmarks.page import format_table
from benchmarks.timing import time_call
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.networks.depth import training_set, triangulation
from critcam_ros.networks.depth.dataset_maps import FILE_DEPTH_UNIT, load_posed_images, write_dataset_depths
from critcam_ros.networks.depth.network import DepthNetwork
from critcam_ros.networks.depth.posed_images import PosedImage
from critcam_ros.networks.depth.training import measure_errors, train_new_network
from critcam_ros.networks.depth.training_set import build_training_set
from critcam_ros.networks.devices import select_device
from critcam_ros.pose_graph.view_synthesis import interpolate_inverse_ranges
from critcam_ros.simulation.augmentations import cache_frames
from critcam_ros.simulation.sequences import render_sequence

from support.rendered_datasets import write_exact_dataset
from support.rendered_depths import compute_true_depths, make_posed_images

CORNER_COUNT = 40  # per frame
SAMPLE_STEP_PX = 4
MAX_DEPTH_RATIO = 20  # of an interpolated depth to the median
BLOCK_COUNT = 20
TEST_BLOCK_INTERVAL = 5
TEST_SOURCE_COUNT = 6
MIN_HOVER_FRACTION = 0.5  # of a video's frames
MAX_HOVER_BASELINE_RATIO = 0.002  # between adjacent frames


def measure_dataset_maps(context: Context) -> Iterator[str]:
    frame_count = context.choose(16, 3)
    rows = []
    for offset, motion in enumerate(context.choose(("sideways", "forward", "nadir", "orbit"), ("sideways",))):
        render = render_sequence(motion, RENDER_SEED + 10 + offset, frames=frame_count, speed=0.06, texture="leaves")
        rows.append((motion, *_measure_maps(cache_frames(render), context)))
    yield (
        f"The maps of `critcam dataset --depth` on rendered flights of {frame_count} frames, with exact poses and "
        f"{CORNER_COUNT} new points per frame. The error is the mean absolute relative error of the valid pixels. "
        "The baseline is the graph's interpolation between the same points, on the same pixels."
    )
    yield format_table(("Flight", "Error", "Interpolation", "Valid fraction of the scene", "Of the sky"), rows)


def measure_frame_selection(context: Context) -> Iterator[str]:
    step_count = context.choose(600, 2)
    rows = []
    for sequence in require_sequences(filter(_has_hover, context.moving_videos), "video that hovers and translates"):
        rows += [(sequence.name, *row) for row in _compare_frame_selections(sequence, step_count, context)]
    yield (
        f"Training for {step_count} steps on the gate's keyframes and on every frame, with true poses and the two "
        f"adjacent training images as sources. Every {TEST_BLOCK_INTERVAL}th of {BLOCK_COUNT} blocks of frames is left "
        "out. The error is the mean absolute relative error on those frames, against flow that is triangulated under "
        "the true poses. The CPU time includes the triangulation."
    )
    yield format_table(("Sequence", "Training images", "Count", "CPU time, s", "Error", "Constant depth"), rows)


def _measure_maps(sequence: LabelledSequence, context: Context) -> list[float]:
    directory = context.make_directory()
    result = write_exact_dataset(sequence, directory, CORNER_COUNT)
    files = write_dataset_depths(directory, result)
    samples = np.s_[::SAMPLE_STEP_PX, ::SAMPLE_STEP_PX]
    true_depths = np.array([compute_true_depths(sequence, index)[samples] for index in files])
    depths = FILE_DEPTH_UNIT * np.array([np.load(directory / file.depth_file)[samples] for file in files.values()])
    interpolated = np.array([_interpolate_depths(image, samples) for image in load_posed_images(directory, result)])
    is_scene = np.isfinite(true_depths)
    is_valid = depths > 0
    errors = [np.abs(values / true_depths - 1)[is_valid & is_scene].mean() for values in (depths, interpolated)]
    return [*errors, is_valid[is_scene].mean(), np.nan if is_scene.all() else is_valid[~is_scene].mean()]


def _interpolate_depths(image: PosedImage, samples: tuple[slice, slice]) -> np.ndarray:
    rays = triangulation.make_depth_rays(image.camera)[samples]
    bearings = (rays / np.linalg.norm(rays, axis=2, keepdims=True)).reshape(-1, 3)
    ranges = np.linalg.norm(image.points, axis=1)
    inverse_depths = interpolate_inverse_ranges(image.points / ranges[:, None], 1 / ranges, bearings) / bearings[:, 2]
    return 1 / np.maximum(inverse_depths, 1 / (MAX_DEPTH_RATIO * image.median_depth)).reshape(rays.shape[:2])


def _has_hover(sequence: LabelledSequence) -> bool:
    return bool(np.mean([_is_hovering(sequence, index) for index in range(len(sequence))]) >= MIN_HOVER_FRACTION)


def _is_hovering(sequence: LabelledSequence, index: int) -> bool:
    return sequence.truth.compute_baseline_ratio(max(index - 1, 0), index) < MAX_HOVER_BASELINE_RATIO


def _compare_frame_selections(sequence: LabelledSequence, step_count: int, context: Context) -> Iterator[tuple]:
    images = make_posed_images(sequence)
    blocks = np.array_split(np.arange(len(sequence)), BLOCK_COUNT)
    test_indices = np.concatenate(blocks[TEST_BLOCK_INTERVAL // 2 :: TEST_BLOCK_INTERVAL])
    training_indices = np.setdiff1d(np.arange(len(sequence)), test_indices)
    _, decisions = run_gate(
        (cv2.cvtColor(images[index].image, cv2.COLOR_BGR2GRAY) for index in training_indices),
        np.take(sequence.stamps_ns, training_indices).tolist(),
        sequence.camera,
        context.make_config(sequence.scene),
    )
    keyframe_indices = training_indices[[decision.becomes_reference for decision in decisions]]

    # A test frame is triangulated against the nearest keyframes. A hover would count one view many times.
    test_indices = [index for index in test_indices if not _is_hovering(sequence, index)]
    test_images = [
        replace(images[index], neighbour_indices=np.argsort(np.abs(keyframe_indices - index))[:TEST_SOURCE_COUNT])
        for index in test_indices
    ]
    sources = [replace(images[index], neighbour_indices=()) for index in keyframe_indices]
    test_set = build_training_set(sources + test_images)
    test_rows = np.arange(len(test_set.target_indices))

    for name, indices in (("The gate's keyframes", keyframe_indices), ("Every frame", training_indices)):
        network, duration = time_call(_train_on_adjacent_images, [images[index] for index in indices], step_count)
        errors = [measure_errors(model, test_set, test_rows).abs_rel for model in (network, None)]
        yield name, len(indices), duration.cpu_s, *errors


def _train_on_adjacent_images(images: Sequence[PosedImage], step_count: int) -> DepthNetwork:
    """Train on all `images`, without the checks by which training itself drops those that have no baseline."""
    images = [
        replace(image, neighbour_indices=[other for other in (index - 1, index + 1) if 0 <= other < len(images)])
        for index, image in enumerate(images)
    ]
    with patch.object(triangulation, "MIN_BASELINE_RATIO", 0), patch.object(training_set, "MIN_ANCHORED_FRACTION", 0):
        return train_new_network(build_training_set(images), step_count, select_device())
