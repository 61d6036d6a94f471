"""What a model is for decides how it is scored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from edge.metrics.components import Detection

TaskName = Literal["small-target", "camouflage"]


@dataclass(frozen=True)
class FrameScore:
    counts: np.ndarray  # what the task adds up over frames
    targets: list[Detection] = field(default_factory=list)
    found: list[bool] = field(default_factory=list)  # for each target
    false_alarms: list[Detection] = field(default_factory=list)


class Task(ABC):
    labels: ClassVar[dict[str, str]]  # metrics worth a column; the first picks the best checkpoint

    @abstractmethod
    def score(self, probability: np.ndarray, truth: np.ndarray, threshold: float) -> FrameScore: ...

    @abstractmethod
    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """From summed counts, along the first axis; further axes hold resamples."""

    @abstractmethod
    def compact(self, probability: np.ndarray, threshold: float) -> np.ndarray:
        """A map that scores the same and compresses well."""

    def summary(self, scores: Sequence[FrameScore]) -> dict[str, float]:
        totals = np.sum([score.counts for score in scores], axis=0)
        return {name: value.item() for name, value in self.metrics(totals).items()}


def ratio(part: np.ndarray, whole: np.ndarray, empty: float = 0.0) -> np.ndarray:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), empty)
