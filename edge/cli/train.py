"""`edge train` and `edge prune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from edge.cli import options
from edge.errors import EdgeError

Out = Annotated[Path, Option(help="The checkpoint to write (.safetensors).", show_default=False)]


def train(
    out: Out,
    data: options.Data = None,
    model: Annotated[str | None, Option(help="A recipe's name or file.")] = None,
    source: Annotated[str | None, Option("--from", help="A checkpoint or state dict to start from.")] = None,
    backbone: Annotated[Path | None, Option(help="For FMNet: MambaVision weights to start from.")] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    seed: Annotated[int | None, Option(min=0, help="Replaces the recipe's seed.")] = None,
    window: options.Window = None,
    polarity: options.Polarity = None,
    half: Annotated[bool, Option("--half", help="Store the weights as FP16, at half the size.")] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a network. The same command resumes an interrupted run."""
    from edge.data.datasets import load_datasets
    from edge.training import loop, start

    if not data:
        raise EdgeError("Training needs labelled frames. Give --data.")
    start.check_output(out, source, overwrite)
    training = options.duration(steps, minutes) | ({} if seed is None else {"seed": seed})
    changes = {"training": training, "preprocessing": options.sensor_settings(window, polarity)}
    checkpoint = start.starting_point(model, source, changes)
    if backbone:
        start.load_backbone(checkpoint, backbone)
    loop.train(checkpoint, load_datasets(data), out, half=half)


def prune(
    checkpoint: Annotated[str, Option(help="The parent: a checkpoint's name or file.", show_default=False)],
    out: Out,
    data: options.Data = None,
    unlabelled: options.Unlabelled = None,
    target: options.Target = "cpu",
    keep: Annotated[float, Option(min=0, max=1, help="The share of multiply-adds to keep.")] = 0.05,
    model: Annotated[str | None, Option(help="A recipe whose widths and training replace --keep.")] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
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
    frames = load_datasets(data or []), split_unlabelled(load_unlabelled(unlabelled or []), bool(data))
    recipe = catalog.load(Recipe, "models", model) if model else recipe_keeping(parent, keep, profile.channel_multiple)
    prune_and_distil(parent, recipe, options.duration(steps, minutes), *frames, out)
