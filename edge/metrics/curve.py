"""Pd against Fa, as the threshold moves."""

import numpy as np

from edge.metrics.components import Detection, find_detections, match
from edge.metrics.small_target import FAINTEST
from edge.settings import Settings

THRESHOLDS = (FAINTEST, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class CurvePoint(Settings):
    threshold: float
    pd: float
    fa: float


class Curve:
    def __init__(self) -> None:
        self._found, self._alarm_pixels = np.zeros((2, len(THRESHOLDS)))
        self._targets = self._pixels = 0

    def add(self, probability: np.ndarray, targets: list[Detection]) -> None:
        self._targets += len(targets)
        self._pixels += probability.size
        for index, threshold in enumerate(THRESHOLDS):
            detections = find_detections(probability > threshold)
            taken = set(match(targets, detections)) - {None}
            self._found[index] += len(taken)
            self._alarm_pixels[index] += sum(d.area for number, d in enumerate(detections) if number not in taken)

    def points(self) -> list[CurvePoint]:
        return [
            CurvePoint(threshold=threshold, pd=100 * found / max(self._targets, 1), fa=1e6 * alarms / self._pixels)
            for threshold, found, alarms in zip(THRESHOLDS, self._found, self._alarm_pixels, strict=True)
        ]
