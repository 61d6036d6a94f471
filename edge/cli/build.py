"""`edge build` and `edge verify`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Context, Exit

from edge.cli import options
from edge.cli.command import is_typed
from edge.cli.options import DETECTION, GATE, MODEL, ONNX, OUTPUT, TRAINING, option
from edge.errors import GateFailed
from edge.progress import say

if TYPE_CHECKING:
    from edge.gate.report import Report

Strict = Annotated[bool, option(GATE, "Exit 3 unless verified with sufficient evidence.", "--strict")]
FLOORS = ("min_pd", "min_fps", "max_p99_ms", "max_false_alarms")


def build(
    context: Context,
    target: options.Target,
    checkpoint: Annotated[str | None, option(MODEL, "A checkpoint's name or file. [default: cfgmnet-edge]")] = None,
    reference: Annotated[str | None, option(MODEL, "The checkpoint that this one was pruned from.")] = None,
    precision: Annotated[
        str, option(MODEL, "With auto, the fastest that passes.", metavar="auto|int8|fp16|fp32")
    ] = "auto",
    calibration: Annotated[str, option(MODEL, "A calibration recipe's name or file.")] = "default",
    data: options.Data = None,
    classes: options.Classes = None,
    empty: options.Empty = None,
    unlabelled: options.Unlabelled = None,
    size: options.Size = None,
    window: options.Window = None,
    polarity: options.Polarity = None,
    threshold: options.Threshold = None,
    max_false_alarms: Annotated[
        str | None, option(DETECTION, "Choose the threshold that keeps to this rate.", metavar="N/min|N/frame")
    ] = None,
    min_pd: Annotated[float | None, option(GATE, "Fail below this Pd, in percent. [default: 50]")] = None,
    min_fps: Annotated[float | None, option(GATE, "Fail below this frame rate on the device.")] = None,
    max_p99_ms: Annotated[float | None, option(GATE, "Fail above this latency on the device.")] = None,
    budget: Annotated[list[str] | None, option(GATE, "Such as quantization.miou=0.3.", metavar="KEY=VALUE")] = None,
    strict: Strict = False,
    keep: Annotated[float | None, option(TRAINING, "Prune first, to this share of the multiply-adds.")] = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    onnx: Annotated[Path | None, option(ONNX, "Your own segmentation network, in place of a checkpoint.")] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    fit: options.Fit = None,
    output: options.Output = None,
    output_name: options.OutputName = None,
    task: options.Task = None,
    out: Annotated[Path | None, option(OUTPUT, "The bundle to write. [default: bundles/TARGET]")] = None,
    json: options.Json = False,
) -> None:
    """Calibrate, quantize and gate a model for a target, going as far as this machine can."""
    from edge import api

    result = api.build(
        target,
        out=out,
        checkpoint=checkpoint,
        reference=reference,
        data=data or (),
        unlabelled=unlabelled or (),
        empty=empty or (),
        classes=options.class_names(classes),
        precision=precision,  # type: ignore[arg-type]
        calibration=calibration,
        keep=keep,
        threshold=threshold,
        budgets=_budgets(context),
        onnx=onnx,
        **options.duration(steps, minutes),
        **options.sensor_settings(window, polarity, size),
        **options.onnx_settings(mean, std, fit, output, output_name, task),
    )
    _finish(result.report, result.bundle, strict, json)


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
        say("\n".join(report.summary_lines))
    else:
        print_report(report)
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    tell = say if json else functools.partial(print, flush=True)
    tell(f"Report: {folder / 'report.html'}")
    if report.status == "failed":
        raise Exit(GateFailed.exit_code)
    if strict and (report.status, report.evidence) != ("verified", "sufficient"):
        raise GateFailed(
            f"--strict wants verified with sufficient evidence, not {report.status} with {report.evidence}."
        )


def _budgets(context: Context) -> dict[str, Any]:
    """Merges the budgets key by key: edge.toml's [budgets], then its options, then the command line's."""
    from edge.settings import merged

    values = context.params
    typed = {name for name in values if is_typed(context, name)}
    stored = {name: values[name] for name in FLOORS if name not in typed}
    layers = [
        options.given(stored),
        *map(_nested, (context.default_map or {}).get("budget", [])),
        {"max_false_alarms": None} if "threshold" in typed else {},
        {name: values[name] for name in FLOORS if name in typed},
        *map(_nested, values["budget"] if "budget" in typed else []),
    ]
    return functools.reduce(merged, layers, context.obj)


def _nested(setting: str) -> dict[str, Any]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise BadParameter("write it like quantization.miou=0.3", param_hint="--budget")
    table, dot, name = key.strip().rpartition(".")
    return {table: {name: value}} if dot else {name: value}
