"""Works out what a run starts from, and where it may write."""

import copy
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from edge import catalog
from edge.data.preprocess import HISTORY_PLANES
from edge.errors import EdgeError
from edge.networks.cfgmnet import CFGMNetSpec
from edge.networks.fmnet import FMNet
from edge.networks.mixer import MIXER_BOUND
from edge.networks.sparse import SparseSpec
from edge.settings import changed
from edge.training.checkpoint import SUFFIX, Checkpoint, is_bare_weights, load_weights, read_state_dict
from edge.training.recipe import Recipe
from edge.training.torch_backend import best_device

FINE_TUNING_RATE = 0.2  # This is a share of the rate that the checkpoint was trained with.
FROZEN_RATE = 0.25  # A frozen batch norm does not undo a step's change of scale, so its steps are smaller.
FINE_TUNING_STEPS = 2000
PIXELS_IN_A_CPU_BATCH = 4 * 256 * 256
STATE_DICT_RECIPE = "cfgmnet-full"


def starting_point(model: str | None, source: str | None, changes: dict[str, Any]) -> Checkpoint:
    """A recipe with fresh or given weights, or a checkpoint set up for fine-tuning; `changes` edit the recipe."""
    if model is None and source is None:
        known = ", ".join(catalog.names("models"))
        raise EdgeError(f"Say what to train: --from CHECKPOINT, or --model and one of {known}.")
    earlier = Checkpoint.load(source) if source and not is_bare_weights(source) else None
    recipe = earlier.recipe if earlier and not model else catalog.load(Recipe, "models", model or STATE_DICT_RECIPE)
    if not model:
        # Statistics from stills alone do not suit video, and those from video alone do not suit a first frame.
        recipe = for_fine_tuning(recipe, FINE_TUNING_RATE, freeze_batch_norm=recipe.preprocessing.history)
    recipe = with_options(recipe, changes)
    if not source and recipe.training.trained_layers:
        raise EdgeError(f"{model} trains only some layers, so the others need weights. Give --from CHECKPOINT.")
    if not source and recipe.training.freeze_batch_norm:
        raise EdgeError(f"{model} sets freeze_batch_norm, but there are no statistics yet. Give --from CHECKPOINT.")
    if not source:
        return Checkpoint.untrained(recipe)
    path = catalog.find("models", source, SUFFIX)
    weights = read_state_dict(path)
    if isinstance(recipe.network, CFGMNetSpec):  # The weights must go on computing what they did.
        recipe = changed(recipe, {"network": {"bounded_mixers": any(MIXER_BOUND in name for name in weights)}})
    start = Checkpoint.untrained(recipe)
    load_weights(start.network, with_history_planes(weights, start), path)
    if earlier:
        start.provenance = earlier.provenance
    return start


def recipe_to_store(recipe: Recipe, source: str | None) -> Recipe:
    """Fine-tuning inherits a checkpoint's training settings, and those that suit a few layers do not suit them all."""
    if not source or not recipe.training.trained_layers or is_bare_weights(source):
        return recipe
    earlier = Checkpoint.load(source).recipe
    network = recipe.network
    if isinstance(network, SparseSpec) and isinstance(earlier.network, SparseSpec):
        network = network.model_copy(update={"loss": earlier.network.loss})
    return recipe.model_copy(update={"training": earlier.training, "network": network})


def with_options(recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    """Besides the recipe's own keys, the training table may hold `batch`, which goes to every phase."""
    training = dict(changes.get("training", {}))
    if batch := training.pop("batch", None):
        training["phases"] = [phase.model_dump() | {"batch": batch} for phase in recipe.training.phases]
    return changed(recipe, changes | {"training": training})


def with_history_planes(weights: dict[str, Tensor], start: Checkpoint) -> dict[str, Tensor]:
    """Weights that were trained with no history start out by ignoring it."""
    if not start.recipe.preprocessing.history:
        return weights
    widened = dict(weights)
    for name, own in start.network.state_dict().items():
        if name in weights and own.ndim == 4 and (weights[name].shape[1], own.shape[1]) == (1, 1 + HISTORY_PLANES):
            widened[name] = F.pad(weights[name], (0, 0, 0, 0, 0, HISTORY_PLANES))
    return widened


def ignoring_history(start: Checkpoint) -> Checkpoint:
    """A copy that treats every frame as a still. Training on stills leaves it so, since their history is all 0."""
    blind = copy.deepcopy(start)
    still_weights = start.recipe.network.build(1).state_dict()
    for name, weights in blind.network.state_dict().items():
        if weights.shape != still_weights[name].shape:
            weights[:, -HISTORY_PLANES:] = 0
    return blind


def load_backbone(start: Checkpoint, path: Path) -> None:
    if not isinstance(start.network, FMNet):
        raise EdgeError("Only FMNet has a backbone to load. Leave --backbone out.")
    backbone = start.network.backbone
    load_weights(backbone, backbone.from_mambavision(read_state_dict(path)), path)


def for_fine_tuning(recipe: Recipe, rate_share: float, freeze_batch_norm: bool) -> Recipe:
    """A short run at the final crop size, whatever machine the checkpoint was first trained on."""
    training, phase = recipe.training, recipe.training.phases[-1]
    affordable = 16 if best_device().type == "cuda" else max(4, PIXELS_IN_A_CPU_BATCH // phase.crop**2)
    batch = min(phase.batch, affordable)
    unfrozen_rate = training.learning_rate / (FROZEN_RATE if training.freeze_batch_norm else 1)
    changes = {
        "steps": FINE_TUNING_STEPS,
        "minutes": None,
        "phases": [{"crop": phase.crop, "batch": batch}],
        "learning_rate": unfrozen_rate * rate_share * (FROZEN_RATE if freeze_batch_norm else 1),
        "freeze_batch_norm": freeze_batch_norm,
        "trained_layers": (),
        "compile": False,
        "evaluations": 4,
    }
    return changed(recipe, {"training": changes})


def check_output(out: Path, source: str | None, overwrite: bool) -> None:
    if out.suffix != SUFFIX or out.is_dir():
        raise EdgeError(f"{out} cannot be a checkpoint. Give --out a file name that ends in {SUFFIX}.")
    if source and out.exists() and out.samefile(catalog.find("models", source, SUFFIX)):
        raise EdgeError(f"{out} is this command's input. Give --out another name.")
    if out.exists() and not overwrite:
        raise EdgeError(f"{out} exists. Give --out another name, or add --overwrite.")
    out.parent.mkdir(parents=True, exist_ok=True)
