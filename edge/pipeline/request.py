"""What a user asks of `edge build`, and what comes back."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from edge.data.preprocess import Polarity
from edge.gate.report import Report
from edge.metrics.budgets import Budgets
from edge.metrics.task import TaskName
from edge.settings import ONE_OR_SEVERAL, Settings
from edge.targets import Precision

DEFAULT_CHECKPOINT = "cfgmnet-edge"


class Changes(Settings):
    """Options that replace a model's own settings, but only where the user gave them."""

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class SensorOptions(Changes):
    size: tuple[PositiveInt, PositiveInt] | None = None
    window: tuple[float, float] | None = None
    polarity: Polarity | None = None


class OnnxOptions(Changes):
    mean: Annotated[tuple[float, ...], ONE_OR_SEVERAL] = Field(default=(0.0,), min_length=1)
    std: Annotated[tuple[PositiveFloat, ...], ONE_OR_SEVERAL] = Field(default=(1.0,), min_length=1)
    fit: Literal["resize", "native"] = "resize"
    output: Literal["logits", "probabilities"] | None = None  # If unset, the model's values decide.
    output_name: str | None = None
    task: TaskName = "small-target"


class Duration(Changes):
    """How long to fine-tune after pruning."""

    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None


class BuildRequest(Settings):
    target: str
    out: Path
    checkpoint: str | None = None
    onnx: Path | None = None
    reference: str | None = None
    data: Annotated[tuple[Path, ...], ONE_OR_SEVERAL] = ()
    unlabelled: Annotated[tuple[Path, ...], ONE_OR_SEVERAL] = ()
    empty: Annotated[tuple[Path, ...], ONE_OR_SEVERAL] = ()
    classes: Annotated[tuple[str, ...], ONE_OR_SEVERAL] = ()
    keep: float | None = Field(default=None, gt=0, le=1)
    precision: Literal["auto", Precision] = "auto"
    threshold: float | None = Field(default=None, gt=0, lt=1)
    calibration: str = "default"
    budgets: Budgets = Budgets()
    sensor: SensorOptions = SensorOptions()
    duration: Duration = Duration()
    onnx_options: OnnxOptions = OnnxOptions()

    @model_validator(mode="after")
    def _has_no_rival_options(self) -> "BuildRequest":
        if self.onnx and (self.checkpoint or self.keep):
            raise ValueError("--onnx goes with neither --checkpoint nor --keep")
        if self.onnx is None and self.onnx_options.given():
            option = next(iter(self.onnx_options.given())).replace("_", "-")
            raise ValueError(f"--{option} describes an --onnx model, so leave it out")
        if self.threshold and self.budgets.max_false_alarms:
            raise ValueError("--max-false-alarms chooses the threshold, so leave --threshold out")
        if self.duration.steps and self.duration.minutes:
            raise ValueError("give --steps or --minutes, not both")
        return self


class BuildResult(NamedTuple):
    report: Report
    bundle: Path  # This is the folder that was asked for or, if the gate failed, its `.failed` twin.
