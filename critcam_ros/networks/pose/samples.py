"""The relative poses that the matcher estimates in a labelled sequence, with their distance maps and true errors."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import torch

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.frontend.view import View
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.io.frames import Frame
from critcam_ros.io.pixels import RawImage
from critcam_ros.networks.depth.posed_images import estimate_posed_images
from critcam_ros.networks.depth.prediction import predict_depths
from critcam_ros.networks.depth.training import train_new_network
from critcam_ros.networks.depth.training_set import build_training_set
from critcam_ros.networks.pose.distance_maps import GRID_SIDE_PX, Scan, compute_distance_maps
from critcam_ros.pose_graph.edges import RelativePose
from critcam_ros.simulation.sequences import RenderedGroundTruth
from critcam_ros.training.edge_model import match_random_pairs
from critcam_ros.training.samples import iterate_views

DEPTH_STEP_COUNT = 400
MAX_RENDERED_DEPTH_RATIO = 10.0  # to the median; a network also predicts a finite depth for the sky
MAX_RENDERED_LOG_DEPTH_SIGMA = 0.25
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PoseSample:
    pose: RelativePose  # between frame indices
    maps: np.ndarray  # as `compute_distance_maps` returns them
    edge_features: dict[str, float]  # the inputs of the edge model
    error: float  # as `compute_normalized_error` returns it


def collect_pose_samples(
    sequence: LabelledSequence, device: torch.device, seed: int = 0, depth_step_count: int = DEPTH_STEP_COUNT
) -> list[PoseSample]:
    """Return a sample of each pair that the edge model is trained on, and of those too ambiguous for that."""
    views = list(iterate_views(sequence))
    truth = sequence.truth
    if isinstance(truth, RenderedGroundTruth):
        rng = np.random.default_rng(seed)
        depth_maps = [_simulate_predicted_depths(truth, index, rng) for index in range(len(views))]
    else:
        depth_maps = _learn_depths(sequence, views, depth_step_count, device)

    @cache
    def make_scan(frame_index: int) -> Scan:
        return Scan(views[frame_index], depth_maps[frame_index])

    samples = []
    for first, second, candidate, error in match_random_pairs(sequence, seed):
        pose = candidate.make_measurement(first, second, is_tracked=True).relative_pose
        assert pose
        maps = compute_distance_maps(make_scan(first), make_scan(second), pose)
        samples.append(PoseSample(pose, maps, candidate.features, error))
    return samples


def _learn_depths(
    sequence: LabelledSequence, views: Sequence[View], step_count: int, device: torch.device
) -> list[np.ndarray]:
    """Return the depths of `views` by a network that is trained on the sequence, without its true poses."""
    frames = []
    for stamp_ns, view in zip(sequence.stamps_ns, views, strict=True):
        height, width = view.image.shape
        frames.append(Frame(stamp_ns, RawImage(view.image.tobytes(), width, height, width, "mono8"), view.camera))
    try:
        training_set = build_training_set(estimate_posed_images(frames, GateConfig()))
    except InputError as error:
        _logger.warning("using a constant depth for %s: %s", sequence.name, error)
        return [np.ones((1, 1))] * len(views)
    network = train_new_network(training_set, step_count, device)
    return [predict_depths(network, view.image, (2 * GRID_SIDE_PX, 2 * GRID_SIDE_PX)) for view in views]


def _simulate_predicted_depths(truth: RenderedGroundTruth, frame_index: int, rng: np.random.Generator) -> np.ndarray:
    """Return a frame's true depths with the errors of a network: blurred edges and a smooth, random distortion."""
    side = GRID_SIDE_PX
    axes = [(np.arange(side) + 0.5) * length / side - 0.5 for length in (truth.camera.width, truth.camera.height)]
    depths = truth.compute_points(frame_index, np.dstack(np.meshgrid(*axes)))[:, 2].reshape(side, side)
    ratios = np.nan_to_num(depths / truth.depths[frame_index], nan=MAX_RENDERED_DEPTH_RATIO)
    log_depths = np.log(np.clip(ratios, 1 / MAX_RENDERED_DEPTH_RATIO, MAX_RENDERED_DEPTH_RATIO))
    distortion = rng.normal(0, MAX_RENDERED_LOG_DEPTH_SIGMA * rng.random(), (4, 4))
    return np.exp(cv2.GaussianBlur(log_depths, (0, 0), rng.uniform(0.5, 2)) + cv2.resize(distortion, (side, side)))
