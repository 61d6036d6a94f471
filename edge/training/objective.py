"""What a training step minimizes: the network's own loss, and agreement with its parent."""

import torch
from torch import Tensor, nn

from edge.errors import EdgeError
from edge.networks.base import Network
from edge.training.checkpoint import Checkpoint
from edge.training.recipe import Recipe
from edge.training.torch_backend import has_bfloat16


class Objective(nn.Module):
    def __init__(self, network: Network, recipe: Recipe, parent: Checkpoint | None) -> None:
        super().__init__()
        self.network = network.train()
        if recipe.training.trained_layers:
            _freeze_all_but(network, recipe.training.trained_layers)
        if recipe.training.freeze_batch_norm:
            _freeze_batch_norm(network)
        self.parent = parent.network.eval().requires_grad_(False) if parent else None
        self.parent_planes = parent.recipe.preprocessing.shape[0] if parent else 0
        self.uses_history = recipe.preprocessing.history
        self.threshold, self.distillation = recipe.threshold, recipe.training.distillation
        self.has_bfloat16 = has_bfloat16()

    def forward(self, frames: Tensor, labels: Tensor, is_labelled: Tensor) -> Tensor:
        truth, taught = labels.float(), None
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=self.has_bfloat16):
            if self.parent is not None:
                taught = self.parent.probability(self.parent(frames[:, : self.parent_planes]))
                is_known = is_labelled[:, None, None, None] | (truth != 0)  # A planted target is known in any crop.
                truth = torch.where(is_known, truth, (taught > self.threshold).float())
            logits = self.network.training_logits(frames, truth)
        has_history = self.uses_history and frames[:, -1:].amax((2, 3), keepdim=True) > 0
        loss = self.network.loss(logits, truth, has_history)
        if taught is None:
            return loss
        return loss + self.distillation * self._disagreement(frames, self.network.probability(logits), taught)

    def _disagreement(self, frames: Tensor, predicted: Tensor, taught: Tensor) -> Tensor:
        if frames.shape[1] > self.parent_planes:  # A parent with no history cannot teach where the student has one.
            is_still = frames[:, -1:] == 0
            predicted, taught = predicted * is_still, taught * is_still
        # It is relative to the targets' size, or the empty background would drown it.
        return (predicted - taught).square().sum() / (predicted.square().sum() + taught.square().sum() + 1)


def layers_named(network: Network, names: tuple[str, ...]) -> list[nn.Module]:
    layers = {name: layer for name, layer in network.named_modules() if name and list(layer.parameters())}
    for name in names:
        if name not in layers:
            blocks = ", ".join(known for known in layers if "." not in known)
            raise EdgeError(f"The recipe's trained_layers names {name}, which the network lacks. It has {blocks}.")
    return [layers[name] for name in names]


def _freeze_all_but(network: Network, names: tuple[str, ...]) -> None:
    """A frozen batch norm keeps its statistics too, or its layer's output would still drift."""
    network.eval().requires_grad_(False)
    for layer in layers_named(network, names):
        layer.train().requires_grad_(True)


def _freeze_batch_norm(network: Network) -> None:
    """Only the statistics are frozen. Each norm's scale and shift still train."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()
