"""`edge eval`."""

import json as json_format
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from edge.cli import options
from edge.errors import EdgeError
from edge.progress import say

if TYPE_CHECKING:
    from edge.metrics.task import TaskName
    from edge.runtime.predictor import Predictor


def evaluate(
    model: options.Model,
    data: options.Data = None,
    split: Annotated[Literal["test", "tune", "train", "all"], Option(help="The frames to score.")] = "test",
    snr: Annotated[str | None, Option(metavar="DB,...", help="Also score under noise, such as 20,15,10,5.")] = None,
    curve: Annotated[bool, Option("--curve", help="Also print Pd against Fa.")] = False,
    graph: Annotated[
        str | None, Option(metavar="int8|fp16|fp32", help="A bundle's graph, if not the chosen one.")
    ] = None,
    threshold: options.Threshold = None,
    size: options.Size = None,
    window: options.Window = None,
    polarity: options.Polarity = None,
    json: options.Json = False,
) -> None:
    """Score a checkpoint or a bundle on labelled frames."""
    from edge.data.datasets import load_datasets
    from edge.data.samples import identify
    from edge.gate import scoring
    from edge.gate.terminal import print_metrics, print_table
    from edge.metrics.tasks import TASKS

    if not data:
        raise EdgeError("Scoring needs labelled frames. Give --data.")
    splits, levels = load_datasets(data), options.numbers(snr, ",", "--snr", "20,15,10,5") or ()
    samples = splits.train + splits.tune + splits.test if split == "all" else getattr(splits, split)
    if not samples:
        raise EdgeError(f"The data has no {split} frames. Use --split all.")
    pixels = [identity.pixels for identity in identify(samples)]
    if Path(model).is_dir():
        predictor, task, facts = _open_bundle(Path(model), graph, options.sensor_settings(window, polarity))
    else:
        predictor, task, facts = _open_checkpoint(model, pixels, options.sensor_settings(window, polarity, size))
    predictor.threshold = threshold or predictor.threshold
    say(f"Scoring {len(samples)} frames (--split {split}).")
    clean = scoring.evaluate(predictor, TASKS[task], samples)
    noisy = {f"{level:g}": scoring.evaluate(predictor, TASKS[task], samples, level) for level in levels}
    if json:
        print(json_format.dumps({**clean, "frames": len(samples), **facts} | ({"snr": noisy} if noisy else {})))
        return
    print_metrics(TASKS[task], {"Clean": clean} | {f"{level} dB": metrics for level, metrics in noisy.items()})
    if curve and "curve" in clean:
        rows = [[f"{point[key]:.2f}" for key in ("threshold", "pd", "fa")] for point in clean["curve"]]
        print_table(["Threshold", "Pd", "Fa"], rows)


def _open_bundle(
    path: Path, graph: str | None, changes: dict[str, Any]
) -> tuple["Predictor", "TaskName", dict[str, Any]]:
    from edge.bundle.engines import Engines
    from edge.bundle.folder import Bundle
    from edge.runtime.registry import NotTheTarget, runtime_for
    from edge.settings import changed

    bundle = Bundle(path)
    manifest, wanted = bundle.manifest, graph or bundle.last_report()["precision"]
    precision = next((precision for precision in manifest.graphs if precision == wanted), None)
    if precision is None:
        raise EdgeError(f"{path} has no {wanted} graph. Use --graph {' or '.join(manifest.graphs)}.")
    try:
        runtime = runtime_for(manifest.target)
    except NotTheTarget:
        from edge.pipeline.build import runtime_or_simulation

        runtime = runtime_or_simulation(manifest.target)
        say(f"This machine is not {manifest.target_name}: these scores are simulated.")
    bundle.warn_if_demo()
    predictor = Engines(bundle, runtime).predictor(precision)
    predictor.preprocessing = changed(predictor.preprocessing, changes)
    return predictor, manifest.task, {"precision": precision, "simulated": runtime.is_simulated}


def _open_checkpoint(
    name: str, pixels: list[str], changes: dict[str, Any]
) -> tuple["Predictor", "TaskName", dict[str, Any]]:
    from edge.training.checkpoint import Checkpoint
    from edge.training.torch_backend import torch_predictor

    checkpoint = Checkpoint.load(name)
    recipe, trained_on = checkpoint.recipe, set(checkpoint.provenance.trained_on)
    if seen := sum(digest in trained_on for digest in pixels):
        say(f"The checkpoint was trained on {seen} of these frames.")
    preprocessing = recipe.preprocessing.adapted(changes, checkpoint.network.size_multiple)
    return torch_predictor(checkpoint.network, preprocessing, recipe.threshold), recipe.task, {"trained_on": seen}
