"""Structured pruning: ranks each width group's channels, and rebuilds the network without the weakest."""

import copy
import math

import torch
from torch import Tensor
from torch.utils.data import default_collate

from edge.data.samples import Sample, runs
from edge.errors import EdgeError
from edge.networks.base import Network
from edge.networks.cfgmnet import CFGMNetSpec
from edge.networks.mixer import MIXER_BOUND
from edge.networks.sparse import INHERITED_FROM_DENSE_PARENT, SparseSpec
from edge.progress import tracked
from edge.training.checkpoint import Checkpoint
from edge.training.crops import Crops
from edge.training.recipe import Recipe
from edge.training.scenes import Scenes
from edge.training.start import with_history_planes
from edge.training.torch_backend import best_device

RANKING_CROPS, RANKING_SIZE, RANKING_RUN = 24, 128, 30


def pruned(parent: Checkpoint, recipe: Recipe, samples: list[Sample]) -> Checkpoint:
    """The parent cut down to `recipe`'s network, not yet fine-tuned."""
    wanted, available = recipe.network, parent.recipe.network
    widths = wanted.widths
    inherited: tuple[str, ...] = ("",)  # Weights whose names start with one of these come from the parent.
    if isinstance(wanted, SparseSpec) and isinstance(available, CFGMNetSpec):
        widths, inherited = wanted.widths_in_dense_parent(), INHERITED_FROM_DENSE_PARENT
    elif wanted.kind != available.kind:
        raise EdgeError(f"The recipe is for {wanted.kind} but the checkpoint is {available.kind}. Pick another.")
    child = Checkpoint.untrained(recipe)
    child.provenance = parent.provenance
    importance = channel_importance(parent, samples)
    kept = {name: score.argsort(descending=True)[: widths.get(name)] for name, score in importance.items()}
    weights = with_history_planes(sliced_weights(parent.network, available.widths, kept), child)
    for name, tensor in child.network.state_dict().items():
        is_new = not name.startswith(inherited) or (MIXER_BOUND in name and name not in weights)
        if name in weights and weights[name].shape == tensor.shape and not is_new:
            tensor.copy_(weights[name])
        elif wanted.kind == available.kind and not is_new:
            raise EdgeError(f"The recipe's {name} is not a part of the checkpoint's. Pruning can only remove.")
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
    # Reading every video for a few crops would take long, so only the start of some recordings is used.
    all_runs = runs(samples)
    some_runs = all_runs[:: math.ceil(len(all_runs) / RANKING_CROPS)]
    scenes = Scenes([sample for run in some_runs for sample in run[:RANKING_RUN]], recipe.preprocessing)
    crops, groups = Crops(scenes, recipe.preprocessing, recipe.training, size), network.width_groups()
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
