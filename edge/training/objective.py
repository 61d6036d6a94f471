"""What a training step minimizes: the network's own loss, and agreement with its parent."""

import torch
from torch import Tensor, nn

from edge.networks.base import Network
from edge.training.recipe import Recipe


class Objective(nn.Module):
    def __init__(self, network: Network, recipe: Recipe, parent: Network | None) -> None:
        super().__init__()
        self.network = network.train()
        self.parent = parent.eval().requires_grad_(False) if parent else None
        self.threshold, self.distillation = recipe.threshold, recipe.training.distillation
        # Where bfloat16 is emulated it is slower than FP32.
        self.has_bfloat16 = (
            torch.cuda.is_bf16_supported(including_emulation=False)
            if torch.cuda.is_available()
            else torch.cpu._is_avx512_bf16_supported()
        )

    def forward(self, frames: Tensor, truth: Tensor, is_labelled: Tensor) -> Tensor:
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=self.has_bfloat16):
            logits = self.network(frames)
            taught = self.parent.probability(self.parent(frames)) if self.parent is not None else None
        if taught is None:
            return self.network.loss(logits, truth.float())
        truth = torch.where(is_labelled[:, None, None, None], truth > 0, taught > self.threshold).float()
        predicted = self.network.probability(logits)
        # Relative to the targets' size, or the empty background would drown it.
        disagreement = (predicted - taught).square().sum() / (predicted.square().sum() + taught.square().sum() + 1)
        return self.network.loss(logits, truth) + self.distillation * disagreement
