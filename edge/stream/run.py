"""`edge run`: frames in; JSON lines, masks and overlays out."""

import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from edge.detector import BaseDetector, Stream
from edge.errors import EdgeError
from edge.metrics.components import Detection
from edge.progress import progress, say
from edge.runtime.predictor import Result
from edge.stream.frame import Frame, Recording
from edge.stream.outputs import Outputs
from edge.stream.overlay import Painter
from edge.stream.regions import Ignored
from edge.stream.sources import Sources
from edge.tracking import Track

DECIMALS = {"x": 2, "y": 2, "vx": 2, "vy": 2, "score": 4}


def run(
    detector: BaseDetector, sources: Sources, ignored: Ignored, outputs: Outputs, is_simulated: bool = False
) -> int:
    """Returns the exit code. A file that cannot be read is named and skipped."""
    worker = _Worker(detector, ignored, outputs)
    has_skipped = False
    with _deferred_stop() as stops, _file_progress(sources) as show_progress, closing(outputs):
        for item in sources:
            if stops:
                break
            if isinstance(item, EdgeError):
                say(f"edge: {item}")
                has_skipped = True
                continue
            line = worker.line_for(item)
            if is_simulated:
                line["simulated"] = True
            sys.stdout.write(json.dumps(line) + "\n")
            sys.stdout.flush()
            show_progress(item)
    if stops:
        return 128 + stops[0]
    return EdgeError.exit_code if has_skipped else 0


class _Worker:
    """Takes each frame through the detector to the outputs, and starts afresh with each recording."""

    def __init__(self, detector: BaseDetector, ignored: Ignored, outputs: Outputs) -> None:
        self._detector, self._ignored, self._outputs = detector, ignored, outputs
        self._recording: Recording | None = None
        self._stream: Stream | None = None
        self._painter = Painter()

    def line_for(self, frame: Frame) -> dict[str, Any]:
        line: dict[str, Any] = {"source": frame.source, "frame": frame.index}
        if frame.live:
            line |= frame.live
        elif frame.recording.is_sequence:
            line["seconds"] = round(frame.seconds, 4)
        if frame.pixels is None:
            return line | {"detections": [], "tracks": []}

        result, tracks = self._detect(frame)
        line["detections"] = [_described(detection) for detection in result.detections]
        if frame.recording.is_sequence:
            line["tracks"] = [_described(track) for track in tracks]
        if self._outputs.masks:
            line["mask"] = str(self._outputs.write_mask(frame, result.mask))
        if self._outputs.overlay:
            self._outputs.write_overlay(frame, self._painter.draw(frame.pixels, result.detections, tracks))
        return line

    def _detect(self, frame: Frame) -> tuple[Result, list[Track]]:
        assert frame.pixels is not None
        if frame.recording is not self._recording:
            self._recording, self._painter = frame.recording, Painter()
            self._stream = self._detector.stream(frame.fps) if frame.recording.is_sequence else None
        ignore = self._ignored.mask(frame.pixels.shape)
        if self._stream is None:
            return self._detector(frame.pixels, ignore), []
        result = self._stream(frame.pixels, ignore, frame.seconds)
        return result, result.tracks


def _described(item: Detection | Track) -> dict[str, Any]:
    fields = item._asdict()
    return fields | {name: round(fields[name], digits) for name, digits in DECIMALS.items() if name in fields}


@contextmanager
def _file_progress(sources: Sources) -> Iterator[Callable[[Frame], None]]:
    """On a terminal the results themselves show progress, and a bar would tear them."""
    if not sources.files or sys.stdout.isatty():
        yield lambda _: None
        return
    shares = {str(path): number / len(sources.files) for number, path in enumerate(sources.files)}
    with progress("Running") as update:
        yield lambda frame: update(shares[frame.source], f"frame {frame.index}")


@contextmanager
def _deferred_stop() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM, to act on between frames. A second one acts at once."""
    stops: list[int] = []

    def note(number: int, _frame: object) -> None:
        if stops:
            sys.exit(128 + number)
        stops.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stops
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
