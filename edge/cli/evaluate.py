"""`edge eval`."""

import json as json_format
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from edge.cli import options

if TYPE_CHECKING:
    from edge.gate.evaluation import Evaluation

MOST_ROWS = 10
Split = Annotated[Literal["test", "tune", "train", "all"], options.option(options.DATA, "The frames to score.")]
Graph = Annotated[
    str | None, options.option(options.MODEL, "A bundle's graph, if not the chosen one.", metavar="int8|fp16|fp32")
]
Snr = Annotated[
    str | None, options.option(options.DATA, "Also score under noise, such as 20,15,10,5.", metavar="DB,...")
]
ShowCurve = Annotated[bool, options.option(options.OUTPUT, "Also print Pd against false alarms.", "--curve")]
Page = Annotated[
    Path | None,
    options.option(options.OUTPUT, "Write a page with pictures of the misses and false alarms.", metavar="FILE.html"),
]


def evaluate(
    model: options.Model,
    data: options.Data = None,
    empty: options.Empty = None,
    classes: options.Classes = None,
    split: Split = "test",
    snr: Snr = None,
    graph: Graph = None,
    threshold: options.Threshold = None,
    size: options.Size = None,
    window: options.Window = None,
    polarity: options.Polarity = None,
    mean: options.Mean = None,
    std: options.Std = None,
    fit: options.Fit = None,
    output: options.Output = None,
    output_name: options.OutputName = None,
    task: options.Task = None,
    curve: ShowCurve = False,
    report: Page = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Score a checkpoint, an ONNX file or a bundle on labelled frames."""
    from edge.pipeline.evaluate import evaluate

    evaluation = evaluate(
        model,
        data or (),
        split=split,
        classes=options.class_names(classes),
        empty=empty or (),
        snr=options.numbers(snr, ",", "--snr", "20,15,10,5") or (),
        report=report,
        overwrite=overwrite,
        graph=graph,
        threshold=threshold,
        **options.sensor_settings(window, polarity, size),
        **options.onnx_settings(mean, std, fit, output, output_name, task),
    )
    if json:
        print(json_format.dumps(evaluation.as_dict()))
        return
    _print_scores(evaluation)
    if curve and evaluation.curve:
        _print_curve(evaluation)


def _print_scores(evaluation: "Evaluation") -> None:
    from edge.gate.answers import evaluation_answers
    from edge.gate.terminal import print_answers, print_metrics
    from edge.metrics.tasks import TASKS

    task, recordings = TASKS[evaluation.task], evaluation.recordings
    if len(recordings) > 1:
        heading = f"The worst {MOST_ROWS} of {len(recordings)}" if len(recordings) > MOST_ROWS else "Worst first"
        print_metrics(task, {row["name"]: row for row in recordings[:MOST_ROWS]}, heading, task.row_columns)
    noisy = {f"{decibels} dB": each.metrics for decibels, each in evaluation.snr.items()}
    print_metrics(task, {"Clean" if noisy else "All frames": evaluation.metrics} | noisy)
    print_answers(evaluation_answers(evaluation))


def _print_curve(evaluation: "Evaluation") -> None:
    from edge.gate.terminal import print_table
    from edge.metrics.tasks import TASKS

    task, points = TASKS[evaluation.task], [point.model_dump() for point in evaluation.curve]
    names = [name for name in task.columns if points[0].get(name) is not None]
    rows = [[f"{point['threshold']:g}", *(task.shown(name, point[name]) for name in names)] for point in points]
    print()
    print_table(["Threshold", *(task.columns[name] for name in names)], rows)
