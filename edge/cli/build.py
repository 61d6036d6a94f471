"""`edge build` and `edge verify`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Context, Exit, Option

from edge.cli import options
from edge.errors import GateFailed
from edge.progress import say

if TYPE_CHECKING:
    from edge.gate.report import Report

Strict = Annotated[bool, Option("--strict", help="Exit 3 unless verified with sufficient evidence.")]


def build(
    context: Context,
    target: options.Target,
    checkpoint: Annotated[str | None, Option(help="A checkpoint's name or file. [default: cfgmnet-edge]")] = None,
    reference: Annotated[str | None, Option(help="The checkpoint that this one was pruned from.")] = None,
    data: options.Data = None,
    unlabelled: options.Unlabelled = None,
    keep: Annotated[float | None, Option(help="Prune first, to this share of the multiply-adds.")] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    precision: Annotated[str, Option(metavar="auto|int8|fp16|fp32")] = "auto",
    size: options.Size = None,
    threshold: options.Threshold = None,
    window: options.Window = None,
    polarity: options.Polarity = None,
    calibration: Annotated[str, Option(help="A calibration recipe's name or file.")] = "default",
    budget: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Such as quantization.miou=0.3.")] = None,
    min_pd: Annotated[float | None, Option(help="Fail below this Pd, in percent. [default: 50]")] = None,
    min_fps: Annotated[float | None, Option(help="Fail below this frame rate on the device.")] = None,
    max_p99_ms: Annotated[float | None, Option(help="Fail above this latency on the device.")] = None,
    onnx: Annotated[Path | None, Option(help="Your own segmentation network, in place of a checkpoint.")] = None,
    mean: Annotated[str | None, Option(help="For --onnx: one value or R,G,B, on the 0 to 1 scale.")] = None,
    std: Annotated[str | None, Option(help="For --onnx: as --mean.")] = None,
    fit: Annotated[str | None, Option(metavar="resize|native", help="For --onnx: resize, or pad and tile.")] = None,
    output: Annotated[str | None, Option(metavar="logits|probabilities", help="For --onnx: what it gives.")] = None,
    output_name: Annotated[str | None, Option(help="For --onnx: the output to use, if not the first.")] = None,
    task: Annotated[str | None, Option(metavar="small-target|camouflage", help="For --onnx: its metrics.")] = None,
    strict: Strict = False,
    json: options.Json = False,
    out: Annotated[Path | None, Option(help="The bundle to write. [default: bundles/TARGET]")] = None,
) -> None:
    """Calibrate, quantize and gate a model for a target, going as far as this machine can."""
    from edge.pipeline.request import BuildRequest
    from edge.settings import merged, validate

    floors = {"min_pd": min_pd, "min_fps": min_fps, "max_p99_ms": max_p99_ms}
    budgets = merged(context.obj, options.given(floors))
    for setting in budget or []:
        budgets = merged(budgets, _nested(setting))
    statistics = {
        name: options.numbers(text, ",", f"--{name}", "0.45") for name, text in (("mean", mean), ("std", std))
    }
    values = {
        "target": target,
        "out": out or Path("bundles") / Path(target).stem,
        "checkpoint": checkpoint,
        "onnx": onnx,
        "reference": reference,
        "data": data,
        "unlabelled": unlabelled,
        "keep": keep,
        "precision": precision,
        "threshold": threshold,
        "calibration": calibration,
        "budgets": budgets,
        "preprocessing": options.sensor_settings(window, polarity, size),
        "training": options.duration(steps, minutes),
        "foreign": options.given(statistics | {"fit": fit, "output": output, "output_name": output_name, "task": task}),
    }
    request = validate(BuildRequest, options.given(values), "The options")

    from edge.pipeline import build as pipeline

    _finish(*pipeline.build(request), strict, json)


def verify(bundle: options.Bundle, strict: Strict = False, json: options.Json = False) -> None:
    """Compile a bundle on this device, score and time the real engine, and gate it."""
    from edge.bundle.folder import Bundle
    from edge.gate import verify
    from edge.runtime.registry import runtime_for

    opened = Bundle(bundle)
    _finish(verify.verify(opened, runtime_for(opened.manifest.target)), bundle, strict, json)


def _finish(report: "Report", folder: Path, strict: bool, json: bool) -> None:
    from edge.gate.terminal import print_report

    if json:
        print(report.model_dump_json())
        say("\n".join([report.verdict, *report.notes, *report.advice]))
    else:
        print_report(report)
    folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    tell = say if json else lambda line: print(line, flush=True)
    tell(f"Report: {folder / 'report.html'}")
    if report.status == "simulated":
        tell(f"To finish, run `edge deploy {shlex.quote(str(folder))} HOST`, or copy it and run `edge verify` there.")
    if report.status == "failed":
        raise Exit(GateFailed.exit_code)
    if strict and (report.status, report.evidence) != ("verified", "sufficient"):
        raise GateFailed(
            f"--strict wants verified with sufficient evidence, not {report.status} with {report.evidence}."
        )


def _nested(setting: str) -> dict[str, Any]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise BadParameter("write it like quantization.miou=0.3", param_hint="--budget")
    table, dot, name = key.strip().rpartition(".")
    return {table: {name: value}} if dot else {name: value}
