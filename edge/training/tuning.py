"""Scores a network on the tune frames while it trains, to choose the weights that a run keeps."""

import statistics

from edge.data.samples import Sample
from edge.gate.sampling import short_runs
from edge.gate.scoring import score_samples
from edge.gate.terminal import metrics_line
from edge.metrics.task import Summary
from edge.metrics.tasks import TASKS
from edge.networks.base import Network
from edge.runtime.predictor import Predictor
from edge.training.checkpoint import Checkpoint
from edge.training.recipe import Recipe
from edge.training.torch_backend import torch_predictor

MOST_VIDEO_FRAMES = 1000


class Tuning:
    def __init__(self, samples: list[Sample], recipe: Recipe, parent: Checkpoint | None) -> None:
        """Frames with no labels are scored against the parent's detections."""
        self.samples, self._task = short_runs(samples, MOST_VIDEO_FRAMES), TASKS[recipe.task]
        self._teacher = None
        if parent and not all(sample.is_labelled for sample in samples):
            self._teacher = _predictor(parent.network, parent.recipe)

    def scores(self, network: Network, recipe: Recipe) -> Summary:
        return score_samples(_predictor(network, recipe), self._task, self.samples, self._teacher)

    def merit(self, scores: Summary) -> float:
        """Masks are judged by the task's first metric, and boxes by the F-score of the detections."""
        merits = [scores[next(iter(self._task.labels))]]
        if any(sample.has_boxes for sample in self.samples):
            merits.append(statistics.harmonic_mean([scores["pd"] or 0, scores["precision"] or 0]))
        return sum(merit for merit in merits if merit is not None)

    def described(self, scores: Summary) -> str:
        return metrics_line(self._task, scores)


def _predictor(network: Network, recipe: Recipe) -> Predictor:
    return torch_predictor(network, recipe.preprocessing, recipe.threshold)
