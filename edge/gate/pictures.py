"""Small enlarged pictures of what a model found, missed and made up."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edge.data.cases import Case
from edge.data.images import encode, to_grey
from edge.metrics.components import Detection
from edge.metrics.task import FrameScore

Kind = Literal["found", "missed", "false_alarm"]
LEAST_SIDE = 48  # A crop shows at least this many of the frame's pixels each way.
SHOWN_SIDE = 144
LABEL_COLOUR, DETECTION_COLOUR = (233, 180, 86), (0, 159, 230)  # BGR: a blue and an orange that all can tell apart.
SAME_PLACE = 24  # Within this many pixels in one recording, it is taken to be the same object again.
MOST_KEPT = 400  # Of each kind, this many crops are kept to choose from.
MOST_FROM_ONE_RECORDING = 12


class Picture(NamedTuple):
    frame: str
    spot: Detection
    png: bytes


class Crop:
    """The part of a frame around one spot. It is stretched to full contrast, so that faint targets show."""

    def __init__(self, frame: np.ndarray, spot: Detection) -> None:
        height, width = frame.shape[:2]
        side = max(LEAST_SIDE, math.ceil(1.5 * max(spot.box[2:])))
        self._top = int(np.clip(spot.y - side // 2, 0, max(0, height - side)))
        self._left = int(np.clip(spot.x - side // 2, 0, max(0, width - side)))
        self._region = np.s_[self._top : self._top + side, self._left : self._left + side]
        self._pixels = frame[self._region].copy()
        self._zoom = SHOWN_SIDE / max(self._pixels.shape[:2])

    def outlined(self, labels: list[Detection], detections: list[Detection]) -> bytes:
        """Returns a PNG with a blue box around each label, and an orange one around each detection."""
        grey = to_grey(self._pixels).astype(np.float32)
        is_finite = np.isfinite(grey)
        grey[~is_finite] = grey[is_finite].min() if is_finite.any() else 0
        stretched = cv2.normalize(grey, grey, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
        picture = cv2.cvtColor(self._enlarged(stretched), cv2.COLOR_GRAY2BGR)
        for spots, colour, margin in ((labels, LABEL_COLOUR, 4), (detections, DETECTION_COLOUR, 2)):
            for spot in spots:
                left, top, width, height = spot.box
                corners = (
                    self._shown(left - margin, top - margin),
                    self._shown(left + width + margin, top + height + margin),
                )
                cv2.rectangle(picture, *corners, colour)
        return cv2.imencode(".png", picture, [cv2.IMWRITE_PNG_COMPRESSION, 6])[1].tobytes()

    def mask(self, probability: np.ndarray, threshold: float) -> bytes:
        """Returns a PNG of the pixels that a model flags."""
        return encode(255 * (probability[self._region] > threshold).astype(np.uint8))

    def _enlarged(self, picture: np.ndarray) -> np.ndarray:
        method = cv2.INTER_NEAREST if self._zoom >= 1 else cv2.INTER_AREA
        size = [max(1, round(side * self._zoom)) for side in picture.shape[::-1]]
        return cv2.resize(picture, size, interpolation=method)

    def _shown(self, x: float, y: float) -> tuple[int, int]:
        return round((x - self._left) * self._zoom), round((y - self._top) * self._zoom)


class _Example(NamedTuple):
    frame: str
    spot: Detection
    crop: Crop
    score: FrameScore


class Gallery:
    """Keeps examples of each kind from as many recordings as it can, and each object about once."""

    def __init__(self) -> None:
        self._examples: dict[Kind, dict[str, list[_Example]]] = {"found": {}, "missed": {}, "false_alarm": {}}

    def add(self, case: Case, score: FrameScore) -> None:
        for kind, spot in _spots(score):
            by_recording, recording = self._examples[kind], case.recording or case.name
            if recording not in by_recording and len(by_recording) >= MOST_KEPT:
                continue
            kept = by_recording.setdefault(recording, [])
            is_new = all(math.hypot(spot.x - old.spot.x, spot.y - old.spot.y) > SAME_PLACE for old in kept)
            if is_new and len(kept) < MOST_FROM_ONE_RECORDING:
                kept.append(_Example(case.name, spot, Crop(case.frame, spot), score))

    def pictures(self, kind: Kind, count: int) -> list[Picture]:
        """Takes one from each recording in turn."""
        turns = itertools.chain.from_iterable(itertools.zip_longest(*self._examples[kind].values()))
        return [
            Picture(example.frame, example.spot, example.crop.outlined(example.score.targets, example.score.detections))
            for example in itertools.islice(filter(None, turns), count)
        ]


def _spots(score: FrameScore) -> Iterator[tuple[Kind, Detection]]:
    for target, is_found in zip(score.targets, score.found, strict=True):
        yield "found" if is_found else "missed", target
    for alarm in score.false_alarms:
        yield "false_alarm", alarm
