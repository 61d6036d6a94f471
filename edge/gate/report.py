"""report.json."""

from typing import Literal

from edge.bundle.manifest import DataFacts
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
    error: str | None = None


class Change(Settings):
    kind: Literal["lost", "gained", "false_alarm"]
    against: tuple[str, ...]  # the FP32 stages that saw it otherwise
    frame: str
    x: float
    y: float
    area: int


class SizeBand(Settings):
    pixels: str
    targets: int
    found: dict[str, int]  # by each stage


class Report(Settings):
    status: Literal["simulated", "verified", "failed"]
    precision: Precision
    target: str
    task: TaskName
    data: DataFacts
    frames: dict[str, int]
    evidence: Literal["sufficient", "insufficient"]
    targets_needed: int
    stages: dict[str, dict[str, int | float | None]]
    checks: list[Check]
    candidates: dict[Precision, Candidate]
    changes: list[Change]
    curves: dict[str, list[CurvePoint]]
    by_size: list[SizeBand]
    speed: Speed | None  # never from a simulation
    layers: dict[str, str]  # as the runtime tells it
    float_layers: dict[str, str]
    graph_bytes: int
    runtime: str
    device: str
    created: str
    advice: list[str]

    @property
    def verdict(self) -> str:
        graph = f"the {self.precision.upper()} {'engine' if self.speed else 'graph'} for {self.target}"
        return {
            "verified": f"Verified: {graph} holds its budgets on this device.",
            "simulated": f"Simulated: {graph} holds its budgets in simulation. It has not run on the device.",
            "failed": f"Failed: {graph} does not hold its budgets.",
        }[self.status]

    @property
    def notes(self) -> list[str]:
        unit, notes = TASKS[self.task].unit, [self.data.caveat]
        if self.evidence == "insufficient":
            have = f"{self.stages['engine'][unit]} {unit}"
            notes.append(
                f"Evidence is insufficient: resolving these budgets takes {self.targets_needed} {unit}, not {have}."
            )
        if self.data.left_out:
            notes.append(f"{self.data.left_out} frames are not counted, since the model has seen them.")
        for precision, candidate in self.candidates.items():
            if precision != self.precision and (candidate.error or candidate.holds_on_tune is False):
                notes.append(candidate.error or f"{precision.upper()} misses the budgets on the tune frames.")
        return [note for note in notes if note]

    def shown(self, value: float) -> str:
        return f"{value:.0f}" if value == int(value) else f"{value:.{TASKS[self.task].decimals}f}"
