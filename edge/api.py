"""What the commands do, as Python functions. Bad input raises `EdgeError`, which names the cause and the fix."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from edge.data.preprocess import Polarity
from edge.metrics.task import TaskName
from edge.pipeline.compare import Differences, compare
from edge.pipeline.evaluate import Evaluation, evaluate
from edge.pipeline.request import BuildRequest, BuildResult
from edge.pipeline.subjects import Paths
from edge.settings import merged, validate
from edge.targets import Precision

__all__ = ["BuildResult", "Differences", "Evaluation", "build", "compare", "evaluate"]


def build(
    target: str | Path,
    *,
    out: str | Path | None = None,
    checkpoint: str | Path | None = None,
    reference: str | Path | None = None,
    data: Paths = (),
    unlabelled: Paths = (),
    empty: Paths = (),
    classes: str | Sequence[str] = (),
    precision: Literal["auto"] | Precision = "auto",
    calibration: str | Path = "default",
    keep: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    size: tuple[int, int] | None = None,
    window: tuple[float, float] | None = None,
    polarity: Polarity | None = None,
    threshold: float | None = None,
    max_false_alarms: str | None = None,
    budgets: Mapping[str, Any] | None = None,
    onnx: str | Path | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    fit: Literal["resize", "native"] | None = None,
    output: Literal["logits", "probabilities"] | None = None,
    output_name: str | None = None,
    task: TaskName | None = None,
) -> BuildResult:
    """Calibrates, quantizes and gates a model for a target, and writes a bundle, as `edge build` does.

    Each keyword is the option of the same name. `size` is (width, height). `budgets` has the form of the
    `[budgets]` table, such as `{"min_fps": 30, "quantization": {"miou": 0.3}}`. No `edge.toml` is read.

    A failed gate raises nothing: the result's `report.status` is then "failed", and its `bundle` is `<out>.failed`.
    """
    values = {
        "target": str(target),
        "out": out or Path("bundles") / Path(target).stem,
        "checkpoint": checkpoint and str(checkpoint),
        "reference": reference and str(reference),
        "data": data,
        "unlabelled": unlabelled,
        "empty": empty,
        "classes": classes,
        "precision": precision,
        "calibration": str(calibration),
        "keep": keep,
        "duration": _given(steps=steps, minutes=minutes),
        "sensor": _given(size=size, window=window, polarity=polarity),
        "threshold": threshold,
        "budgets": merged(dict(budgets or {}), _given(max_false_alarms=max_false_alarms)),
        "onnx": onnx,
        "onnx_options": _given(mean=mean, std=std, fit=fit, output=output, output_name=output_name, task=task),
    }
    request = validate(BuildRequest, values, "The options")

    from edge.pipeline import build as pipeline  # This loads the desktop's libraries, which a device lacks.

    return pipeline.build(request)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
