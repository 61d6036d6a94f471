"""Muon: momentum whose matrix is made orthogonal before each step (Jordan et al., 2024).

PyTorch's own Muon always multiplies in bfloat16. A processor that must emulate that takes minutes for one step of
the paper-size network.
"""

import math

import torch
from torch import Tensor

MOMENTUM = 0.95
ITERATIONS, COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
ADAMW_RMS = 0.2  # Updates are scaled to AdamW's usual size, so the two share one rate.


class Muon(torch.optim.Optimizer):
    """It takes convolutions' filters, each layer as one matrix with a row for each output channel."""

    def __init__(self, filters: list[torch.nn.Parameter], weight_decay: float, precision: torch.dtype) -> None:
        super().__init__(filters, {"lr": 0.0, "weight_decay": weight_decay})
        self._precision = precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weights in group["params"]:
            if weights.grad is None:
                continue
            if not self.state[weights]:
                self.state[weights]["momentum_buffer"] = torch.zeros_like(weights)
            momentum = self.state[weights]["momentum_buffer"].lerp_(weights.grad, 1 - MOMENTUM)
            ahead = weights.grad.lerp(momentum, MOMENTUM).flatten(1)  # This is Nesterov's step.
            update = _orthogonal(ahead.to(self._precision)).reshape(weights.shape)
            weights.mul_(1 - group["lr"] * group["weight_decay"])
            weights.sub_(update, alpha=group["lr"] * ADAMW_RMS * math.sqrt(max(ahead.shape)))


def _orthogonal(matrix: Tensor) -> Tensor:
    """Newton-Schulz iterations bring every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:  # The Gram matrix of the shorter side costs less.
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
