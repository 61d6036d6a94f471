"""The Python interface to a bundle: detections in one picture, and tracks in a camera's stream."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from edge.bundle.engines import Engines
from edge.bundle.folder import Bundle
from edge.data.preprocess import Polarity
from edge.errors import EdgeError, GateFailed
from edge.metrics.components import Detection
from edge.progress import say
from edge.runtime.predictor import Predictor, Result
from edge.runtime.registry import runtime_for
from edge.settings import changed
from edge.targets import Precision
from edge.tracking import Track, Tracker

Self = TypeVar("Self", bound="BaseDetector")


@dataclass(frozen=True)
class StreamResult(Result):
    tracks: list[Track]


class Stream:
    """Call it with the frames of one camera, in order. It keeps that camera's history and tracks."""

    def __init__(self, predictor: Predictor, fps: float = 30.0) -> None:
        self._predictor = predictor
        self._history = predictor.preprocessing.new_history()
        self._tracker = Tracker(fps, predictor.threshold)

    def __call__(
        self, frame: np.ndarray, ignore: np.ndarray | None = None, seconds: float | None = None
    ) -> StreamResult:
        """`seconds` is the frame's time on any steady clock. Give it if frames may be dropped."""
        result = self._predictor(frame, ignore, self._history)
        shift = self._history.shift if self._history else (0.0, 0.0)
        tracks = self._tracker.update(result.detections, result.probability, seconds, shift)
        return StreamResult(result.mask, result.detections, result.probability, tracks)

    def reset(self) -> None:
        """Forgets the history and the tracks, as when the camera is pointed at another scene."""
        self._history = self._predictor.preprocessing.new_history()
        self._tracker.reset()


class BaseDetector(Predictor):
    """Everything that a Detector does, over any predictor. It neither gates the engine nor says anything."""

    def __init__(
        self,
        predictor: Predictor,
        window: tuple[float, float] | None = None,
        polarity: Polarity | None = None,
        threshold: float | None = None,
        min_area: int | None = None,
    ) -> None:
        _check_operating_point(threshold, min_area)
        changes = {name: value for name, value in (("window", window), ("polarity", polarity)) if value}
        preprocessing = changed(predictor.preprocessing, changes)
        super().__init__(predictor.backend, preprocessing, predictor.threshold if threshold is None else threshold)
        self.min_area = min_area or 1

    def result(self, probability: np.ndarray) -> Result:
        result = super().result(probability)
        if self.min_area == 1:
            return result
        for detection in result.detections:
            if detection.area < self.min_area:
                _erase(result.mask, detection)
        kept = [detection for detection in result.detections if detection.area >= self.min_area]
        return Result(result.mask, kept, probability)

    def stream(self, fps: float = 30.0) -> Stream:
        """Each camera needs its own. The streams of one detector share its engine, so call them from one thread."""
        return Stream(self, fps)

    def close(self) -> None:
        """Frees the engine now rather than when the detector is collected."""
        self.backend.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Detector(BaseDetector):
    """Call it with a frame. An engine that has not passed the gate on this machine is gated first.

    `window`, `polarity` and `threshold` replace the bundle's own, and detections of fewer than `min_area` pixels are
    dropped. Use one Detector for each thread.
    """

    def __init__(
        self,
        bundle: str | Path,
        window: tuple[float, float] | None = None,
        polarity: Polarity | None = None,
        threshold: float | None = None,
        min_area: int | None = None,
    ) -> None:
        _check_operating_point(threshold, min_area)  # Gating may take minutes, so a typing error is refused first.
        self.bundle = Bundle(bundle)
        self.runtime = runtime_for(self.bundle.manifest.target)
        engines = Engines(self.bundle, self.runtime)
        self.precision, predictor = engines.verified() or _gated(engines)
        super().__init__(predictor, window, polarity, threshold, min_area)
        if self.threshold != predictor.threshold or self.min_area > 1:
            say(
                f"Threshold {self.threshold:g} with a least area of {self.min_area} was not gated. "
                f"The bundle was gated at threshold {predictor.threshold:g}, with detections of any area."
            )


def _check_operating_point(threshold: float | None, min_area: int | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise EdgeError(f"The threshold is {threshold}. Give a probability above 0 and below 1, such as 0.7.")
    if min_area is not None and not min_area >= 0:
        raise EdgeError(f"The least area is {min_area}. Give a number of pixels, such as 3.")


def _erase(mask: np.ndarray, detection: Detection) -> None:
    """Another detection may reach into its box, but only the detection itself spans the box both ways."""
    left, top, width, height = detection.box
    patch = mask[top : top + height, left : left + width]
    _, labels, stats, _ = cv2.connectedComponentsWithStats(patch.astype(np.uint8))
    spans_box = (stats[:, cv2.CC_STAT_WIDTH] == width) & (stats[:, cv2.CC_STAT_HEIGHT] == height)
    patch[spans_box[labels]] = False


def _gated(engines: Engines) -> tuple[Precision, Predictor]:
    from edge.gate.verify import verify

    with engines.gating():
        if verified := engines.verified():  # Another thread or process gated it while this one waited.
            return verified
        say(f"{engines.bundle.folder} has not been verified on this machine. Gating it first.")
        report = verify(engines.bundle, engines.runtime)
    if verified := engines.verified():
        return verified
    failures = "; ".join(check.label for check in report.checks if not check.passed)
    raise GateFailed(f"{engines.bundle.folder} fails its gate on this machine ({failures}). See its report.html.")
