"""report.json."""

from typing import Any, Literal

from edge.bundle.manifest import DataFacts, LongRuns, OperatingPoint
from edge.metrics.changes import ChangeKind
from edge.metrics.checks import Check
from edge.metrics.curve import CurvePoint
from edge.metrics.task import TaskName
from edge.metrics.tasks import TASKS
from edge.runtime.timing import Speed
from edge.settings import Settings
from edge.targets import Precision

STAGE_NAMES = {"reference": "Reference FP32", "pruned": "Pruned FP32", "engine": "Engine"}


class Candidate(Settings):
    """What was learned about one graph while choosing. None means not measured."""

    p50_ms: float | None = None
    holds_on_tune: bool | None = None
    holds_on_test: bool | None = None
    failures: tuple[Check, ...] = ()
    error: str | None = None


class Change(Settings):
    kind: ChangeKind
    against: tuple[str, ...]  # These FP32 stages saw it otherwise.
    frame: str
    view: str
    x: float
    y: float
    area: int


class SizeBand(Settings):
    pixels: str
    targets: int
    found: dict[str, int]  # There is a count for each stage.


class Unchecked(Settings):
    """A budget that only the device can check."""

    name: str
    label: str
    limit: float
    is_floor: bool = False


class Basis(Settings):
    """How much evidence the drift checks rest on."""

    objects: int  # An object counts once in its recording. For camouflage, these are the recordings.
    recordings: int
    views: int


class Hashes(Settings):
    """What was gated."""

    manifest: str
    graph: str
    data: str
    models: dict[str, str | None]


class Answer(Settings):
    question: str
    text: str


class Report(Settings):
    status: Literal["simulated", "verified", "failed"]
    precision: Precision
    target: str
    task: TaskName
    threshold: float
    operating_point: OperatingPoint | None
    long_runs: LongRuns | None = None
    data: DataFacts
    frames: dict[str, int]
    evidence: Literal["sufficient", "insufficient"]
    targets_needed: int
    basis: Basis
    stages: dict[str, dict[str, int | float | None]]
    recordings: list[dict[str, Any]]
    checks: list[Check]
    not_checked: list[Unchecked]
    candidates: dict[Precision, Candidate]
    changes: list[Change]
    dim_changes: list[Change]
    curves: dict[str, list[CurvePoint]]
    by_size: list[SizeBand]
    speed: Speed | None  # A simulation gives none.
    multiply_add_shares: dict[Precision, float] | None  # They are in percent. Formats 1 and 2 do not record them.
    layers: dict[str, str]  # This is what the runtime tells.
    float_layers: dict[str, str]
    graph_bytes: int
    hashes: Hashes
    runtime: str
    device: str
    created: str
    advice: list[str]
    answers: tuple[Answer, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        graph = f"the {self.precision.upper()} {'engine' if self.speed else 'graph'} for {self.target}"
        return {
            "verified": f"Verified: {graph} passes its gate on this device.",
            "simulated": f"Simulated: {graph} passes its gate in simulation. It has not run on the device.",
            "failed": f"Failed: {graph} does not pass its gate.",
        }[self.status]

    @property
    def summary_lines(self) -> list[str]:
        return [self.verdict, *(f"{answer.question} {answer.text}" for answer in self.answers), *self.notes]

    def shown(self, value: float) -> str:
        return f"{value:.0f}" if value == int(value) else f"{value:.{TASKS[self.task].decimals}f}"
