"""mIoU, nIoU, F1, Pd and Fa, as the infrared small-target field computes them, and false alarms in users' units."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from edge.data.labels import Truth
from edge.metrics.budgets import Budgets, DriftBudget
from edge.metrics.checks import Check
from edge.metrics.comparison import Comparison
from edge.metrics.components import find_detections
from edge.metrics.matching import match_truth
from edge.metrics.task import FrameScore, Summary, Task, ratio

# Coverage is taken of at least this area, since one ordinary target is a large share of a tiny frame.
LEAST_AREA = 128 * 128


class Counts(NamedTuple):
    frames: float
    pixels: float  # Void pixels are left out of every count of pixels.
    targets: float
    found: float
    false_alarms: float
    alarm_pixels: float
    flagged_pixels: float
    stray_pixels: float  # These are flagged beyond the labelled targets.
    # Only frames of video count here.
    minutes: float = 0
    video_false_alarms: float = 0
    # Only frames with a mask count here.
    mask_frames: float = 0
    mask_frame_pixels: float = 0
    true_pixels: float = 0
    predicted_pixels: float = 0
    hit_pixels: float = 0
    frame_iou: float = 0


class SmallTarget(Task):
    labels: ClassVar = {"miou": "mIoU", "niou": "nIoU", "f1": "F1", "pd": "Pd", "fa": "Fa", "fa_pixels": "Fa pixels"}
    columns: ClassVar = {
        "pd": "Pd",
        "false_alarms_per_frame": "Alarms/frame",
        "false_alarms_per_minute": "Alarms/min",
        "fa": "Fa",
        "miou": "mIoU",
        "niou": "nIoU",
        "f1": "F1",
    }
    row_columns = "pd", "false_alarms_per_frame", "false_alarms_per_minute", "miou"
    errors = "false_alarms_per_frame", "false_alarms_per_minute", "fa"
    meanings: ClassVar = {
        "pd": "Targets found, in percent.",
        "false_alarms_per_frame": "False alarms in an average frame.",
        "false_alarms_per_minute": "False alarms in a minute of video, counted in every frame.",
        "fa": "Pixels of false alarms, per million pixels.",
        "miou": "Overlap of the flagged pixels with the targets' pixels, in percent.",
        "niou": "That overlap for each frame, averaged.",
        "f1": "Another measure of that overlap, in percent.",
    }
    unit, decimals = "targets", 2
    tallies = "targets", "found", "false_alarms"

    def score(self, probability: np.ndarray, truth: Truth, threshold: float, fps: float | None = None) -> FrameScore:
        mask = probability > threshold
        detections = find_detections(mask, probability)
        targets, finders, alarms = match_truth(detections, truth)
        found = [finder is not None for finder in finders]

        pixels, flagged = mask.size, sum(detection.area for detection in detections)
        if truth.void is not None:
            mask &= ~truth.void
            pixels, flagged = pixels - int(np.count_nonzero(truth.void)), int(np.count_nonzero(mask))
        true = sum(target.area for target in targets)
        counts = Counts(
            frames=1,
            pixels=pixels,
            targets=len(targets),
            found=sum(found),
            false_alarms=len(alarms),
            alarm_pixels=sum(alarm.area for alarm in alarms),
            flagged_pixels=flagged,
            stray_pixels=max(flagged - true, 0),
            minutes=1 / (60 * fps) if fps else 0,
            video_false_alarms=len(alarms) if fps else 0,
        )
        if truth.mask is not None:
            hits = int(np.count_nonzero(mask & truth.mask))
            counts = counts._replace(
                stray_pixels=flagged - hits,
                mask_frames=1,
                mask_frame_pixels=pixels,
                true_pixels=true,
                predicted_pixels=flagged,
                hit_pixels=hits,
                frame_iou=hits / max(flagged + true - hits, 1),  # An empty frame counts as 0, as in pyirstdmetrics.
            )
        track_ids = frozenset(box.track for box in truth.boxes if box.track is not None)
        return FrameScore(counts, targets, found, alarms, detections, track_ids)

    def metrics(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        total = Counts(*totals)
        hits, both = total.hit_pixels, total.predicted_pixels + total.true_pixels
        # Overlap means nothing unless some mask shows a target. Target-free frames beside boxes must not invent it.
        percent_if_masked = np.where(total.true_pixels > 0, 100, np.nan)
        return {
            "miou": percent_if_masked * ratio(hits, both - hits),
            "niou": percent_if_masked * ratio(total.frame_iou, total.mask_frames),
            "f1": percent_if_masked * ratio(2 * hits, both),
            "pd": 100 * ratio(total.found, total.targets),
            "fa": 1e6 * ratio(total.alarm_pixels, total.pixels, empty=0),
            "fa_pixels": 1e6 * ratio(total.predicted_pixels - hits, total.mask_frame_pixels),
            "precision": 100 * ratio(total.found, total.found + total.false_alarms),
            "false_alarms_per_frame": ratio(total.false_alarms, total.frames),
            "false_alarms_per_minute": ratio(total.video_false_alarms, total.minutes),
            "targets": np.asarray(total.targets),
            "found": np.asarray(total.found),
            "false_alarms": np.asarray(total.false_alarms),
        }

    def compact(self, probability: np.ndarray, floor: float) -> np.ndarray:
        return np.where(probability <= floor, np.float32(0), probability)

    def drift(self, pair: Comparison, budget: DriftBudget, is_labelled: bool) -> list[Check]:
        overlap = (
            [pair.fall("miou", budget.miou if is_labelled else budget.agreement_miou)] if pair.knows("miou") else []
        )
        # With no labels FP32 has no false alarms by definition, so the share is of its detections.
        alarms = (
            budget.false_alarms if is_labelled else max(budget.false_alarms, budget.false_alarms_share * pair.found)
        )
        return [
            *overlap,
            pair.losses(budget.lost, budget.lost_share),
            pair.rise("fa", "Fa", budget.fa, budget.fa_share),
            pair.rise("false_alarms", "Number of false alarms", alarms, budget.false_alarms_share),
        ]

    def blindness_floor(self, summary: Summary, budgets: Budgets) -> Check:
        return Check(name="min_pd", label="Pd", value=summary["pd"] or 0, limit=budgets.min_pd, is_floor=True)

    def rank(self, summary: Summary) -> tuple[float, ...]:
        return 100 if summary["pd"] is None else summary["pd"], -(summary["false_alarms_per_frame"] or 0)

    def flooding_floors(self, scores: Sequence[FrameScore], budgets: Budgets, is_labelled: bool) -> list[Check]:
        total = Counts(*np.sum([score.counts for score in scores], axis=0).tolist())
        area = max(total.pixels, LEAST_AREA * total.frames)
        if not is_labelled:
            coverage = 100 * total.flagged_pixels / area
            each_frame = sum(len(score.detections) for score in scores) / total.frames
            return [
                Check(name="max_coverage", label="Pixels flagged, %", value=coverage, limit=budgets.max_coverage),
                Check(
                    name="max_detections", label="Detections a frame", value=each_frame, limit=budgets.max_detections
                ),
            ]
        coverage, each_frame = 100 * total.stray_pixels / area, total.false_alarms / total.frames
        most = budgets.max_stray_detections
        floors = [
            Check(name="max_coverage", label="Background flagged, %", value=coverage, limit=budgets.max_coverage),
            Check(name="max_stray_detections", label="False alarms a frame", value=each_frame, limit=most),
        ]
        miou = self.summary(scores)["miou"]
        if miou is not None:
            floors.append(Check(name="min_miou", label="mIoU", value=miou, limit=budgets.min_miou, is_floor=True))
        return floors
