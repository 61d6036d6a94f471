"""`edge compare`."""

import json as json_format
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from edge.cli import options
from edge.cli.evaluate import MOST_ROWS, Graph, Split

if TYPE_CHECKING:
    from edge.gate.differences import Differences

Model = Annotated[str, Argument(help="A checkpoint's name or file, an ONNX file, or a bundle.", show_default=False)]


def compare(
    a: Model,
    b: Model,
    data: options.Data = None,
    empty: options.Empty = None,
    classes: options.Classes = None,
    split: Split = "test",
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
    json: options.Json = False,
) -> None:
    """Score two models on the same frames, and show how B differs from A."""
    from edge.pipeline.compare import compare

    model_options = options.sensor_settings(window, polarity, size)
    model_options |= options.onnx_settings(mean, std, fit, output, output_name, task)
    model_options |= {"graph": graph, "threshold": threshold}
    names = options.class_names(classes)
    result = compare(a, b, data or (), split=split, classes=names, empty=empty or (), **model_options)
    if json:
        print(json_format.dumps(result.as_dict()))
        return
    _print_differences(result)
    _print_changed_frames(result)


def _print_differences(result: "Differences") -> None:
    from edge.gate.terminal import print_table
    from edge.metrics.tasks import TASKS

    task, rows = TASKS[result.task], []
    for name, label in task.columns.items():
        change = result.differences[name]
        if change.difference is None:
            continue
        values = [task.shown(name, value) for value in (change.a, change.b, change.difference)]
        interval = " to ".join(task.shown(name, end) for end in change.interval or ())
        is_better = (change.difference < 0) == (name in task.errors)
        verdict = "B is better" if is_better else "B is worse"
        rows.append([label, *values, interval, verdict if change.is_beyond_noise else "no clear change"])
    print_table(["", f"A: {result.a['model']}", f"B: {result.b['model']}", "B - A", "95% interval", ""], rows)
    if result.recordings == 1:
        print("All the frames come from one recording, so no interval can say how another would go.")


def _print_changed_frames(result: "Differences") -> None:
    from edge.gate.terminal import print_table

    changed = result.changed_frames
    rest = f" These {MOST_ROWS} changed most; --json lists them all." if len(changed) > MOST_ROWS else ""
    print(f"{len(changed)} of {result.frames} frames changed.{rest}", flush=True)
    if not changed:
        return
    if result.task == "camouflage":
        print_table(["Frame", "S-measure"], [[row.frame, f"{row.difference:+.3f}"] for row in changed[:MOST_ROWS]])
        return
    rows = []
    for row in changed[:MOST_ROWS]:
        counts = row.lost, row.gained, row.new_false_alarms, row.removed_false_alarms
        rows.append([row.frame, *map(str, counts), "" if row.difference is None else f"{row.difference:+.1f}"])
    print_table(["Frame", "Lost", "Gained", "New alarms", "Alarms gone", "IoU"], rows)
