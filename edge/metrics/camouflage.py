"""S-measure, E-measure, F-measure and MAE, for camouflaged objects. Predictions are never stretched."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from edge.data.labels import Truth
from edge.errors import EdgeError
from edge.metrics.budgets import Budgets, DriftBudget
from edge.metrics.checks import Check
from edge.metrics.comparison import Comparison
from edge.metrics.task import FrameScore, Summary, Task, ratio

EPSILON = np.spacing(1)
BETA_SQUARED = 0.3
LARGEST_OBJECT = 0.95  # An outline around more of the frame than this share outlines nothing.


class Counts(NamedTuple):
    frames: float
    s_measure: float
    e_measure: float
    f_measure: float
    mae: float
    outlined: float  # The frame shows both an object and a background.


class Camouflage(Task):
    labels: ClassVar = {"s_measure": "S-measure", "e_measure": "E-measure", "f_measure": "F-measure", "mae": "MAE"}
    columns, row_columns = labels, tuple(labels)
    errors = ("mae",)
    meanings: ClassVar = {
        "s_measure": "How well the outline's structure matches, from 0 to 1.",
        "e_measure": "How well pixels and the whole picture match, from 0 to 1.",
        "f_measure": "Overlap with the object, from 0 to 1.",
        "mae": "The mean error of a pixel. Lower is better.",
    }
    unit, decimals = "frames", 4
    tallies = ("frames",)

    def score(self, probability: np.ndarray, truth: Truth, threshold: float, fps: float | None = None) -> FrameScore:
        if truth.mask is None:
            raise EdgeError("A camouflage model is scored by its outlines. Give it masks or polygons, not boxes.")
        mask, prediction = truth.mask, probability.astype(np.float64).clip(0, 1)
        if truth.void is not None:  # These measures need the whole picture, so void pixels are taken to be right.
            prediction = np.where(truth.void, mask, prediction)
        grey_levels = (prediction * 255).astype(np.uint8)
        # At each of 256 thresholds: the pixels called object, among the object's and among the background's.
        hits, false = (np.bincount(grey_levels[side], minlength=256)[::-1].cumsum() for side in (mask, ~mask))
        counts = Counts(
            frames=1,
            s_measure=_structure(prediction, mask),
            e_measure=_alignment(hits, false),
            f_measure=_f_measure(hits, false),
            mae=np.abs(prediction - mask).mean(),
            outlined=float(0 < (prediction > threshold).mean() < LARGEST_OBJECT),
        )
        return FrameScore(counts)

    def metrics(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        total = Counts(*totals)
        means = {name: ratio(getattr(total, name), total.frames) for name in self.labels}
        return means | {"frames": np.asarray(total.frames)}

    def compact(self, probability: np.ndarray, floor: float) -> np.ndarray:
        return probability

    def drift(self, pair: Comparison, budget: DriftBudget, is_labelled: bool) -> list[Check]:
        falls = [pair.fall(name, getattr(budget, name)) for name in ("s_measure", "e_measure", "f_measure")]
        return [*falls, pair.rise("mae", "MAE", budget.mae)]

    def blindness_floor(self, summary: Summary, budgets: Budgets) -> Check:
        value, limit = summary["s_measure"] or 0, budgets.min_s_measure
        return Check(name="min_s_measure", label="S-measure", value=value, limit=limit, is_floor=True)

    def flooding_floors(self, scores: Sequence[FrameScore], budgets: Budgets, is_labelled: bool) -> list[Check]:
        if is_labelled:  # Masks show such a model up in its S-measure.
            return []
        share = 100 * float(np.mean([Counts(*score.counts).outlined for score in scores]))
        label = "Frames with an outline, %"
        return [Check(name="min_outlined", label=label, value=share, limit=budgets.min_outlined, is_floor=True)]

    def rank(self, summary: Summary) -> tuple[float, ...]:
        return (summary["s_measure"] or 0,)


def _f_measure(hits: np.ndarray, false: np.ndarray) -> float:
    """The mean over thresholds."""
    precision, recall = ratio(hits, hits + false, 0), ratio(hits, hits[-1], 0)
    return float(ratio((1 + BETA_SQUARED) * precision * recall, BETA_SQUARED * precision + recall, 0).mean())


def _alignment(hits: np.ndarray, false: np.ndarray) -> float:
    """Fan et al.'s enhanced alignment, as the mean over thresholds. Two binary maps have four kinds of pixel."""
    objects, background = hits[-1], false[-1]
    pixels = objects + background
    if not objects or not background:
        total = hits if objects else background - false
    else:
        total = 0
        kinds = {(1, 1): hits, (1, 0): false, (0, 1): objects - hits, (0, 0): background - false}
        for (said, true), count in kinds.items():
            a, b = said - (hits + false) / pixels, true - objects / pixels
            total = total + count * (2 * a * b / (a * a + b * b + EPSILON) + 1) ** 2 / 4
    return float(np.mean(total / (pixels - 1)))


def _structure(prediction: np.ndarray, truth: np.ndarray) -> float:
    """Fan et al.'s structure measure: half object-aware, half region-aware."""
    share = truth.mean()
    if share in (0, 1):
        return float(1 - np.abs(prediction - truth).mean())
    objects = share * _evenness(prediction[truth]) + (1 - share) * _evenness(1 - prediction[~truth])
    row, column = (int(np.round(axis.mean())) + 1 for axis in truth.nonzero())
    quadrants = [(r, c) for r in (slice(row), slice(row, None)) for c in (slice(column), slice(column, None))]
    regions = sum(truth[q].size * _similarity(prediction[q], truth[q]) for q in quadrants if truth[q].size)
    return max(0.0, float(objects + regions / truth.size) / 2)


def _evenness(values: np.ndarray) -> float:
    spread = values.std(ddof=1) if values.size > 1 else 0
    return float(2 * values.mean() / (values.mean() ** 2 + 1 + spread + EPSILON))


def _similarity(prediction: np.ndarray, truth: np.ndarray) -> float:
    x, y = prediction.mean(), truth.mean()
    dx, dy, freedom = prediction - x, truth - y, max(truth.size - 1, 1)
    shared = 4 * x * y * (dx * dy).sum() / freedom
    apart = (x * x + y * y) * (dx * dx + dy * dy).sum() / freedom
    return float(shared / (apart + EPSILON) if shared else apart == 0)
