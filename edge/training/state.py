"""Everything that a killed run needs in order to go on."""

import io
import pickle
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from edge.errors import EdgeError
from edge.files import write_whole
from edge.networks.base import Network
from edge.training.optimizer import Optimizer
from edge.training.recipe import Training

LEAST_SECONDS_BETWEEN_SAVES = 5
STEPS_BETWEEN_AVERAGES = 4


@dataclass
class Position:
    steps: int = 0
    crops: int = 0
    seconds: float = 0.0
    evaluations: int = 0
    best_step: int = 0
    best_tune: dict[str, Any] = field(default_factory=dict)
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)


class TrainingState:
    def __init__(self, network: Network, settings: Training) -> None:
        self.network, self.settings, self.position = network, settings, Position()
        self.optimizer = Optimizer(network, settings)
        self.averaged = AveragedModel(network, multi_avg_fn=self._blend, use_buffers=True).eval()
        self._next_save = time.monotonic() + LEAST_SECONDS_BETWEEN_SAVES

    @property
    def average(self) -> Network:
        """The moving average of the weights (EMA), which is what a run scores and keeps."""
        return cast(Network, self.averaged.module)

    def step(self, loss: torch.Tensor, done: float) -> None:
        self.optimizer.step(loss, done)
        if self.position.steps % STEPS_BETWEEN_AVERAGES == 0:
            self.averaged.update_parameters(self.network)
        self.position.steps += 1

    def save_if_due(self, path: Path) -> None:
        started = time.monotonic()
        if started < self._next_save:
            return
        parts = {name: getattr(self, name).state_dict() for name in ("network", "averaged", "optimizer")}
        content = io.BytesIO()
        torch.save(parts | {"position": asdict(self.position)}, content)
        write_whole(path, content.getvalue())
        # Saving may take a hundredth of the run.
        self._next_save = time.monotonic() + max(LEAST_SECONDS_BETWEEN_SAVES, 100 * (time.monotonic() - started))

    def restore(self, content: bytes, path: Path) -> None:
        try:
            saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, OSError, IndexError):
            raise EdgeError(f"{path} is damaged, so the run cannot resume. Delete it to start again.") from None
        self.position = Position(**saved.pop("position"))
        for name, values in saved.items():
            getattr(self, name).load_state_dict(values)

    def _blend(self, averages: Any, weights: Any, count: torch.Tensor | int) -> None:
        # The memory is short at first, or the average of a short run would still hold the starting weights.
        steps = self.position.steps
        decay = min(self.settings.ema, steps / (steps + 20)) ** STEPS_BETWEEN_AVERAGES
        get_ema_multi_avg_fn(decay)(averages, weights, count)
