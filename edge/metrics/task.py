"""What a model is for decides how it is scored and what counts as drift."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from pydantic import computed_field

from edge.metrics.budgets import Budgets, DriftBudget
from edge.metrics.components import Detection
from edge.metrics.intervals import percentile_interval, resampled_totals
from edge.settings import Settings

TaskName = Literal["small-target", "camouflage"]
LEAST_EVIDENCE = 20  # a bootstrap over fewer is too sure of itself


@dataclass(frozen=True)
class FrameScore:
    counts: np.ndarray  # what the task adds up over frames
    targets: list[Detection] = field(default_factory=list)
    found: list[bool] = field(default_factory=list)  # for each target
    false_alarms: list[Detection] = field(default_factory=list)


class Check(Settings):
    """One line of the gate."""

    name: str
    label: str
    scope: str = "absolute"  # or "quantization" or "total", with ", unlabelled" for agreement beside labelled data
    value: float
    limit: float
    is_floor: bool = False
    interval: tuple[float, float] | None = None
    needed: int = 0  # targets (frames, for camouflage) that would resolve this budget

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        slack = 1e-9  # a value that sits on its limit passes, whatever rounding did to it
        return self.value >= self.limit - slack if self.is_floor else self.value <= self.limit + slack


class Task(ABC):
    labels: ClassVar[dict[str, str]]  # metrics worth a column; the first picks the best checkpoint
    unit: ClassVar[str]  # the metric that counts how much evidence there is
    decimals: ClassVar[int]

    @abstractmethod
    def score(self, probability: np.ndarray, truth: np.ndarray, threshold: float) -> FrameScore: ...

    @abstractmethod
    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """From summed counts, along the first axis; further axes hold resamples."""

    @abstractmethod
    def compact(self, probability: np.ndarray, threshold: float) -> np.ndarray:
        """A map that scores the same and compresses well."""

    @abstractmethod
    def drift(self, pair: "Comparison", budget: DriftBudget, is_labelled: bool) -> list[Check]: ...

    @abstractmethod
    def floor(self, summary: dict[str, float], budgets: Budgets) -> Check: ...

    def summary(self, scores: Sequence[FrameScore]) -> dict[str, float]:
        totals = np.sum([score.counts for score in scores], axis=0)
        return {name: value.item() for name, value in self.metrics(totals).items()}


class Comparison:
    """A baseline and a candidate, scored on the same frames."""

    def __init__(self, task: Task, baseline: Sequence[FrameScore], candidate: Sequence[FrameScore]) -> None:
        self.task, self.baseline, self.candidate = task, baseline, candidate
        self.before, self.after = task.summary(baseline), task.summary(candidate)
        draws = resampled_totals(*(np.array([score.counts for score in side]) for side in (baseline, candidate)))
        self._draws = [task.metrics(totals) for totals in draws]

    def fall(self, metric: str, limit: float) -> Check:
        check = self._change(metric, "falls by", -1, limit)
        assert check.interval is not None
        # An interval narrows with the square root of the evidence.
        shortfall = ((check.interval[1] - check.interval[0]) / 2 / limit) ** 2 if limit else 0
        needed = max(LEAST_EVIDENCE, int(np.ceil(shortfall * self.before[self.task.unit])))
        return check.model_copy(update={"needed": needed})

    def rise(self, metric: str, allowance: float, share: float = 0) -> Check:
        return self._change(metric, "rises by", 1, max(allowance, share * self.before[metric]))

    def _change(self, metric: str, verb: str, sign: int, limit: float) -> Check:
        return Check(
            name=metric,
            label=f"{self.task.labels.get(metric, 'Number of ' + metric.replace('_', ' '))} {verb}",
            value=sign * (self.after[metric] - self.before[metric]) + 0.0,
            limit=limit,
            interval=percentile_interval(sign * (self._draws[1][metric] - self._draws[0][metric]) + 0.0),
        )


def ratio(part: np.ndarray, whole: np.ndarray, empty: float = 0.0) -> np.ndarray:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), empty)
