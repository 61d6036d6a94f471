"""`edge run`: frames in; JSON lines, masks and overlays out."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from edge.errors import EdgeError
from edge.metrics.components import Detection
from edge.progress import progress, say
from edge.runtime.predictor import Predictor
from edge.stream.ignore import Ignored
from edge.stream.outputs import Destinations, OverlayWriter, write_mask
from edge.stream.overlay import draw_overlay
from edge.stream.sources import Sources


def run(
    predictor: Predictor, sources: Sources, ignored: Ignored, masks: Path | None, overlay: Path | None, overwrite: bool
) -> int:
    """Returns the exit code. A file that cannot be read is named and skipped."""
    destinations, skipped, started, lines = Destinations(sources.files, overwrite), 0, 0, 0
    # On a terminal the results themselves show progress, and a bar would tear them.
    bar = progress("Running") if sources.files and not sys.stdout.isatty() else nullcontext(lambda *_: None)
    with ExitStack() as stack:
        stops, update = stack.enter_context(_deferred_stop()), stack.enter_context(bar)
        writer = stack.enter_context(closing(OverlayWriter(overlay, destinations))) if overlay else None
        for frame in stack.enter_context(closing(sources.frames())):
            if stops:
                break
            if isinstance(frame, EdgeError):
                say(f"edge: {frame}")
                skipped += 1
                continue
            line: dict[str, Any] = {"source": frame.source, "frame": frame.index, **frame.live, "detections": []}
            if frame.pixels is not None:
                result = predictor(frame.pixels, ignored.mask(frame.pixels.shape))
                line["detections"] = [_described(detection) for detection in result.detections]
                is_first = frame.index == 0 or not started
                stem, started = destinations.stem(frame, is_first), started + is_first
                if masks:
                    line["mask"] = str(write_mask(masks, destinations, stem, frame, result.mask))
                if writer:
                    writer.write(stem, frame, draw_overlay(frame.pixels, result.detections))
            sys.stdout.write(json.dumps(line) + "\n")
            sys.stdout.flush()
            update((started + skipped - 1) / max(len(sources.files), 1), f"frame {(lines := lines + 1)}")
    return 128 + stops[0] if stops else EdgeError.exit_code if skipped else 0


def _described(detection: Detection) -> dict[str, Any]:
    rounded = {"x": round(detection.x, 2), "y": round(detection.y, 2), "score": round(detection.score, 4)}
    return detection._asdict() | rounded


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
