"""mIoU, nIoU, F1, Pd and Fa, as the infrared small-target field computes them."""

from typing import ClassVar

import numpy as np

from edge.metrics.budgets import Budgets, DriftBudget
from edge.metrics.components import find_detections, match
from edge.metrics.intervals import binomial_interval, trials_to_resolve
from edge.metrics.task import Check, Comparison, FrameScore, Task, ratio

FAINTEST = 0.02  # no score or curve looks at probabilities up to this


class SmallTarget(Task):
    labels: ClassVar = {"miou": "mIoU", "niou": "nIoU", "f1": "F1", "pd": "Pd", "fa": "Fa", "fa_pixels": "Fa pixels"}
    unit, decimals = "targets", 2

    def score(self, probability: np.ndarray, truth: np.ndarray, threshold: float) -> FrameScore:
        mask = probability > threshold
        targets, detections = find_detections(truth), find_detections(mask, probability)
        matches = match(targets, detections)
        taken = set(matches)
        alarms = [detection for index, detection in enumerate(detections) if index not in taken]
        found = [index is not None for index in matches]
        hits = int(np.count_nonzero(mask & truth))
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
        return np.where(probability <= min(threshold, FAINTEST), np.float32(0), probability)

    def drift(self, pair: Comparison, budget: DriftBudget, is_labelled: bool) -> list[Check]:
        found = int(pair.before["found"])
        lost = sum(
            before and not after
            for old, new in zip(pair.baseline, pair.candidate, strict=True)
            for before, after in zip(old.found, new.found, strict=True)
        )
        low, high = binomial_interval(lost, found)
        # With no masks FP32 has no false alarms by definition, so the share is of its detections.
        alarms = budget.false_alarms if is_labelled else max(budget.false_alarms, budget.false_alarms_share * found)
        return [
            pair.fall("miou", budget.miou if is_labelled else budget.agreement_miou),
            Check(
                name="lost",
                label="Targets lost",
                value=lost,
                limit=max(budget.lost, budget.lost_share * found),
                interval=(low * found, high * found),
                needed=int(np.ceil(trials_to_resolve(budget.lost_share) * 100 / (pair.before["pd"] or 100))),
            ),
            pair.rise("fa", budget.fa, budget.fa_share),
            pair.rise("false_alarms", alarms, budget.false_alarms_share),
        ]

    def floor(self, summary: dict[str, float], budgets: Budgets) -> Check:
        return Check(name="min_pd", label="Pd", value=summary["pd"], limit=budgets.min_pd, is_floor=True)
