"""Scores one model on labelled frames, in all the detail that `edge eval` shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from edge.data.cases import Case
from edge.gate.pictures import Gallery
from edge.gate.recordings import RecordingRows, row_name
from edge.gate.scoring import Scored, score_cases
from edge.metrics.curve import Curve, CurvePoint
from edge.metrics.task import FrameScore, Summary, TaskName
from edge.metrics.tasks import TASKS
from edge.metrics.tracks import TrackScorer, track_metrics
from edge.runtime.predictor import Predictor
from edge.targets import Precision
from edge.tracking import Tracker


@dataclass(frozen=True)
class Subject:
    """A checkpoint, an ONNX file or a bundle's engine, ready to be scored."""

    name: str
    predictor: Predictor
    task: TaskName
    trained_on: int  # It was trained on this many of the frames to be scored.
    precision: Precision | None = None  # Only a bundle has one.
    is_simulated: bool = False

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self.trained_on:
            used = "trained or calibrated" if self.precision else "trained"
            warnings.append(f"{self.name} was {used} on {self.trained_on} of these frames, which flatters its scores.")
        if self.is_simulated:
            warnings.append(f"This machine is not the target of {self.name}: its scores are simulated.")
        return warnings

    def facts(self) -> dict[str, Any]:
        facts = {"model": self.name, "threshold": self.predictor.threshold, "trained_on": self.trained_on}
        return facts | ({"graph": self.precision, "simulated": self.is_simulated} if self.precision else {})


@dataclass(frozen=True)
class Evaluation:
    """A metric that the labels cannot give is None."""

    task: TaskName
    frames: int
    metrics: Summary
    recordings: list[dict[str, Any]]  # Each has a name, a number of frames and the metrics. The worst comes first.
    curve: list[CurvePoint]
    facts: Mapping[str, Any]
    snr: Mapping[str, "Evaluation"] = field(default_factory=dict)  # These are under noise, by decibels.

    def as_dict(self) -> dict[str, Any]:
        """Returns what `edge eval --json` prints."""
        values = {**self.metrics, "frames": self.frames, **self.facts, "recordings": self.recordings}
        if self.curve:
            values["curve"] = [point.model_dump() for point in self.curve]
        if self.snr:
            values["snr"] = {level: noisy.as_dict() for level, noisy in self.snr.items()}
        return values


def evaluate_cases(subject: Subject, cases: Iterable[Case], gallery: Gallery | None = None) -> Evaluation:
    task, threshold = TASKS[subject.task], subject.predictor.threshold
    has_targets = task.unit == "targets"
    scores, rows, curve, tracks = [], RecordingRows(task), Curve(threshold), _Tracks(threshold)
    for scored in score_cases(subject.predictor, task, cases):
        scores.append(FrameScore(scored.score.counts))
        rows.add(scored.case, scored.score)
        if has_targets:
            curve.add(scored.probability, scored.truth, scored.score)
            tracks.add(scored)
        if gallery:
            gallery.add(scored.case, scored.score)
    metrics, recordings = task.summary(scores), rows.worst_first()
    if has_targets:
        metrics |= tracks.metrics()
        recordings = [row | tracks.metrics(row["name"]) for row in recordings]
    return Evaluation(
        subject.task, len(scores), metrics, recordings, curve.points() if has_targets else [], subject.facts()
    )


class _Tracks:
    """Follows the detections through each run of video, as `edge run` does, and scores the tracks."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._scorers: dict[str, list[TrackScorer]] = {}

    def add(self, scored: Scored) -> None:
        case = scored.case
        if not case.fps:
            return
        scorers = self._scorers.setdefault(row_name(case), [])
        if not case.place_in_run:
            self._tracker = Tracker(case.fps, self._threshold)
            scorers.append(TrackScorer(case.fps))
        tracks = self._tracker.update(scored.score.detections, scored.probability, shift=scored.camera_shift)
        scorers[-1].add(scored.truth, tracks)

    def metrics(self, recording: str | None = None) -> Summary:
        groups = self._scorers.values() if recording is None else [self._scorers.get(recording, [])]
        return track_metrics(scorer.counts() for scorers in groups for scorer in scorers)
