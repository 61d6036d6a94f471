"""manifest.json: everything that a device must know about a bundle."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from edge.data.preprocess import Preprocessing
from edge.metrics.budgets import Budgets
from edge.metrics.task import TaskName
from edge.settings import Settings
from edge.targets import Precision, Target

FORMAT_VERSION = 2
Role = Literal["tune", "test", "unlabelled"]
InsideBundle = Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)?\w[\w.-]*$")]


class ModelFacts(Settings):
    name: str
    parameters: int
    multiply_adds: int | None = None  # for one engine-sized frame


class ValidationFrame(Settings):
    name: str
    role: Role  # "unlabelled" frames are checked for agreement, beside labelled test frames
    file: InsideBundle


class CalibrationTile(Settings):
    name: str
    pixels: str  # the frame's digest
    tile: int
    reason: str


class DataFacts(Settings):
    kind: Literal["labelled", "unlabelled", "demo"]
    sets: tuple[str, ...]
    left_out: int  # tune and test frames that the model had been trained or calibrated on
    frame_size: tuple[int, int] | None  # if all frames share one

    @property
    def caveat(self) -> str | None:
        return {
            "demo": "Built on demo data: generated scenes, which say nothing about a real sensor.",
            "unlabelled": "No masks were given: the scores measure agreement with the FP32 reference's own "
            "detections, not accuracy.",
        }.get(self.kind)


class Manifest(Settings):
    format: int = FORMAT_VERSION
    target_name: str
    target: Target
    task: TaskName
    input_shape: tuple[int, int, int, int]  # float32: (levels / 255 - mean) / std
    preprocessing: Preprocessing
    threshold: float
    budgets: Budgets
    # Each graph, fastest first, with its layers that stay above that precision and the reasons.
    graphs: dict[Precision, dict[str, str]] = Field(min_length=1)
    screened: tuple[Precision, ...] = ()  # the graphs whose time depends on the scene; not in format 1
    models: dict[Literal["reference", "pruned"], ModelFacts]
    data: DataFacts
    calibration: tuple[CalibrationTile, ...]
    validation: tuple[ValidationFrame, ...]
    files: dict[InsideBundle, str]  # SHA-256
    versions: dict[str, str]

    def as_json(self) -> str:
        """In the oldest format that holds it, so that a device is upgraded only when it gains by it."""
        if self.screened:
            return self.model_dump_json(indent=1)
        return self.model_copy(update={"format": 1}).model_dump_json(indent=1, exclude={"screened"})
