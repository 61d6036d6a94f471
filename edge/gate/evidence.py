"""Holds an engine's scores against FP32's, and says when more views could not change the verdict."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from edge.bundle.views import View
from edge.metrics.budgets import Budgets
from edge.metrics.checks import Against, Check
from edge.metrics.comparison import Comparison, count_objects
from edge.metrics.task import FrameScore, Summary, Task

LEAST_RECORDINGS = 5  # Fewer say little about the next one, however long they are.
CLEAR_OF_NOISE = 4  # A value this many standard errors from its limit stays on that side.
COUNTED = "lost", "fa", "false_alarms"  # More targets narrow these checks' intervals, but more views hardly do.
Stages = dict[str, list[FrameScore]]  # The stages are "reference", "pruned" if there is one, and "engine".


@dataclass(frozen=True)
class ViewScores:
    """Each stage's score of each frame, in one view."""

    view: View
    stages: Stages = field(default_factory=lambda: defaultdict(list))
    # Boxes say nothing of outlines, so frames with boxes are also scored against the reference's detections.
    agreement: Stages = field(default_factory=lambda: defaultdict(list))


@dataclass(frozen=True)
class Evidence:
    task: Task
    views: Sequence[ViewScores]  # The plain view comes first.
    recordings: Sequence[str]  # There is one name for each frame.
    is_labelled: bool = True
    box_frames: Sequence[int] = ()  # These frames, by number, have agreement scores.
    broken_frames: int = 0

    @property
    def summaries(self) -> dict[str, Summary]:
        """Each stage's metrics on the frames as they are."""
        return {stage: self.task.summary(scores) for stage, scores in self.views[0].stages.items()}

    @property
    def objects(self) -> int:
        """The amount of evidence. An object counts once in its recording, however many frames and views show it."""
        return count_objects(self.task, self.views[0].stages["engine"], self.recordings)

    def checks(self, budgets: Budgets) -> list[Check]:
        label = "Frames with NaN, infinity or FP16 overflow"
        checks = [Check(name="finite", label=label, value=self.broken_frames, limit=0)]
        for against, baseline in baselines_of(self.views[0].stages).items():
            drift = self.task.drift(self.comparison(baseline), getattr(budgets, against), self.is_labelled)
            drift += self._agreement(baseline, getattr(budgets, against).agreement_miou)
            checks += [check.model_copy(update={"against": against}) for check in drift]
        return checks + self._dim_checks(budgets)

    def comparison(self, baseline: str, is_dim: bool = False) -> Comparison:
        views = [scores.stages for scores in self.views if scores.view.is_dim == is_dim]
        return _compared(self.task, views, baseline, self.recordings)

    def _agreement(self, baseline: str, limit: float) -> list[Check]:
        if not self.box_frames:
            return []
        views = [scores.agreement for scores in self.views if not scores.view.is_dim]
        pair = _compared(self.task, views, baseline, [self.recordings[number] for number in self.box_frames])
        if not pair.knows("miou"):
            return []
        names = {"name": "agreement_miou", "label": "Overlap with FP32 falls by"}
        return [pair.fall("miou", limit).model_copy(update=names)]

    def _dim_checks(self, budgets: Budgets) -> list[Check]:
        """Dim views have checks of their own, since a mean over all views would hide what happens in them."""
        if not any(scores.view.is_dim for scores in self.views):
            return []
        pair = self.comparison(own_baseline(self.views[0].stages), is_dim=True)
        drift = self.task.drift(pair, budgets.quantization, self.is_labelled)
        # Faint targets have vague outlines in FP32 too, so what counts here is that they are found.
        kept = [check for check in drift if check.name != "miou"]
        return [check.model_copy(update={"against": "quantization", "frames": ("dim",)}) for check in kept]


def own_baseline(stages: Container[str]) -> str:
    """The FP32 stage that has the engine's own weights."""
    return "pruned" if "pruned" in stages else "reference"


def baselines_of(stages: Container[str]) -> dict[Against, str]:
    """The stage that each group of budgets compares the engine with."""
    return {"quantization": "pruned", "total": "reference"} if "pruned" in stages else {"quantization": "reference"}


def is_settled(checks: Sequence[Check]) -> bool:
    """Whether more views would leave the verdict as it is. They say nothing new about what pruning costs."""
    open_checks = [check for check in checks if check.against != "total"]
    return any(map(_is_ruined, open_checks)) or all(map(_is_clear, open_checks))


def _is_ruined(check: Check) -> bool:
    lowest = check.interval[0] if check.interval else check.value if check.name == "finite" else 0
    return not check.allows(lowest / 2)


def _is_clear(check: Check) -> bool:
    if check.view_noise is not None:
        return abs(check.value - check.limit) >= CLEAR_OF_NOISE * check.view_noise
    # Before the views can be compared, a count must be well inside its budget, and an overlap's interval inside it.
    if check.name in COUNTED or check.interval is None:
        return check.allows(2 * check.value)
    return check.passed and check.resolved


def rounds(view_count: int, first: int) -> list[range]:
    """The numbers of the views that each round scores. A round doubles the number scored so far."""
    ends = [min(first, view_count)]
    while ends[-1] < view_count:
        ends.append(min(2 * ends[-1], view_count))
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def _compared(task: Task, views: Sequence[Stages], baseline: str, recordings: Sequence[str]) -> Comparison:
    views = [view for view in views if baseline in view]  # A pruned model's reference has the plain view only.
    return Comparison(task, [view[baseline] for view in views], [view["engine"] for view in views], recordings)
