"""Gathers, frame by frame, the detail behind a verdict."""

from collections import Counter, defaultdict

import numpy as np

from edge.bundle.manifest import Manifest
from edge.gate.pictures import Crop, Gallery
from edge.gate.recordings import RecordingRows
from edge.gate.report import Change, SizeBand
from edge.gate.trial import Outcome
from edge.metrics.changes import ChangeKind, changes_between
from edge.metrics.components import Detection
from edge.metrics.curve import Curve, CurvePoint
from edge.metrics.tasks import TASKS

SIZE_BANDS = {4: "1 to 4", 9: "5 to 9", 25: "10 to 25", 81: "26 to 81", np.inf: "over 81"}  # Areas are in pixels.
MOST_CHANGES, MOST_CROPS = 10_000, 200  # Only a ruined engine has more.


class Findings:
    def __init__(self, manifest: Manifest) -> None:
        self.changes: list[Change] = []
        self.dim_changes: list[Change] = []
        self.gallery = Gallery()
        self.rows = RecordingRows(TASKS[manifest.task])
        # These tell the likely cause when FP32 itself fails.
        self.pixels = self.labelled_pixels = self.flagged_pixels = 0
        self._crops: dict[bool, list[tuple[Change, dict[str, bytes]]]] = {False: [], True: []}
        self._threshold = manifest.threshold
        self._has_targets = TASKS[manifest.task].unit == "targets"
        self._curves: dict[str, Curve] = defaultdict(lambda: Curve(manifest.threshold))
        self._targets: Counter[str] = Counter()
        self._found: dict[str, Counter[str]] = defaultdict(Counter)

    def add_tested(self, outcome: Outcome) -> None:
        self.add_changes(outcome)
        if outcome.view.is_dim:
            return
        engine = outcome.scores["engine"]
        self.rows.add(outcome.case, engine)
        if not self._has_targets:
            return
        self.gallery.add(outcome.case, engine)
        self.pixels += outcome.probabilities["engine"].size
        self.labelled_pixels += sum(target.area for target in engine.targets)
        self.flagged_pixels += sum(found.area for found in outcome.scores["reference"].detections)
        bands = [next(name for top, name in SIZE_BANDS.items() if target.area <= top) for target in engine.targets]
        self._targets.update(bands)
        for stage, score in outcome.scores.items():
            self._curves[stage].add(outcome.probabilities[stage], outcome.truth, score)
            self._found[stage].update(band for band, is_found in zip(bands, score.found, strict=True) if is_found)

    def add_changes(self, outcome: Outcome) -> None:
        is_dim = outcome.view.is_dim
        changes, crops = self.dim_changes if is_dim else self.changes, self._crops[is_dim]
        if len(changes) >= MOST_CHANGES:
            return
        stages_that_differ: dict[tuple[ChangeKind, Detection], list[str]] = defaultdict(list)
        for stage, score in outcome.scores.items():
            for difference in changes_between(score, outcome.scores["engine"]):
                stages_that_differ[difference].append(stage)
        for (kind, spot), stages in stages_that_differ.items():
            change = Change(
                kind=kind,
                against=tuple(stages),
                frame=outcome.case.name,
                view=outcome.view.name,
                x=round(spot.x, 1),
                y=round(spot.y, 1),
                area=spot.area,
            )
            changes.append(change)
            if kind != "gained" and len(crops) < MOST_CROPS:
                crops.append((change, self._crops_around(spot, outcome)))

    def crops(self) -> list[tuple[Change, dict[str, bytes]]]:
        """Returns PNGs of the frame and of each stage's mask, for the targets lost and the new false alarms."""
        return (self._crops[False] + self._crops[True])[:MOST_CROPS]

    def curves(self) -> dict[str, list[CurvePoint]]:
        return {stage: curve.points() for stage, curve in self._curves.items()}

    def by_size(self) -> list[SizeBand]:
        return [
            SizeBand(pixels=band, targets=self._targets[band], found={s: n[band] for s, n in self._found.items()})
            for band in SIZE_BANDS.values()
            if self._targets[band]
        ]

    def _crops_around(self, spot: Detection, outcome: Outcome) -> dict[str, bytes]:
        crop = Crop(outcome.case.frame, spot)
        masks = {stage: crop.mask(probability, self._threshold) for stage, probability in outcome.probabilities.items()}
        return {"frame": crop.outlined(outcome.scores["engine"].targets, []), **masks}
