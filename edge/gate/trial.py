"""Runs an engine beside FP32 on a bundle's frames, in as many views as the verdict needs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edge.bundle.manifest import Role
from edge.bundle.validation import Run, Validation
from edge.bundle.views import FIRST_VIEWS, View
from edge.data.cases import Case
from edge.data.labels import Truth
from edge.gate.agreement import settled
from edge.gate.evidence import Evidence, ViewScores, is_settled, own_baseline, rounds
from edge.gate.extra_views import ExtraViews
from edge.gate.recordings import RecordingNames
from edge.gate.scoring import view_probabilities
from edge.metrics.budgets import Budgets
from edge.metrics.checks import Check
from edge.metrics.task import FrameScore, Task
from edge.runtime.predictor import Predictor


@dataclass(frozen=True)
class Outcome:
    """One view of one frame, through every stage. The maps lie on the frame's own pixels."""

    case: Case
    view: View
    truth: Truth
    probabilities: dict[str, np.ndarray]
    scores: dict[str, FrameScore]
    agreement: dict[str, FrameScore]
    is_broken: bool


@dataclass(frozen=True)
class Trial:
    evidence: Evidence
    checks: list[Check]


Watcher = Callable[[Outcome], None]


def decide(growing_evidence: Iterable[Evidence], budgets: Budgets) -> Trial:
    """Asks for more evidence until the verdict is settled or there is no more."""
    for evidence in growing_evidence:
        trial = Trial(evidence, evidence.checks(budgets))
        if is_settled(trial.checks):
            break
    return trial


def gather_evidence(
    task: Task,
    predictor: Predictor,
    validation: Validation,
    role: Role,
    extra_views: ExtraViews,
    watch: Watcher | None = None,
) -> Iterator[Evidence]:
    """Yields all that is known after each round of views. `watch` is shown the outcomes of the first round."""
    views = [ViewScores(view) for view in validation.views_of(role)]
    recordings, box_frames, broken_frames, is_labelled = RecordingNames(), [], set(), True
    for numbers in rounds(len(views), len(FIRST_VIEWS)):
        is_first_round = numbers.start == 0
        if not is_first_round and not extra_views.is_available:
            return
        for run, number in _runs_in_views(validation, role, numbers):
            scores = views[number]
            if is_first_round:
                baselines = run.baselines(number)
            else:
                baselines = {own_baseline(views[0].stages): extra_views.maps(run, scores.view)}
            for outcome in _outcomes(task, predictor, run, scores.view, baselines):
                frame_number = _record(scores, outcome)
                if outcome.is_broken:
                    broken_frames.add(frame_number)
                if number == 0:
                    is_labelled = outcome.case.truth is not None
                    recordings.add(outcome.case, outcome.scores["engine"].targets)
                if number == 0 and outcome.agreement:
                    box_frames.append(frame_number)
                if watch and is_first_round:
                    watch(outcome)
        yield Evidence(task, views[: numbers.stop], recordings.names, is_labelled, box_frames, len(broken_frames))


def _runs_in_views(validation: Validation, role: Role, numbers: range) -> Iterator[tuple[Run, int]]:
    for run in validation.runs(role, f"Scoring the {role} frames"):
        for number in numbers:
            yield run, number


def _outcomes(
    task: Task, predictor: Predictor, run: Run, view: View, baselines: dict[str, np.ndarray]
) -> Iterator[Outcome]:
    for place, engine in enumerate(view_probabilities(predictor, run.cases, view)):
        is_finite = np.isfinite(engine)
        is_broken = not is_finite.all()
        if is_broken:
            engine[~is_finite] = 0
        maps = {stage: frames[place] for stage, frames in baselines.items()} | {"engine": engine}
        yield _outcome(task, run.cases[place], view, maps, predictor.threshold, is_broken)


def _outcome(
    task: Task, case: Case, view: View, maps: dict[str, np.ndarray], threshold: float, is_broken: bool
) -> Outcome:
    def scored(probabilities: dict[str, np.ndarray], truth: Truth) -> dict[str, FrameScore]:
        return {stage: task.score(each, truth, threshold, case.fps) for stage, each in probabilities.items()}

    if case.truth and case.truth.mask is not None and not view.is_dim:
        return Outcome(case, view, case.truth, maps, scored(maps, case.truth), {}, is_broken)

    fp32 = maps["reference" if "reference" in maps else "pruned"]
    tolerant = {stage: settled(probability, fp32, threshold) for stage, probability in maps.items()}
    if case.truth is None or view.is_dim:
        # A dim view puts many targets at the threshold, where either side of it is as right as the other.
        truth = case.truth or Truth(fp32 > threshold)
        return Outcome(case, view, truth, tolerant, scored(tolerant, truth), {}, is_broken)
    agreement = scored(tolerant, Truth(fp32 > threshold))
    return Outcome(case, view, case.truth, maps, scored(maps, case.truth), agreement, is_broken)


def _record(scores: ViewScores, outcome: Outcome) -> int:
    """Returns the frame's number."""
    for stage, score in outcome.scores.items():
        scores.stages[stage].append(score)
    for stage, score in outcome.agreement.items():
        scores.agreement[stage].append(score)
    return len(scores.stages["engine"]) - 1
