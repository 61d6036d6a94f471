"""Gathers, frame by frame, the detail behind a verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import cv2
import numpy as np

from edge.bundle.manifest import Manifest
from edge.data.images import encode
from edge.data.labels import Truth
from edge.data.preprocess import Preprocessing
from edge.gate.report import Change, SizeBand
from edge.gate.trial import Outcome
from edge.metrics.components import Detection
from edge.metrics.curve import Curve, CurvePoint
from edge.metrics.matching import match
from edge.metrics.task import FrameScore

SIZE_BANDS = {4: "1 to 4", 9: "5 to 9", 25: "10 to 25", 81: "26 to 81", np.inf: "over 81"}  # pixels
CROP_SIDE = 32
MOST_CHANGES, MOST_CROPS = 10_000, 500  # only a ruined engine has more


class Findings:
    def __init__(self, manifest: Manifest) -> None:
        self.changes: list[Change] = []
        self.crops: list[tuple[Change, dict[str, bytes]]] = []  # PNGs of the frame, the truth and each stage
        self._threshold = manifest.threshold
        self._display = Preprocessing(window=manifest.preprocessing.window)
        self._has_curves = manifest.task == "small-target"
        self._curves: dict[str, Curve] = defaultdict(lambda: Curve(manifest.threshold))
        self._targets: Counter[str] = Counter()
        self._found: dict[str, Counter[str]] = defaultdict(Counter)

    def add_tested(self, outcome: Outcome) -> None:
        self.add_changes(outcome)
        targets = outcome.scores["engine"].targets
        bands = [next(name for top, name in SIZE_BANDS.items() if target.area <= top) for target in targets]
        self._targets.update(bands)
        for stage, score in outcome.scores.items() if self._has_curves else ():
            self._curves[stage].add(outcome.probabilities[stage], Truth(outcome.truth), score)
            self._found[stage].update(band for band, found in zip(bands, score.found, strict=True) if found)

    def add_changes(self, outcome: Outcome) -> None:
        if len(self.changes) >= MOST_CHANGES:
            return
        seen: dict[tuple[str, Detection], list[str]] = defaultdict(list)
        for stage in outcome.case.baselines:
            for difference in _differences(outcome.scores[stage], outcome.scores["engine"]):
                seen[difference].append(stage)
        for (kind, spot), stages in seen.items():
            place = {"x": round(spot.x, 1), "y": round(spot.y, 1), "area": spot.area}
            change = Change.model_validate({"kind": kind, "against": stages, "frame": outcome.case.name, **place})
            self.changes.append(change)
            if kind != "gained" and len(self.crops) < MOST_CROPS:
                self.crops.append((change, self._crops_around(spot, outcome)))

    def curves(self) -> dict[str, list[CurvePoint]]:
        return {stage: curve.points() for stage, curve in self._curves.items()}

    def by_size(self) -> list[SizeBand]:
        return [
            SizeBand(pixels=band, targets=self._targets[band], found={s: n[band] for s, n in self._found.items()})
            for band in SIZE_BANDS.values()
            if self._targets[band]
        ]

    def _crops_around(self, spot: Detection, outcome: Outcome) -> dict[str, bytes]:
        side = max(CROP_SIDE, *spot.box[2:])
        top, left = (
            int(np.clip(centre - side // 2, 0, max(0, length - side)))
            for centre, length in zip((spot.y, spot.x), outcome.truth.shape, strict=True)
        )
        region = np.s_[top : top + side, left : left + side]
        scene = self._display.levels(outcome.case.frame)[region].astype(np.float32)
        masks = {"truth": outcome.truth[region]} | {
            s: p[region] > self._threshold for s, p in outcome.probabilities.items()
        }
        pictures = {"frame": cv2.normalize(scene, scene, 0, 255, cv2.NORM_MINMAX)} | {
            n: 255 * m for n, m in masks.items()
        }
        return {name: encode(picture.astype(np.uint8)) for name, picture in pictures.items()}


def _differences(before: FrameScore, after: FrameScore) -> Iterator[tuple[str, Detection]]:
    for target, was_found, is_found in zip(after.targets, before.found, after.found, strict=True):
        if was_found != is_found:
            yield "lost" if was_found else "gained", target
    for alarm, earlier in zip(after.false_alarms, match(after.false_alarms, before.false_alarms), strict=True):
        if earlier is None:
            yield "false_alarm", alarm
