"""The pose-scoring CNN, its training and its file."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm import trange

from critcam_ros.errors import InputError
from critcam_ros.networks.pose.distance_maps import CHANNEL_SCALES
from critcam_ros.networks.weights_file import WeightsFormat

POSE_MODEL_FORMAT = WeightsFormat("critcam-pose-model", 1, "a pose-scoring model")
CHANNEL_WIDTHS = (len(CHANNEL_SCALES), 16, 24)
BATCH_SIZE = 64
PEAK_LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.05


class PoseNetwork(nn.Module):
    """One convolutional tower reads both distance maps, so that the score is symmetric in the two scans."""

    def __init__(self) -> None:
        super().__init__()
        self.tower = nn.Sequential()
        for input_width, width in pairwise(CHANNEL_WIDTHS):
            self.tower.extend([nn.Conv2d(input_width, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()])
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))
        self.shortcut = nn.Sequential(nn.BatchNorm1d(CHANNEL_WIDTHS[0]), nn.Linear(CHANNEL_WIDTHS[0], 1))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """Return the (n,) log odds that a pose is correct, from (n, 2, channels, side, side) uint8 distance maps."""
        maps = maps / 255
        features = self.tower(maps.flatten(0, 1).contiguous(memory_format=torch.channels_last)).flatten(2)
        pooled = torch.cat([features.mean(dim=2), features.amax(dim=2)], dim=1)
        return (self.head(pooled.unflatten(0, (-1, 2)).mean(dim=1)) + self.shortcut(maps.mean(dim=(1, 3, 4))))[:, 0]

    @torch.no_grad()
    def predict_log_odds(self, maps: np.ndarray) -> np.ndarray:
        """Like `forward`, for arrays and in evaluation mode."""
        device = next(self.eval().parameters()).device
        return torch.cat([self(batch.to(device)) for batch in torch.from_numpy(maps).split(BATCH_SIZE)]).cpu().numpy()


def train_pose_network(
    maps: np.ndarray, targets: np.ndarray, step_count: int, device: torch.device, seed: int
) -> PoseNetwork:
    """Return a network fitted to n distance maps and their (n,) `targets`, from 0 for a wrong pose to 1."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = PoseNetwork().to(device)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_LEARNING_RATE, total_steps=step_count)
    for _ in trange(step_count, desc="training", leave=False, unit="step", disable=None):
        indices = rng.choice(len(maps), BATCH_SIZE)
        batch = torch.from_numpy(maps[indices]).to(device).rot90(int(rng.integers(4)), (3, 4))
        log_odds = network(batch.flip(4) if rng.integers(2) else batch)
        loss = functional.binary_cross_entropy_with_logits(log_odds, torch.from_numpy(targets[indices]).to(log_odds))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network


def save_pose_network(network: PoseNetwork, path: Path, scenes: Sequence[str]) -> None:
    """Write the weights, and the names of the scenes that they were trained on."""
    POSE_MODEL_FORMAT.write(path, network.state_dict(), {"scenes": list(scenes)})


def load_pose_network(path: Path) -> PoseNetwork:
    """Return the network in a file of `save_pose_network`, on the CPU. Raises InputError for any other file."""
    tensors, _ = POSE_MODEL_FORMAT.read(path)
    network = PoseNetwork()
    try:
        network.load_state_dict(tensors)
    except RuntimeError:
        raise InputError(f"{path} has tensors of other names or shapes; expected a pose-scoring model") from None
    return network
