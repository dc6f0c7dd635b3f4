"""`critcam depth train-poses`: train the pose-scoring CNN on labelled and rendered sequences."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from critcam_ros.errors import InputError
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.networks.pose.network import PoseNetwork, train_pose_network
from critcam_ros.networks.pose.samples import PoseSample, collect_pose_samples
from critcam_ros.pipelines.progress import show_progress
from critcam_ros.training.edge_model import MAX_INLIER_ERROR, MIN_OUTLIER_ERROR

TARGET_EXPONENT = 3.0  # a soft target also uses the poses between the two classes


def collect_samples_by_scene(
    sequences: Sequence[LabelledSequence], device: torch.device, seed: int = 0
) -> dict[str, list[PoseSample]]:
    """Return the samples of each scene that gives any. Panoramas have no true poses and are skipped."""
    samples_by_scene: dict[str, list[PoseSample]] = {}
    for sequence in show_progress(sequences, "relative poses", unit="sequence"):
        if not sequence.is_panorama and (samples := collect_pose_samples(sequence, device, seed)):
            samples_by_scene.setdefault(sequence.scene, []).extend(samples)
    return samples_by_scene


def fit_pose_network(
    samples: Sequence[PoseSample], step_count: int, device: torch.device, seed: int = 0
) -> PoseNetwork:
    """Return a network that is trained on `samples`. The target falls smoothly from 1 to 0 with the pose's error."""
    errors = np.array([sample.error for sample in samples])
    if not (errors <= MAX_INLIER_ERROR).any():
        raise InputError(f"none of {len(samples)} relative poses is correct; expected sequences that overlap")
    targets = 1 / (1 + (errors / math.sqrt(MAX_INLIER_ERROR * MIN_OUTLIER_ERROR)) ** TARGET_EXPONENT)
    return train_pose_network(np.array([sample.maps for sample in samples]), targets, step_count, device, seed)
