"""manifest.json: everything that a device must know about a bundle."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, ValidationError

from edge.data.preprocess import Preprocessing
from edge.errors import EdgeError
from edge.metrics.budgets import Budgets
from edge.metrics.task import TaskName
from edge.settings import Settings, validate
from edge.targets import Precision, Target

FORMAT_VERSION = 3
Role = Literal["tune", "test", "unlabelled"]
Baseline = Literal["reference", "pruned"]
InsideBundle = Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)?\w[\w.-]*$")]


class ModelFacts(Settings):
    name: str
    parameters: int
    multiply_adds: int | None = None  # This is for one engine-sized frame.
    digest: str | None = None
    is_onnx: bool = False


class ValidationFrame(Settings):
    """Frames that share a file are a run of consecutive frames."""

    name: str
    role: Role  # "unlabelled" frames are checked for agreement, beside labelled test frames.
    file: InsideBundle
    recording: str | None = None
    place_in_run: int | None = None  # A still has none.
    fps: PositiveFloat | None = None


class CalibrationTile(Settings):
    name: str
    pixels: str  # This is the frame's digest.
    tile: int
    reason: str


class DataFacts(Settings):
    kind: Literal["labelled", "unlabelled", "demo"]
    sets: tuple[str, ...]
    left_out: int  # The model had been trained or calibrated on this many tune and test frames.
    frame_size: tuple[int, int] | None  # It is None unless all frames share one size.
    test_frames: int | None = None  # Of video, the bundle holds only some of these.
    trained_on: int = 0  # The model was trained on this many unlabelled test frames, which were all that there was.

    @property
    def caveat(self) -> str | None:
        return {
            "demo": "Built on demo data: generated scenes, which say nothing about a real sensor.",
            "unlabelled": "No labels were given: the scores measure agreement with the FP32 reference's own "
            "detections, not accuracy.",
        }.get(self.kind)


class OperatingPoint(Settings):
    """The threshold that `max_false_alarms` chose, and what FP32 does there. Rates are in that budget's unit."""

    threshold: float
    tune_pd: float | None
    tune_false_alarms: float
    test_false_alarms: float  # This is over every test frame, also those that the bundle does not hold.
    test_exposure: float  # The test frames last this many minutes, or are this many frames.


class LongRuns(Settings):
    """What FP32 does on far more of the test video than the bundle holds."""

    frames: int
    scored_frames: int  # The others only fed the history.
    pd: float | None
    false_alarms_per_frame: float
    false_alarms_per_minute: float | None


class Manifest(Settings):
    format: int = FORMAT_VERSION
    target_name: str
    target: Target
    task: TaskName
    input_shape: tuple[int, int, int, int]
    preprocessing: Preprocessing
    threshold: float
    budgets: Budgets
    operating_point: OperatingPoint | None = None
    long_runs: LongRuns | None = None
    # Each graph, fastest first, with its layers that stay above that precision and the reasons.
    graphs: dict[Precision, dict[str, str]] = Field(min_length=1)
    multiply_adds: dict[Precision, dict[Precision, int]] = Field(default_factory=dict)  # By graph, then by precision.
    search_note: str | None = None  # It says what the search for an INT8 graph gave up.
    screened: tuple[Precision, ...] = ()  # These graphs' time depends on the scene. Only format 2 has them.
    models: dict[Baseline, ModelFacts]
    data: DataFacts
    calibration: tuple[CalibrationTile, ...]
    validation: tuple[ValidationFrame, ...]
    # The gate scores at most this many views of each role's frames. Formats 1 and 2 have the plain view only.
    views: dict[Role, PositiveInt] = Field(default_factory=dict)
    files: dict[InsideBundle, str]  # Each has its SHA-256.
    versions: dict[str, str]

    def as_json(self) -> str:
        return self.model_dump_json(indent=1)


def parse_manifest(content: bytes, path: Path) -> Manifest:
    upgrade = f"{path.parent} was built by a newer release of edge. Upgrade edge on this machine"
    try:
        values = json.loads(content)
        is_newer = values["format"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise EdgeError(f"{path} is damaged. Copy or build the bundle again.") from None
    if is_newer:
        raise EdgeError(f"{upgrade}.")
    try:
        return Manifest.model_validate(values)
    except ValidationError as error:
        # A newer release may add a field, or a new choice in one, with no new format.
        unknown = [fault["loc"] for fault in error.errors() if fault["type"] in ("extra_forbidden", "literal_error")]
    if unknown:
        raise EdgeError(f"{upgrade}: this release does not know its `{'.'.join(map(str, unknown[0]))}`.")
    return validate(Manifest, values, path)
