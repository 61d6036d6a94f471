"""From a frame to detections, through any backend."""

from dataclasses import dataclass

import cv2
import numpy as np

from edge.data.images import checked_frame
from edge.data.preprocess import Preprocessing
from edge.errors import GateFailed
from edge.metrics.components import Detection, find_detections
from edge.runtime.backend import Backend
from edge.runtime.tiling import tiles


@dataclass(frozen=True)
class Result:
    """All in the frame's own pixels, and the caller's to keep."""

    mask: np.ndarray  # bool (height, width)
    detections: list[Detection]
    probability: np.ndarray  # float32 (height, width)


class Predictor:
    """Reference, pruned network and engine all run through this, so geometry never counts as drift."""

    def __init__(self, backend: Backend, preprocessing: Preprocessing, threshold: float) -> None:
        self.backend, self.preprocessing, self.threshold = backend, preprocessing, threshold

    def __call__(self, frame: np.ndarray, ignore: np.ndarray | None = None) -> Result:
        """`frame` is grey, BGR or BGRA at any depth. Nothing is detected where `ignore` is True."""
        probability = self.probability(frame)
        if not np.isfinite(probability.max()):  # NaN compares as "no target", which must not pass in silence
            raise GateFailed("The engine gave a NaN or infinite output. Build it again with --precision fp32.")
        if ignore is not None:
            probability[ignore] = 0
        return self.result(probability)

    def result(self, probability: np.ndarray) -> Result:
        mask = probability > self.threshold
        return Result(mask, find_detections(mask, probability), probability)

    def probability(self, frame: np.ndarray) -> np.ndarray:
        frame = checked_frame(frame)
        levels = self.preprocessing.levels(frame)
        probability = np.empty(levels.shape[:2], np.float32)
        for tile in tiles(levels, *self.backend.input.shape[2:]):
            self.preprocessing.normalize(tile.pixels, self.backend.input[0])
            probability[tile.target] = self.backend.infer()[0, 0][tile.kept]
        if probability.shape != frame.shape[:2]:
            return cv2.resize(probability, (frame.shape[1], frame.shape[0]))
        return probability
