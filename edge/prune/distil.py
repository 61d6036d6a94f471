"""Prunes a checkpoint, then teaches what is left to follow its parent."""

from pathlib import Path
from typing import Any

from edge.data.samples import Splits, identify
from edge.errors import EdgeError
from edge.networks.cost import multiply_adds
from edge.progress import say
from edge.prune.channels import pruned
from edge.prune.widths import narrowed
from edge.settings import changed
from edge.training.checkpoint import Checkpoint
from edge.training.loop import train
from edge.training.recipe import Recipe
from edge.training.start import for_fine_tuning, with_options

LIGHT_CUT = 0.5  # A cut that keeps more than this share leaves the batch norms' statistics nearly right.


def recipe_keeping(parent: Checkpoint, keep: float, channel_multiple: int) -> Recipe:
    recipe = parent.recipe.model_copy(update={"network": narrowed(parent, keep, channel_multiple)})
    # The deeper the cut, the more there is to learn again.
    return for_fine_tuning(recipe, 1 - 0.8 * keep, _keeps_statistics(parent.recipe, recipe))


def prune_and_distil(
    parent: Checkpoint, recipe: Recipe, training: dict[str, Any], data: Splits, unlabelled: Splits, out: Path
) -> None:
    """`training` holds changes to the recipe's training table."""
    scored = {identity.pixels for identity in identify(data.tune + data.test)} if unlabelled.train else set()
    copies = [identity.pixels in scored for identity in identify(unlabelled.train)]
    unseen = [sample for sample, is_copy in zip(unlabelled.train, copies, strict=True) if not is_copy]
    data = Splits(data.train + unseen, data.tune + unlabelled.tune)
    if not data.train:
        raise EdgeError("Pruning needs frames to fine-tune on. Give --data or --unlabelled.")
    # The sensor is the parent's. How the network reads it is the recipe's.
    reading = {"history": recipe.preprocessing.history, "padding": recipe.preprocessing.padding}
    preprocessing = changed(parent.recipe.preprocessing, reading)
    recipe = with_options(recipe.model_copy(update={"preprocessing": preprocessing}), {"training": training})
    recipe = changed(recipe, {"training": {"freeze_batch_norm": _keeps_statistics(parent.recipe, recipe)}})
    before, after = _cost(parent.recipe), _cost(recipe)
    say(f"Pruning from {before / 1e9:.2f} to {after / 1e9:.2f} G multiply-adds ({after / before:.1%}).")
    train(pruned(parent, recipe, data.train), data, out, parent)


def _keeps_statistics(parent: Recipe, child: Recipe) -> bool:
    """A parent with history has statistics that suit both stills and video, and a user's frames seldom hold both."""
    if not parent.preprocessing.history or child.network.kind != parent.network.kind:
        return False
    return _cost(child) > LIGHT_CUT * _cost(parent)


def _cost(recipe: Recipe) -> int:
    return multiply_adds(recipe.network, recipe.preprocessing.shape)
