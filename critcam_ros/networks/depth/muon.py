"""Keller Jordan's Muon optimizer, for convolution kernels.

`torch.optim.Muon` takes only matrices, and computes in bfloat16, which most CPUs emulate.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch

MOMENTUM = 0.9
UPDATE_RMS = 0.2  # about that of AdamW, so that both take learning rates of one scale
ITERATION_COUNT = 4
_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of x, x^3 and x^5; iterated, this maps singular values to about 1


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each kernel's update orthogonalized as an (output channels, inputs) matrix."""

    def __init__(self, kernels: Iterable[torch.Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": learning_rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the kernels from their gradients."""
        for group in self.param_groups:
            for kernel in group["params"]:
                momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
                momentum.mul_(MOMENTUM).add_(kernel.grad)
                update = orthogonalize(kernel.grad.add(momentum, alpha=MOMENTUM).flatten(1))
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(update.view(kernel.shape), alpha=group["lr"] * UPDATE_RMS * math.sqrt(update.shape[1]))


def orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
    """Return a wide `matrix` with its singular values moved towards 1, by Newton-Schulz iterations."""
    linear, cubic, quintic = _COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(ITERATION_COUNT):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
