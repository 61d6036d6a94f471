"""Pd against false alarms, as the least score of a detection moves."""

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from edge.data.labels import Truth
from edge.metrics.components import Detection, find_detections
from edge.metrics.matching import match_truth
from edge.metrics.small_target import Counts
from edge.metrics.task import FrameScore
from edge.settings import Settings

FAINTEST = 0.02  # The curve looks at no probability up to this.
THRESHOLDS = (FAINTEST, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999)


class CurvePoint(Settings):
    threshold: float
    pd: float | None
    fa: float
    false_alarms_per_frame: float
    false_alarms_per_minute: float | None


class Curve:
    """Each detection is matched once, and counts at every threshold below its score, so the curve never turns back."""

    def __init__(self, threshold: float, thresholds: Iterable[float] = THRESHOLDS) -> None:
        self._threshold, self._thresholds = threshold, sorted({threshold, *thresholds})
        # Entry n counts the detections whose scores are above exactly n of the thresholds.
        self._found, self._alarms, self._video_alarms, self._alarm_pixels = np.zeros((4, len(self._thresholds) + 1))
        self._targets = self._frames = self._pixels = self._minutes = 0.0

    def add(self, probability: np.ndarray, truth: Truth, score: FrameScore) -> None:
        counts = Counts(*score.counts)
        self._targets += counts.targets
        self._frames += 1
        self._pixels += counts.pixels
        self._minutes += counts.minutes
        # The detections at the model's own threshold match first, so the curve passes through its scores.
        _, finders, alarms = match_truth(score.detections + self._faint_detections(probability), truth)
        for finder in filter(None, finders):
            self._found[self._rank(finder)] += 1
        for alarm in alarms:
            rank = self._rank(alarm)
            self._alarms[rank] += 1
            self._video_alarms[rank] += counts.minutes > 0
            self._alarm_pixels[rank] += alarm.area

    def points(self) -> list[CurvePoint]:
        """The thresholds rise."""
        return [
            CurvePoint(
                threshold=threshold,
                pd=100 * self._found[rank:].sum() / self._targets if self._targets else None,
                fa=1e6 * self._alarm_pixels[rank:].sum() / max(self._pixels, 1),
                false_alarms_per_frame=self._alarms[rank:].sum() / self._frames,
                false_alarms_per_minute=self._video_alarms[rank:].sum() / self._minutes if self._minutes else None,
            )
            for rank, threshold in enumerate(self._thresholds, 1)
        ]

    def _rank(self, detection: Detection) -> int:
        return bisect_left(self._thresholds, detection.score)

    def _faint_detections(self, probability: np.ndarray) -> list[Detection]:
        """Blobs that stay under the threshold. Their area is taken at half of their peak, as a detection's about is."""
        faint = []
        for blob in find_detections(probability > FAINTEST, probability):
            if blob.score <= self._threshold:
                left, top, width, height = blob.box
                core = probability[top : top + height, left : left + width] > blob.score / 2
                faint.append(blob._replace(area=min(int(np.count_nonzero(core)), blob.area)))
        return faint
