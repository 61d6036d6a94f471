"""mIoU, nIoU, F1, Pd and Fa, as the infrared small-target field computes them."""

from typing import ClassVar

import numpy as np

from edge.metrics.components import find_detections, match
from edge.metrics.task import FrameScore, Task, ratio

CURVE_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class SmallTarget(Task):
    labels: ClassVar = {"miou": "mIoU", "niou": "nIoU", "f1": "F1", "pd": "Pd", "fa": "Fa", "fa_pixels": "Fa pixels"}

    def score(self, probability: np.ndarray, truth: np.ndarray, threshold: float) -> FrameScore:
        mask = probability > threshold
        targets, detections = find_detections(truth), find_detections(mask, probability)
        matches = match(targets, detections)
        taken = set(matches)
        alarms = [detection for index, detection in enumerate(detections) if index not in taken]
        found = [index is not None for index in matches]
        hits = np.count_nonzero(mask & truth)
        predicted, true = sum(d.area for d in detections), sum(t.area for t in targets)
        union = predicted + true - hits
        pixel_counts = [truth.size, hits, predicted, true, hits / max(union, 1), 1]
        target_counts = [len(targets), sum(found), len(alarms), sum(alarm.area for alarm in alarms)]
        return FrameScore(np.array(pixel_counts + target_counts, float), targets, found, alarms)

    def metrics(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        pixels, hits, predicted, true, frame_ious, frames, targets, found, alarms, alarm_pixels = counts
        return {
            "miou": 100 * ratio(hits, predicted + true - hits, empty=1),
            "niou": 100 * frame_ious / frames,  # an empty frame counts as 0, as in pyirstdmetrics
            "f1": 100 * ratio(2 * hits, predicted + true, empty=1),
            "pd": 100 * ratio(found, targets),
            "fa": 1e6 * alarm_pixels / pixels,
            "fa_pixels": 1e6 * (predicted - hits) / pixels,
            "targets": targets.astype(int),
            "found": found.astype(int),
            "false_alarms": alarms.astype(int),
        }

    def compact(self, probability: np.ndarray, threshold: float) -> np.ndarray:
        return np.where(probability <= min(threshold, CURVE_THRESHOLDS[0]), np.float32(0), probability)
