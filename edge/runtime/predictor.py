"""From a frame to detections, through any backend."""

from dataclasses import dataclass

import cv2
import numpy as np

from edge.data.history import History
from edge.data.images import checked_frame
from edge.data.preprocess import Preprocessing
from edge.errors import EdgeError, GateFailed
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

    def __call__(self, frame: np.ndarray, ignore: np.ndarray | None = None, history: History | None = None) -> Result:
        """`frame` is grey, BGR or BGRA at any depth. Nothing is detected where `ignore` is not 0."""
        probability = self.probability(frame, history, ignore)
        refuse_broken(probability)
        return self.result(probability)

    def result(self, probability: np.ndarray) -> Result:
        mask = probability > self.threshold
        return Result(mask, find_detections(mask, probability), probability)

    def probability(
        self, frame: np.ndarray, history: History | None = None, ignore: np.ndarray | None = None
    ) -> np.ndarray:
        frame = checked_frame(frame)
        height, width = frame.shape[:2]
        if ignore is not None:
            ignore = _checked_ignore(ignore, height, width)
        planes = self.preprocessing.planes(frame, history, ignore, out=self.backend.input[0])
        probability = self.from_planes(planes)
        if probability.shape != (height, width):
            probability = cv2.resize(probability, (width, height))
        if ignore is not None:
            probability[ignore] = 0
        return probability

    def from_planes(self, planes: np.ndarray) -> np.ndarray:
        """The probabilities for what `Preprocessing.planes` gave."""
        space = self.backend.input[0]
        if planes.shape == space.shape:
            space[...] = planes  # NumPy skips this if they are the same memory.
            return self.backend.infer()[0, 0].copy()
        probability = np.empty(planes.shape[1:], np.float32)
        for tile in tiles(planes, space.shape[1], space.shape[2], self.preprocessing.padding):
            space[...] = tile.pixels
            probability[tile.target] = self.backend.infer()[0, 0][tile.kept]
        return probability


def refuse_broken(probability: np.ndarray) -> None:
    """NaN compares as "no target", which must not pass in silence."""
    if not np.isfinite(probability.max()):
        raise GateFailed("The engine gave a NaN or infinite output. Build it again with --precision fp32.")


def _checked_ignore(ignore: np.ndarray, height: int, width: int) -> np.ndarray:
    ignore = np.asarray(ignore, bool)
    if ignore.ndim == 3:
        ignore = np.asarray(ignore[..., :3].any(axis=2))
    if ignore.shape != (height, width):
        raise EdgeError(f"`ignore` has shape {ignore.shape}, not the frame's {(height, width)}. Give it that size.")
    return ignore
