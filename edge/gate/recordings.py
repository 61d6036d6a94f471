"""Groups frames by where they come from: as rows for people, and as the units that intervals resample."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from edge.data.cases import Case
from edge.data.images import to_grey
from edge.metrics.components import Detection
from edge.metrics.task import FrameScore, Task

THUMBNAIL = 16, 16
FARTHEST_STEP = 16  # An object moves at most this many pixels between near copies.


class _Likeness(NamedTuple):
    shape: tuple[int, ...]
    thumbnail: np.ndarray  # Its mean is 0.
    allowance: float  # A near copy's thumbnail differs by no more than this, on average.
    targets: Sequence[Detection]


class RecordingNames:
    """Names each frame's recording. A still that is a near copy of the one before belongs to the same one."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._previous: _Likeness | None = None

    def add(self, case: Case, targets: Sequence[Detection]) -> None:
        likeness = None if case.recording else _likeness(case.frame, targets)
        if likeness and self._previous and _are_near_copies(self._previous, likeness):
            self.names.append(self.names[-1])
        else:
            self.names.append(case.recording or f"\0{len(self.names)}")  # No file's name holds that character.
        self._previous = likeness


class RecordingRows:
    """One row of metrics for each recording. Stills that belong to none share their data set's row."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._scores: dict[str, list[FrameScore]] = {}

    def add(self, case: Case, score: FrameScore) -> None:
        self._scores.setdefault(row_name(case), []).append(FrameScore(score.counts))

    def worst_first(self) -> list[dict[str, Any]]:
        rows = [
            {"name": name, "frames": len(scores), **self._task.summary(scores)} for name, scores in self._scores.items()
        ]
        return sorted(rows, key=self._task.rank)


def row_name(case: Case) -> str:
    return case.recording or case.name.partition("/")[0]


def _likeness(frame: np.ndarray, targets: Sequence[Detection]) -> _Likeness:
    grey = np.nan_to_num(to_grey(frame).astype(np.float32), posinf=0, neginf=0)
    thumbnail = cv2.resize(grey, THUMBNAIL, interpolation=cv2.INTER_AREA)
    allowance = max(0.25 * float(thumbnail.std()), 0.02 * float(np.ptp(grey)))
    return _Likeness(frame.shape, thumbnail - thumbnail.mean(), allowance, targets)


def _are_near_copies(first: _Likeness, second: _Likeness) -> bool:
    if first.shape != second.shape or len(first.targets) != len(second.targets):
        return False
    if np.abs(first.thumbnail - second.thumbnail).mean() > first.allowance:
        return False
    return all(
        any(math.hypot(old.x - new.x, old.y - new.y) <= FARTHEST_STEP for old in first.targets)
        for new in second.targets
    )
