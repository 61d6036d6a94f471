"""The one loop that runs a predictor over frames and scores it. Training, `edge eval` and the gate all use it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.bundle.views import View
from edge.data.cases import Case, read_cases
from edge.data.history import History
from edge.data.images import to_grey
from edge.data.labels import Truth
from edge.data.samples import Sample
from edge.errors import GateFailed
from edge.metrics.task import FrameScore, Summary, Task
from edge.progress import tracked
from edge.runtime.predictor import Predictor


@dataclass(frozen=True)
class Scored:
    case: Case
    truth: Truth  # These are the case's labels, or else the teacher's detections.
    probability: np.ndarray
    score: FrameScore
    camera_shift: tuple[float, float]  # The scene has moved by this many pixels since the frame before, if known.


class Playback:
    """Shows a predictor one case after another, as a sensor would: each run of frames has a history of its own."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._history = predictor.preprocessing.new_history()

    @property
    def camera_shift(self) -> tuple[float, float]:
        return self._history.shift if self._history else (0.0, 0.0)

    def probability(self, case: Case) -> np.ndarray:
        return self._predictor.probability(case.frame, self._history_for(case))

    def pass_over(self, case: Case) -> None:
        """Only the history sees this frame."""
        if history := self._history_for(case):
            self._predictor.preprocessing.planes(case.frame, history)

    def _history_for(self, case: Case) -> History | None:
        if case.place_in_run == 0:
            self._history = self._predictor.preprocessing.new_history()
        return None if case.place_in_run is None else self._history


def view_probabilities(predictor: Predictor, run: Iterable[Case], view: View) -> Iterator[np.ndarray]:
    """Yields the probabilities for one view of each frame, moved back onto the frame's own pixels."""
    if view.is_dim:  # A stretch would undo the dimming, and a faint target in a bright scene gets none.
        unstretched = predictor.preprocessing.model_copy(update={"most_stretch": 1})
        predictor = Predictor(predictor.backend, unstretched, predictor.threshold)
    playback = Playback(predictor)
    for case in run:
        yield view.restore(playback.probability(replace(case, frame=view(case.frame))))


def score_cases(
    predictor: Predictor, task: Task, cases: Iterable[Case], teacher: Predictor | None = None, stride: int = 1
) -> Iterator[Scored]:
    """Frames with no labels are scored against the teacher's detections. One frame in `stride` is scored."""
    playback = Playback(predictor)
    teacher_playback = Playback(teacher) if teacher else None
    for number, case in enumerate(cases):
        if number % stride != stride // 2:
            for each in filter(None, (playback, teacher_playback)):
                each.pass_over(case)
            continue
        truth = case.truth
        if truth is None:
            assert teacher and teacher_playback
            truth = Truth(teacher_playback.probability(case) > teacher.threshold)
        probability = playback.probability(case)
        if not np.isfinite(probability.max()):
            raise GateFailed(f"The model gave NaN or infinity on {case.name}. Build it with --precision fp32.")
        score = task.score(probability, truth, predictor.threshold, case.fps)
        yield Scored(case, truth, probability, score, playback.camera_shift)


def score_samples(
    predictor: Predictor,
    task: Task,
    samples: Sequence[Sample],
    teacher: Predictor | None = None,
    snr: float | None = None,
) -> Summary:
    """Returns the task's metrics over these frames, with noise added at `snr` decibels if that is given."""
    cases = read_cases(tracked(samples, "Scoring" if snr is None else f"Scoring at {snr:g} dB"))
    if snr is not None:
        cases = noisy_cases(cases, snr)
    return task.summary([scored.score for scored in score_cases(predictor, task, cases, teacher)])


def noisy_cases(cases: Iterable[Case], snr: float) -> Iterator[Case]:
    for number, case in enumerate(cases):
        yield replace(case, frame=with_noise(case.frame, snr, seed=number))


def with_noise(frame: np.ndarray, snr: float, seed: int) -> np.ndarray:
    """Adds Gaussian noise, `snr` decibels below the frame's mean power.

    A high-bit-depth frame's power is taken above its lowest value.
    """
    grey = to_grey(frame).astype(np.float64)
    signal = grey if frame.dtype == np.uint8 else grey - np.nanmin(grey)
    deviation = np.sqrt(np.nanmean(signal**2) / 10 ** (snr / 10))
    noise = np.random.default_rng(seed).normal(0, deviation, grey.shape)
    noisy = frame + (noise if frame.ndim == 2 else noise[..., None])
    if frame.dtype.kind != "f":
        noisy = np.rint(noisy).clip(0, np.iinfo(frame.dtype).max)
    return noisy.astype(frame.dtype)
