"""Runs an engine beside FP32 on a bundle's frames, in as many views as the verdict needs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edge.bundle.manifest import Role
from edge.bundle.validation import Run, Validation
from edge.bundle.views import FIRST_VIEWS, View
from edge.data.cases import Case
from edge.data.labels import Truth
from edge.gate.evidence import Evidence, ViewScores, is_settled, own_baseline, rounds
from edge.gate.recordings import RecordingNames
from edge.gate.scoring import Playback
from edge.metrics.budgets import Budgets
from edge.metrics.checks import Check
from edge.metrics.task import FrameScore, Task
from edge.runtime.predictor import Predictor

# Where FP32 stands in for the labels, a pixel that crosses the threshold by a smaller move than this still agrees.
AGREEMENT_TOLERANCE = 0.2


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


def run_trial(
    task: Task,
    predictor: Predictor,
    validation: Validation,
    role: Role,
    budgets: Budgets,
    watch: Callable[[Outcome], None] | None = None,
) -> Trial:
    """`watch` is shown the outcomes of the first round: the plain view, a dark one and one of low contrast."""
    return decide(gather_evidence(task, predictor, validation, role, watch), budgets)


def decide(growing_evidence: Iterable[Evidence], budgets: Budgets) -> Trial:
    """Asks for more evidence until the verdict is settled or there is no more."""
    for evidence in growing_evidence:
        trial = Trial(evidence, evidence.checks(budgets))
        if is_settled(trial.checks):
            break
    return trial


def gather_evidence(
    task: Task, predictor: Predictor, validation: Validation, role: Role, watch: Callable[[Outcome], None] | None = None
) -> Iterator[Evidence]:
    """Yields all that is known after each round of views."""
    views = [ViewScores(view) for view in validation.views_of(role)]
    recordings, box_frames, broken_frames, is_labelled = RecordingNames(), [], set(), True
    for numbers in rounds(len(views), len(FIRST_VIEWS)):
        for run in validation.runs(role, f"Scoring the {role} frames"):
            for number in numbers:
                scores = views[number]
                for outcome in _outcomes(task, predictor, run, scores.view, number):
                    frame_number = len(scores.stages.get("engine", ()))
                    _record(scores, outcome)
                    if outcome.is_broken:
                        broken_frames.add(frame_number)
                    if number == 0:
                        is_labelled = outcome.case.truth is not None
                        recordings.add(outcome.case, outcome.scores["engine"].targets)
                        box_frames += [frame_number] if outcome.agreement else []
                    if watch and numbers.start == 0:
                        watch(outcome)
        yield Evidence(task, views[: numbers.stop], recordings.names, is_labelled, box_frames, len(broken_frames))


def agreement_tolerance(threshold: float) -> float:
    """It is less where the threshold is near 0 or 1."""
    return AGREEMENT_TOLERANCE * 2 * min(threshold, 1 - threshold)


def _outcomes(task: Task, predictor: Predictor, run: Run, view: View, view_number: int) -> Iterator[Outcome]:
    playback, baselines = Playback(predictor), run.baselines(view_number)
    for place, case in enumerate(run.cases):
        engine = playback.probability(replace(case, frame=view(case.frame)))
        is_finite = np.isfinite(engine)
        is_broken = not is_finite.all()
        if is_broken:
            engine[~is_finite] = 0
        maps = {stage: frames[place] for stage, frames in baselines.items()} | {"engine": view.restore(engine)}
        yield _outcome(task, case, view, maps, predictor.threshold, is_broken)


def _outcome(
    task: Task, case: Case, view: View, maps: dict[str, np.ndarray], threshold: float, is_broken: bool
) -> Outcome:
    def scored(probabilities: dict[str, np.ndarray], truth: Truth) -> dict[str, FrameScore]:
        return {stage: task.score(each, truth, threshold, case.fps) for stage, each in probabilities.items()}

    if case.truth and case.truth.mask is not None and not view.is_dim:
        return Outcome(case, view, case.truth, maps, scored(maps, case.truth), {}, is_broken)

    fp32 = maps[own_baseline(maps) if view.is_dim else "reference"]
    settled = {stage: _settled(probability, fp32, threshold) for stage, probability in maps.items()}
    if case.truth is None or view.is_dim:
        # A dim view puts many targets at the threshold, where either side of it is as right as the other.
        truth = case.truth or Truth(fp32 > threshold)
        return Outcome(case, view, truth, settled, scored(settled, truth), {}, is_broken)
    agreement = scored(settled, Truth(fp32 > threshold))
    return Outcome(case, view, case.truth, maps, scored(maps, case.truth), agreement, is_broken)


def _settled(probability: np.ndarray, fp32: np.ndarray, threshold: float) -> np.ndarray:
    """Gives FP32's value to each pixel that crosses the threshold by only a small move."""
    crossing = np.flatnonzero((probability > threshold) != (fp32 > threshold))
    is_small = np.abs(probability.flat[crossing] - fp32.flat[crossing]) < agreement_tolerance(threshold)
    if not is_small.any():
        return probability
    settled = probability.copy()
    settled.flat[crossing[is_small]] = fp32.flat[crossing[is_small]]
    return settled


def _record(scores: ViewScores, outcome: Outcome) -> None:
    for stage, score in outcome.scores.items():
        scores.stages[stage].append(score)
    for stage, score in outcome.agreement.items():
        scores.agreement[stage].append(score)
