"""What a model is for decides how it is scored and what counts as drift."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from edge.data.labels import Truth
from edge.metrics.budgets import Budgets, DriftBudget
from edge.metrics.checks import Check
from edge.metrics.components import Detection

if TYPE_CHECKING:
    from edge.metrics.comparison import Comparison

TaskName = Literal["small-target", "camouflage"]
Summary = dict[str, float | None]  # A metric that the labels cannot give is None.


@dataclass(frozen=True)
class FrameScore:
    counts: tuple[float, ...]  # The task's own named tuple, which adds up over frames.
    targets: list[Detection] = field(default_factory=list)
    found: list[bool] = field(default_factory=list)  # There is one for each target.
    false_alarms: list[Detection] = field(default_factory=list)
    detections: list[Detection] = field(default_factory=list)
    track_ids: frozenset[int] = frozenset()  # The labels may say which objects the targets are.


class Task(ABC):
    labels: ClassVar[dict[str, str]]  # These are the field's usual metrics. The first picks the best checkpoint.
    columns: ClassVar[dict[str, str]]  # A table of scores has these.
    row_columns: ClassVar[tuple[str, ...]]  # A table with a row for each recording has these.
    errors: ClassVar[tuple[str, ...]]  # In these columns, lower is better.
    meanings: ClassVar[dict[str, str]]  # The pages define each metric with these words.
    unit: ClassVar[str]  # This metric counts how much evidence there is.
    tallies: ClassVar[tuple[str, ...]]  # These metrics are whole numbers.
    decimals: ClassVar[int]

    @abstractmethod
    def score(self, probability: np.ndarray, truth: Truth, threshold: float, fps: float | None = None) -> FrameScore:
        """Scores one frame. `fps` is the rate of the video that it comes from, if any."""

    @abstractmethod
    def metrics(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        """The counts lie along the first axis, and further axes hold resamples. NaN marks what cannot be known."""

    @abstractmethod
    def compact(self, probability: np.ndarray, floor: float) -> np.ndarray:
        """Returns a map that compresses well, and scores the same at any threshold from `floor` up."""

    @abstractmethod
    def drift(self, pair: "Comparison", budget: DriftBudget, is_labelled: bool) -> list[Check]:
        """Holds the change from the baseline to the candidate against a budget."""

    @abstractmethod
    def blindness_floor(self, summary: Summary, budgets: Budgets) -> Check:
        """A blind engine must not pass by matching a blind reference."""

    @abstractmethod
    def rank(self, summary: Summary) -> tuple[float, ...]:
        """Sorting by this puts the worst first."""

    @abstractmethod
    def flooding_floors(self, scores: Sequence[FrameScore], budgets: Budgets, is_labelled: bool) -> list[Check]:
        """An engine that fires everywhere must not pass by matching its reference either."""

    def summary(self, scores: Sequence[FrameScore]) -> Summary:
        metrics = self.metrics(np.sum([score.counts for score in scores], axis=0, dtype=float))
        known = {name: float(value) for name, value in metrics.items() if not math.isnan(value)}
        whole = {name: round(known[name]) for name in self.tallies}
        return dict.fromkeys(metrics) | known | whole

    def shown(self, metric: str, value: float | None) -> str:
        return "-" if value is None else f"{value:.{self.decimals + (metric == 'false_alarms_per_frame')}f}"


def ratio(part: np.ndarray | float, whole: np.ndarray | float, empty: float = math.nan) -> np.ndarray:
    """Returns `empty` where `whole` is 0."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), empty)
