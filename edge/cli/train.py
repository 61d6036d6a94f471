"""`edge train` and `edge prune`."""

from pathlib import Path
from typing import Annotated, Any

from edge.cli import options
from edge.cli.options import MODEL, OUTPUT, TRAINING, option
from edge.errors import EdgeError

Out = Annotated[Path, option(OUTPUT, "The checkpoint to write (.safetensors).", show_default=False)]
Batch = Annotated[
    int | None, option(TRAINING, "Crops in each step. [default: suits the recipe and the machine]", metavar="N", min=1)
]
LearningRate = Annotated[
    float | None, option(TRAINING, "The highest learning rate. [default: from the recipe]", metavar="RATE")
]


def train(
    out: Out,
    data: options.Data = None,
    empty: options.Empty = None,
    classes: options.Classes = None,
    model: Annotated[str | None, option(MODEL, "A recipe's name or file.")] = None,
    source: Annotated[str | None, option(MODEL, "A checkpoint or state dict to start from.", "--from")] = None,
    backbone: Annotated[Path | None, option(MODEL, "For FMNet: MambaVision weights to start from.")] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    batch: Batch = None,
    learning_rate: LearningRate = None,
    seed: Annotated[int | None, option(TRAINING, "Replaces the recipe's seed.", min=0)] = None,
    window: options.Window = None,
    polarity: options.Polarity = None,
    half: Annotated[bool, option(OUTPUT, "Store the weights as FP16, at half the size.", "--half")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a network. The same command resumes an interrupted run."""
    from edge.data.datasets import load_datasets
    from edge.training import loop, start

    if not data:
        raise EdgeError("Training needs labelled frames. Give --data.")
    start.check_output(out, source, overwrite)
    training = _training(steps, minutes, batch, learning_rate) | options.given({"seed": seed})
    changes = {"training": training, "preprocessing": options.sensor_settings(window, polarity)}
    checkpoint = start.starting_point(model, source, changes)
    if backbone:
        start.load_backbone(checkpoint, backbone)
    frames = load_datasets(data, options.class_names(classes), empty or ())
    loop.train(checkpoint, frames, out, half=half, stored_recipe=start.recipe_to_store(checkpoint.recipe, source))


def prune(
    checkpoint: Annotated[str, option(MODEL, "The parent: a checkpoint's name or file.", show_default=False)],
    out: Out,
    data: options.Data = None,
    unlabelled: options.Unlabelled = None,
    empty: options.Empty = None,
    classes: options.Classes = None,
    target: options.Target = "cpu",
    keep: Annotated[float, option(MODEL, "The share of multiply-adds to keep.", min=0, max=1)] = 0.05,
    model: Annotated[str | None, option(MODEL, "A recipe whose widths and training replace --keep.")] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    batch: Batch = None,
    learning_rate: LearningRate = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Remove channels, then fine-tune with distillation from the parent."""
    from edge import catalog
    from edge.data.datasets import load_datasets
    from edge.data.unlabelled import load_unlabelled, split_unlabelled
    from edge.prune.distil import prune_and_distil, recipe_keeping
    from edge.targets import Target
    from edge.training import start
    from edge.training.checkpoint import Checkpoint
    from edge.training.recipe import Recipe

    start.check_output(out, checkpoint, overwrite)
    parent, profile = Checkpoint.load(checkpoint), catalog.load(Target, "targets", target)
    with_labels = load_datasets(data or [], options.class_names(classes), empty or ())
    without_labels = split_unlabelled(load_unlabelled(unlabelled or []), bool(data))
    recipe = catalog.load(Recipe, "models", model) if model else recipe_keeping(parent, keep, profile.channel_multiple)
    prune_and_distil(parent, recipe, _training(steps, minutes, batch, learning_rate), with_labels, without_labels, out)


def _training(steps: int | None, minutes: float | None, batch: int | None, rate: float | None) -> dict[str, Any]:
    return options.duration(steps, minutes) | options.given({"batch": batch, "learning_rate": rate})
