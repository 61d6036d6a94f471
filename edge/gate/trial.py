"""Scores an engine beside FP32 on a bundle's frames, and holds the result against the budgets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from edge.bundle.validation import Case
from edge.metrics.budgets import Budgets
from edge.metrics.checks import Check
from edge.metrics.comparison import Comparison
from edge.metrics.task import FrameScore, Task
from edge.runtime.predictor import Predictor

# With no masks, a pixel that crosses the threshold by a smaller move than this still agrees.
AGREEMENT_TOLERANCE = 0.2


@dataclass(frozen=True)
class Outcome:
    """One frame through every stage."""

    case: Case
    truth: np.ndarray
    probabilities: dict[str, np.ndarray]
    scores: dict[str, FrameScore]


@dataclass
class Trial:
    task: Task
    scores: dict[str, list[FrameScore]] = field(default_factory=dict)  # for each stage
    is_labelled: bool = True
    broken_frames: int = 0

    def checks(self, budgets: Budgets) -> list[Check]:
        label = "Frames with NaN, infinity or FP16 overflow"
        checks = [Check(name="finite", label=label, value=self.broken_frames, limit=0)]
        for scope, baseline in baselines_of(self.scores).items():
            pair = Comparison(
                self.task,
                [self.scores[baseline]],
                [self.scores["engine"]],
                list(map(str, range(len(self.scores["engine"])))),
            )
            drift = self.task.drift(pair, getattr(budgets, scope), self.is_labelled)
            checks += [check.model_copy(update={"against": scope}) for check in drift]
        return checks

    def holds_quantization(self, budgets: Budgets) -> bool:
        return all(check.passed for check in self.checks(budgets) if check.scope != "total")


def baselines_of(stages: Iterable[str]) -> dict[str, str]:
    """The stage that each of the gate's scopes compares the engine with."""
    return {"quantization": "pruned", "total": "reference"} if "pruned" in stages else {"quantization": "reference"}


def run_trial(
    task: Task, predictor: Predictor, cases: Iterable[Case], watch: Callable[[Outcome], None] | None = None
) -> Trial:
    trial, threshold = Trial(task), predictor.threshold
    for case in cases:
        engine = predictor.probability(case.frame)
        if not (finite := np.isfinite(engine)).all():
            trial.broken_frames += 1
            engine[~finite] = 0
        probabilities, truth = case.baselines | {"engine": engine}, case.truth
        if truth is None:
            trial.is_labelled, reference = False, case.baselines["reference"]
            truth = reference > threshold
            probabilities = {stage: _settled(p, reference, threshold) for stage, p in probabilities.items()}
        scores = {stage: task.score(probability, truth, threshold) for stage, probability in probabilities.items()}
        for stage, score in scores.items():
            trial.scores.setdefault(stage, []).append(score)
        if watch:
            watch(Outcome(case, truth, probabilities, scores))
    return trial


def _settled(probability: np.ndarray, reference: np.ndarray, threshold: float) -> np.ndarray:
    tolerance = AGREEMENT_TOLERANCE * 2 * min(threshold, 1 - threshold)  # less, where the threshold is near an end
    crosses = (probability > threshold) != (reference > threshold)
    return np.where(crosses & (np.abs(probability - reference) < tolerance), reference, probability)
