"""Updates a network's weights: Muon for the hidden convolutions, AdamW for the rest, and the rate's schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from edge.training.muon import Muon
from edge.training.recipe import Training
from edge.training.torch_backend import has_bfloat16

HELD_SHARE = 0.3  # The linear schedule holds the rate for this much of the run.
NARROWEST_FOR_MUON = 8  # First layers and logit layers are narrower, and do better with AdamW.


class Optimizer:
    def __init__(self, network: nn.Module, settings: Training) -> None:
        self._settings, self._parameters = settings, list(network.parameters())
        decayed = [p for name, p in network.named_parameters() if p.ndim > 1 and not name.endswith("A_log")]
        self._hidden = [p for p in decayed if settings.optimizer == "muon" and _suits_muon(p)]
        groups: list[dict[str, Any]] = [
            {"params": _without(decayed, self._hidden)},
            {"params": _without(self._parameters, decayed), "weight_decay": 0.0},
        ]
        adamw = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True)
        self._parts: list[torch.optim.Optimizer] = [adamw]
        if self._hidden:
            precision = torch.bfloat16 if has_bfloat16() else torch.float32
            self._parts.append(Muon(self._hidden, settings.weight_decay, precision))

    def step(self, loss: Tensor, done: float) -> None:
        """One update, `done` of the way through the run."""
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, self._settings.clip, foreach=True)
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = self._rate(done)
            part.step()
        for parameter in self._parameters:
            parameter.grad = None

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)

    def _rate(self, done: float) -> float:
        settings = self._settings
        if settings.schedule == "cosine":
            left = (1 + math.cos(math.pi * done)) / 2
        else:
            left = min(1.0, (1 - done) / (1 - HELD_SHARE))
        rate = settings.final_learning_rate + (settings.learning_rate - settings.final_learning_rate) * left
        return rate * min(1.0, 0.02 + done / max(settings.warm_up, 1e-9))


def _suits_muon(weights: Tensor) -> bool:
    return weights.ndim == 4 and min(weights.shape[:2]) >= NARROWEST_FOR_MUON


def _without(parameters: list[nn.Parameter], others: list[nn.Parameter]) -> list[nn.Parameter]:
    excluded = set(others)
    return [parameter for parameter in parameters if parameter not in excluded]
