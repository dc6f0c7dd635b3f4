"""The initial weights of the synchronization, from the pose-scoring CNN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import expit, logit

from critcam_ros.classification.classifier import MODEL_DIRECTORY
from critcam_ros.frontend.view import View
from critcam_ros.networks.depth.network import DepthNetwork
from critcam_ros.networks.depth.prediction import predict_depths
from critcam_ros.networks.pose.distance_maps import Scan, compute_distance_maps
from critcam_ros.networks.pose.network import PoseNetwork
from critcam_ros.pipelines.progress import show_progress
from critcam_ros.pose_graph.edge_scoring import EdgeMeasurement

SHIPPED_POSE_MODEL_PATH = MODEL_DIRECTORY / "poses.safetensors"
SCAN_CACHE_SIZE = 200
EDGE_SCORE_FRACTION = 0.1  # in the combination; the edge model is overconfident on scenes that it has not seen
MIN_PROBABILITY = 0.01  # the floor of the edge score within an edge's weight


def combine_log_odds(cnn_log_odds: np.ndarray, edge_scores: np.ndarray) -> np.ndarray:
    """Return the weighted mean of the CNN's log odds and those of the edge model's probabilities."""
    edge_log_odds = logit(np.clip(edge_scores, 1e-4, 1 - 1e-4))
    return (1 - EDGE_SCORE_FRACTION) * cnn_log_odds + EDGE_SCORE_FRACTION * edge_log_odds


def replace_scores(weights: np.ndarray, edge_scores: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return edge weights with another probability in place of the edge score. Their other factors stay."""
    return weights / np.maximum(edge_scores, MIN_PROBABILITY) * np.maximum(expit(log_odds), MIN_PROBABILITY)


@dataclass(frozen=True)
class CnnEdgeWeighting:
    """An `EdgeWeighting`. The depth network must be trained on the scene of the graph."""

    depth_network: DepthNetwork
    pose_network: PoseNetwork
    uses_edge_score: bool  # whether the CNN is combined with the edge model, or replaces it

    def __call__(self, measurements: Sequence[EdgeMeasurement], views: Mapping[int, View]) -> np.ndarray:
        @lru_cache(maxsize=SCAN_CACHE_SIZE)
        def make_scan(frame: int) -> Scan:
            return Scan(views[frame], predict_depths(self.depth_network, views[frame].image))

        poses = [pose for _, pose in measurements if pose]
        maps = []
        for pose in show_progress(poses, "scoring poses", unit="edge"):
            maps.append(compute_distance_maps(make_scan(pose.first), make_scan(pose.second), pose))
        log_odds = self.pose_network.predict_log_odds(np.array(maps))
        edge_scores = np.array([edge.score for edge, _ in measurements])
        if self.uses_edge_score:
            log_odds = combine_log_odds(log_odds, edge_scores)
        return replace_scores(np.array([pose.weight for pose in poses]), edge_scores, log_odds)
