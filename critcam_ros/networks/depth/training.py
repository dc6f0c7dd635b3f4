"""The optimization of the depth network, and its error on held-out targets."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from critcam_ros.networks.depth.batches import TrainingSet, make_batch
from critcam_ros.networks.depth.losses import align_scale, compute_loss, compute_synthesis_error
from critcam_ros.networks.depth.muon import Muon
from critcam_ros.networks.depth.network import DepthNetwork

BATCH_SIZE = 4
PEAK_LEARNING_RATE = 4e-3
PRETRAINED_RATE_FACTOR = 0.1
WEIGHT_DECAY = 0.05
WARMUP_FRACTION = 0.03
MAX_GRADIENT_NORM = 1.0
CHECKPOINT_INTERVAL_S = 60.0
HOLDOUT_INTERVAL = 10  # one in this many targets is held out


@dataclass
class TrainingState:
    """A network with all that is needed to continue its training."""

    network: DepthNetwork
    is_pretrained: bool = False  # the encoder, which then learns more slowly
    step: int = 0
    optimizers: list[torch.optim.Optimizer] = field(init=False)  # each parameter belongs to one

    def __post_init__(self) -> None:
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        pretrained_parameters = []
        kernels = []
        other_parameters = []
        for name, parameter in self.network.named_parameters():
            if self.is_pretrained and name.startswith("encoder."):
                pretrained_parameters.append(parameter)
            elif parameter.shape[2:] == (3, 3):
                kernels.append(parameter)
            else:
                other_parameters.append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": other_parameters},
            {"params": pretrained_parameters, "rate_factor": PRETRAINED_RATE_FACTOR},
        ]
        self.optimizers = [
            Muon(kernels, PEAK_LEARNING_RATE, WEIGHT_DECAY),
            torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True),
        ]

    def get_optimizer_states(self) -> dict[str, dict[str, torch.Tensor]]:
        """Return the optimizers' own, mutable state of each parameter, by its name."""
        states = {
            parameter: optimizer.state[parameter]
            for optimizer in self.optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        }
        return {name: states[parameter] for name, parameter in self.network.named_parameters()}

    def apply_gradients(self, learning_rate: float) -> None:
        """Make one step with the network's gradients."""
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM, foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get("rate_factor", 1)
            optimizer.step()
        self.step += 1


class DepthErrors(NamedTuple):
    abs_rel: float  # the mean of |predicted - triangulated| / triangulated, after each image's scale is aligned
    photometric: float


def split_targets(training_set: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the training targets and of the held-out ones. Fewer than 6 targets are all for training."""
    rows = np.arange(len(training_set.target_indices))
    is_held_out = rows % HOLDOUT_INTERVAL == HOLDOUT_INTERVAL // 2
    return rows[~is_held_out], rows[is_held_out]


def train_network(
    state: TrainingState,
    training_set: TrainingSet,
    rows: np.ndarray,
    step_count: int,
    time_limit_s: float = math.inf,
    seed: int = 0,
    save_checkpoint: Callable[[], None] = lambda: None,
) -> None:
    """Train on the targets at `rows`, until `state.step` is `step_count` or `time_limit_s` has passed.

    The learning rate decays to 0 at whichever limit is nearer, so that a time limit leaves a converged network.
    """
    network = state.network.train()
    network.input_size = training_set.input_size
    device = next(network.parameters()).device
    started_s = saved_s = time.monotonic()
    with tqdm(None, "training", step_count, leave=False, unit="step", initial=state.step, disable=None) as progress_bar:
        while (progress := max(state.step / step_count, (time.monotonic() - started_s) / time_limit_s)) < 1:
            rng = np.random.default_rng([seed, state.step])  # a resumed run draws the same batches
            batch = make_batch(training_set, rng.choice(rows, BATCH_SIZE, replace=len(rows) < BATCH_SIZE), device, rng)
            loss = compute_loss(network(batch.inputs), batch)
            network.zero_grad()
            loss.backward()
            state.apply_gradients(PEAK_LEARNING_RATE * min(0.05 + progress / WARMUP_FRACTION, 1, 1.5 * (1 - progress)))
            progress_bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            progress_bar.update()
            if time.monotonic() - saved_s > CHECKPOINT_INTERVAL_S:
                save_checkpoint()
                saved_s = time.monotonic()


def train_new_network(training_set: TrainingSet, step_count: int, device: torch.device) -> DepthNetwork:
    """Return a network that is trained from random weights on all targets."""
    torch.manual_seed(0)
    state = TrainingState(DepthNetwork().to(device))
    train_network(state, training_set, np.arange(len(training_set.target_indices)), step_count)
    return state.network


@torch.no_grad()
def measure_errors(network: DepthNetwork | None, training_set: TrainingSet, rows: np.ndarray) -> DepthErrors:
    """Return the mean errors of the targets at `rows`. Without a network, return those of a constant depth."""
    device = next(network.eval().parameters()).device if network else torch.device("cpu")
    errors = []
    for row in rows:
        batch = make_batch(training_set, np.array([row]), device)
        log_depths = align_scale(network(batch.inputs) if network else torch.zeros_like(batch.greys), batch)
        relative_errors = torch.expm1(log_depths - batch.anchor_log_depths).abs()
        abs_rel = (relative_errors * batch.anchor_weights).sum() / batch.anchor_weights.sum()
        errors.append((abs_rel.item(), compute_synthesis_error(log_depths, batch).item()))
    return DepthErrors(*np.mean(errors, axis=0).tolist())
