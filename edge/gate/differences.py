"""Scores two models on the same frames, and says where and by how much they differ."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from edge.data.cases import Case
from edge.gate.evaluation import Subject
from edge.gate.recordings import RecordingNames
from edge.gate.scoring import score_cases
from edge.metrics.changes import changes_between
from edge.metrics.comparison import Comparison
from edge.metrics.task import FrameScore, Summary, Task, TaskName
from edge.metrics.tasks import TASKS

# A frame has also changed if its IoU, or its S-measure, has moved by this much.
LEAST_CHANGE: dict[TaskName, float] = {"small-target": 10, "camouflage": 0.01}


class Difference(NamedTuple):
    """B less A, with its 95% interval. All are None for a metric that the labels cannot give."""

    a: float | None
    b: float | None
    difference: float | None
    interval: tuple[float, float] | None  # A single recording gives none.

    @property
    def is_beyond_noise(self) -> bool:
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]


class ChangedFrame(NamedTuple):
    """What B does on one frame that A does not."""

    frame: str
    lost: int
    gained: int
    new_false_alarms: int
    removed_false_alarms: int
    difference: float | None  # This is in the frame's IoU, or its S-measure. Boxes give none.

    @property
    def events(self) -> int:
        return self.lost + self.gained + self.new_false_alarms + self.removed_false_alarms


@dataclass(frozen=True)
class Differences:
    task: TaskName
    a: Mapping[str, Any]  # It holds the model's facts and metrics.
    b: Mapping[str, Any]
    frames: int
    recordings: int
    differences: Mapping[str, Difference]
    changed_frames: list[ChangedFrame]  # The one that changed most comes first.

    def as_dict(self) -> dict[str, Any]:
        """Returns what `edge compare --json` prints."""
        return {
            "a": self.a,
            "b": self.b,
            "frames": self.frames,
            "recordings": self.recordings,
            "differences": {name: difference._asdict() for name, difference in self.differences.items()},
            "changed_frames": [frame._asdict() for frame in self.changed_frames],
        }


def compare_cases(a: Subject, b: Subject, cases: Iterable[Case]) -> Differences:
    task, recordings = TASKS[a.task], RecordingNames()
    cases_for_a, cases_for_b = itertools.tee(cases)  # Each frame is decoded once.
    scores_a, scores_b, changed = [], [], []
    pairs = zip(score_cases(a.predictor, task, cases_for_a), score_cases(b.predictor, task, cases_for_b), strict=True)
    for by_a, by_b in pairs:
        scores_a.append(by_a.score)
        scores_b.append(by_b.score)
        recordings.add(by_a.case, by_a.score.targets)
        frame = _changed_frame(task, by_a.case.name, by_a.score, by_b.score)
        if frame.events or abs(frame.difference or 0) >= LEAST_CHANGE[a.task]:
            changed.append(frame)
    changed.sort(key=lambda frame: (-frame.events, -abs(frame.difference or 0)))

    pair = Comparison(task, [scores_a], [scores_b], recordings.names)
    summary_a, summary_b = task.summary(scores_a), task.summary(scores_b)
    differences = {name: _difference(pair, name, summary_a, summary_b) for name in summary_a if name != task.unit}
    sides = a.facts() | summary_a, b.facts() | summary_b
    return Differences(a.task, *sides, len(scores_a), pair.recordings, differences, changed)


def _difference(pair: Comparison, metric: str, a: Summary, b: Summary) -> Difference:
    change = pair.difference(metric) if pair.knows(metric) else (None, None)
    return Difference(a[metric], b[metric], *change)


def _changed_frame(task: Task, name: str, a: FrameScore, b: FrameScore) -> ChangedFrame:
    forward = Counter(kind for kind, _ in changes_between(a, b))
    backward = Counter(kind for kind, _ in changes_between(b, a))
    leading = next(iter(task.labels))
    before, after = task.summary([a])[leading], task.summary([b])[leading]
    difference = None if before is None or after is None else after - before
    return ChangedFrame(
        name, forward["lost"], forward["gained"], forward["false_alarm"], backward["false_alarm"], difference
    )
