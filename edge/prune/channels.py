"""Structured pruning: ranks each width group's channels, and rebuilds the network without the weakest."""

import copy
import math

import torch
from torch import Tensor
from torch.utils.data import default_collate

from edge.data.samples import Sample
from edge.errors import EdgeError
from edge.networks.base import Network
from edge.networks.cost import multiply_adds
from edge.networks.specs import NetworkSpec
from edge.progress import tracked
from edge.training.checkpoint import Checkpoint
from edge.training.crops import Crops
from edge.training.recipe import Recipe
from edge.training.torch_backend import best_device

RANKING_CROPS, RANKING_SIZE = 24, 128
NARROWEST = 4


def narrowed(parent: Checkpoint, keep: float, channel_multiple: int) -> NetworkSpec:
    """The widest network with at most `keep` of the parent's multiply-adds."""
    spec, shape = parent.recipe.network, parent.recipe.preprocessing.shape
    prunable, budget = parent.network.width_groups(), keep * multiply_adds(spec, shape)

    def scaled(scale: float) -> NetworkSpec:
        widths = {
            name: min(width, _rounded(width * scale ** spec.shrink_rate(name), channel_multiple))
            for name, width in spec.widths.items()
            if name in prunable
        }
        return spec.model_copy(update={"widths": spec.widths | widths})

    low, high = 0.0, 1.0
    if (least := multiply_adds(scaled(low), shape)) > budget:
        share = math.ceil(1000 * keep * least / budget) / 1000
        raise EdgeError(f"This network cannot be pruned to {keep:g} of its multiply-adds. Use --keep {share} or more.")
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (middle, high) if multiply_adds(scaled(middle), shape) <= budget else (low, middle)
    return scaled(low)


def pruned(parent: Checkpoint, recipe: Recipe, samples: list[Sample]) -> Checkpoint:
    """The parent cut down to `recipe`'s network, not yet fine-tuned."""
    wanted, available = recipe.network, parent.recipe.network
    if wanted.kind != available.kind:
        raise EdgeError(f"The recipe is for {wanted.kind} but the checkpoint is {available.kind}. Pick another.")
    child = Checkpoint.untrained(recipe)
    child.provenance = parent.provenance
    importance = channel_importance(parent, samples)
    kept = {name: score.argsort(descending=True)[: wanted.widths[name]] for name, score in importance.items()}
    weights = sliced_weights(parent.network, available.widths, kept)
    for name, tensor in child.network.state_dict().items():
        if name not in weights or weights[name].shape != tensor.shape:
            raise EdgeError(f"The recipe's {name} is not a part of the checkpoint's. Pruning can only remove.")
        tensor.copy_(weights[name])
    return child


def sliced_weights(network: Network, widths: dict[str, int], kept: dict[str, Tensor]) -> dict[str, Tensor]:
    """The state dict with only the `kept` channels of each width group."""
    masks: dict[Tensor, dict[int, Tensor]] = {}
    for name, spans in network.width_groups().items():
        is_kept = torch.isin(torch.arange(widths[name]), kept[name])
        for tensor, axis, offset in spans:
            mask = masks.setdefault(tensor, {}).setdefault(axis, torch.ones(tensor.shape[axis], dtype=torch.bool))
            mask[offset : offset + widths[name]] = is_kept
    weights = {}
    for name, tensor in network.state_dict(keep_vars=True).items():
        weights[name] = tensor.detach()
        for axis, mask in masks.get(tensor, {}).items():
            weights[name] = weights[name].index_select(axis, mask.nonzero()[:, 0])
    return weights


def channel_importance(parent: Checkpoint, samples: list[Sample]) -> dict[str, Tensor]:
    """How much the predictions depend on each channel, to first order. Needs no masks."""
    device, recipe = best_device(), parent.recipe
    network = copy.deepcopy(parent.network).to(device).eval()
    size = RANKING_SIZE if recipe.preprocessing.fit == "native" else min(recipe.preprocessing.size)
    crops, groups = Crops(samples, recipe.preprocessing, recipe.training, size), network.width_groups()
    importance = {name: torch.zeros(recipe.network.widths[name], device=device) for name in groups}
    for first in tracked(range(0, RANKING_CROPS, 2), "Ranking channels"):
        frames = default_collate([crops[first], crops[first + 1]])[0]
        network.zero_grad()
        network.probability(network(frames.to(device))).sum().log1p().backward()
        for name, spans in groups.items():
            for tensor, axis, offset in spans:
                if tensor.grad is not None:
                    effect = (tensor.detach() * tensor.grad).narrow(axis, offset, len(importance[name]))
                    importance[name] += effect.movedim(axis, 0).reshape(effect.shape[axis], -1).sum(1).abs()
    return {name: score.cpu() for name, score in importance.items()}


def _rounded(width: float, multiple: int) -> int:
    """The nearest multiple, or below it the nearest power of two: a few channels cannot be rounded to 32."""
    if width < multiple:
        return 2 ** round(math.log2(max(width, NARROWEST)))
    return multiple * round(width / multiple)
