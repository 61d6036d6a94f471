"""Everything that a killed run needs in order to go on."""

import copy
import io
import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from edge.files import write_whole
from edge.networks.base import Network
from edge.training.recipe import Training

LEAST_SECONDS_BETWEEN_SAVES = 5


@dataclass
class Position:
    steps: int = 0
    crops: int = 0
    seconds: float = 0.0
    evaluations: int = 0
    best_tune: dict[str, float] = field(default_factory=dict)
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)


class TrainingState:
    def __init__(self, network: Network, settings: Training) -> None:
        self.network, self.settings, self.position = network, settings, Position()
        self.average = copy.deepcopy(network).eval()
        self._parameters = list(network.parameters())
        decayed = {p for name, p in network.named_parameters() if p.ndim > 1 and not name.endswith("A_log")}
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self._parameters if p in decayed]},
            {"params": [p for p in self._parameters if p not in decayed], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True)
        self._live, self._averaged = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (network, self.average)
        )
        self._next_save = time.monotonic() + LEAST_SECONDS_BETWEEN_SAVES

    def step(self, loss: torch.Tensor, done: float) -> None:
        """One update, `done` of the way through the run."""
        settings = self.settings
        cosine = (1 + math.cos(math.pi * done)) / 2
        rate = settings.final_learning_rate + (settings.learning_rate - settings.final_learning_rate) * cosine
        for group in self.optimizer.param_groups:
            group["lr"] = rate * min(1.0, 0.02 + done / max(settings.warm_up, 1e-9))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, settings.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.position.steps += 1
        # A short memory at first, or the average of a short run would still hold the starting weights.
        decay = min(settings.ema, self.position.steps / (self.position.steps + 20))
        torch._foreach_lerp_(self._averaged, self._live, 1 - decay)

    def save_if_due(self, path: Path) -> None:
        if (started := time.monotonic()) < self._next_save:
            return
        parts = {name: getattr(self, name).state_dict() for name in ("network", "average", "optimizer")}
        content = io.BytesIO()
        torch.save(parts | {"position": asdict(self.position)}, content)
        write_whole(path, content.getvalue())
        # Saving may take a fiftieth of the run.
        self._next_save = time.monotonic() + max(LEAST_SECONDS_BETWEEN_SAVES, 50 * (time.monotonic() - started))

    def restore(self, content: bytes) -> None:
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        self.position = Position(**saved.pop("position"))
        for name, values in saved.items():
            getattr(self, name).load_state_dict(values)
