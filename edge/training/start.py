"""Works out what a run starts from, and where it may write."""

from pathlib import Path
from typing import Any

from edge import catalog
from edge.errors import EdgeError
from edge.networks.fmnet import FMNet
from edge.settings import changed
from edge.training.checkpoint import SUFFIX, Checkpoint, is_bare_weights, load_weights, read_state_dict
from edge.training.recipe import Recipe
from edge.training.torch_backend import best_device

FINE_TUNING_RATE = 0.2  # of the rate that the checkpoint was trained with
FINE_TUNING_STEPS = 2000
STATE_DICT_RECIPE = "cfgmnet-full"


def starting_point(model: str | None, source: str | None, changes: dict[str, Any]) -> Checkpoint:
    """A recipe with fresh or given weights, or a checkpoint set up for fine-tuning; `changes` edit the recipe."""
    if model is None and source is None:
        known = ", ".join(catalog.names("models"))
        raise EdgeError(f"Say what to train: --from CHECKPOINT, or --model and one of {known}.")
    earlier = Checkpoint.load(source) if source and not is_bare_weights(source) else None
    recipe = earlier.recipe if earlier and not model else catalog.load(Recipe, "models", model or STATE_DICT_RECIPE)
    start = Checkpoint.untrained(changed(recipe if model else for_fine_tuning(recipe, FINE_TUNING_RATE), changes))
    if source:
        path = catalog.find("models", source, SUFFIX)
        load_weights(start.network, read_state_dict(path), path)
    if earlier:
        start.provenance = earlier.provenance
    return start


def load_backbone(start: Checkpoint, path: Path) -> None:
    if not isinstance(start.network, FMNet):
        raise EdgeError("Only FMNet has a backbone to load. Leave --backbone out.")
    backbone = start.network.backbone
    load_weights(backbone, backbone.from_mambavision(read_state_dict(path)), path)


def for_fine_tuning(recipe: Recipe, rate_share: float) -> Recipe:
    """A short run at the final crop size, whatever machine the checkpoint was first trained on."""
    training, phase = recipe.training, recipe.training.phases[-1]
    batch = min(phase.batch, 16 if best_device().type == "cuda" else 4)
    changes = {
        "steps": FINE_TUNING_STEPS,
        "minutes": None,
        "phases": [{"crop": phase.crop, "batch": batch}],
        "learning_rate": training.learning_rate * rate_share,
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
