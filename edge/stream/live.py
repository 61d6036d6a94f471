"""Cameras, network streams and pipes: always the newest frame, and never silence about a dead one."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from datetime import datetime, timezone
from typing import NamedTuple

import cv2
import numpy as np

from edge.data.images import to_grey
from edge.data.video import DEFAULT_FPS
from edge.errors import EdgeError
from edge.progress import say
from edge.stream.frame import Frame, Recording

SILENT_SECONDS = 1.0  # with no frame, before each "no_signal" line
FROZEN_SECONDS = 1.0  # of identical frames; slow cores repeat each frame a few times
RETRY_SECONDS = 0.5
TIMEOUT_SECONDS = 5.0
FLAT_COUNTS = 2  # from the darkest pixel to the brightest


class Unavailable(EdgeError):
    """A source cannot be opened now, but may be later."""


class Capture(NamedTuple):
    pixels: np.ndarray
    seconds: float | None = None  # by the source's own clock, if it has one
    fps: float = DEFAULT_FPS


class _Arrival(NamedTuple):
    number: int
    time: float  # since 1970
    seconds: float  # on a steady clock that runs on through outages
    capture: Capture


class LiveSource:
    """Reads in a thread. With `drops` unset it waits for the engine instead, as suits a piped recording."""

    def __init__(
        self, name: str, stem: str, connect: Callable[[], Iterator[Capture]], reconnects: bool, drops: bool
    ) -> None:
        self.name, self._recording = name, Recording(stem)
        self._connect, self._reconnects, self._drops = connect, reconnects, drops
        self._changed = threading.Condition()
        self._newest: _Arrival | None = None
        self._count = 0
        self._ended = False
        self._error: Exception | None = None
        self._complaint = ""
        self._picture, self._first_seen = b"", 0.0

    def frames(self) -> Generator[Frame, None, None]:
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        expected = 0
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest or self._ended, SILENT_SECONDS)
                    arrival, self._newest = self._newest, None
                    self._changed.notify_all()
                    if arrival is None and self._ended:
                        break
                if arrival is None:
                    yield Frame(self.name, self._recording, None, None, live=_facts(time.time(), 0, "no_signal"))
                    continue
                pixels, _, fps = arrival.capture
                facts = _facts(arrival.time, arrival.number - expected, self._state(pixels))
                expected = arrival.number + 1
                yield Frame(self.name, self._recording, arrival.number, pixels, arrival.seconds, fps, facts)
        finally:
            self._end()
            if self._reconnects:  # A thread that is still inside a decoder would abort the interpreter's exit.
                reader.join(TIMEOUT_SECONDS + 1)
        if self._error:
            raise self._error

    def _read(self) -> None:
        try:
            self._read_one_connection()
            while self._reconnects and not self._ended:
                time.sleep(RETRY_SECONDS)
                self._read_one_connection()
        except (OSError, cv2.error):
            self._error = EdgeError(f"{self.name} cannot be read. Check the source.")
        except Exception as error:  # It is raised again in the main thread, which must not end as if all were well.
            self._error = error
        finally:
            self._end()

    def _read_one_connection(self) -> None:
        offset = None
        try:
            for capture in self._connect():
                self._complaint = ""
                seconds = time.monotonic()
                if capture.seconds is not None:  # The source's clock is free of the network's jitter.
                    offset = seconds - capture.seconds if offset is None else offset
                    seconds = offset + capture.seconds
                if not self._hand_over(_Arrival(self._count, time.time(), seconds, capture)):
                    return
                self._count += 1
        except Unavailable as error:
            if str(error) != self._complaint:
                say(f"edge: {error} Trying again.")
            self._complaint = str(error)

    def _hand_over(self, arrival: _Arrival) -> bool:
        """Returns whether more frames are wanted."""
        with self._changed:
            self._changed.wait_for(lambda: self._drops or self._ended or not self._newest)
            self._newest = arrival
            self._changed.notify_all()
            return not self._ended

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _state(self, pixels: np.ndarray) -> str:
        grey = to_grey(pixels)
        content = grey.tobytes()
        if content != self._picture:
            self._picture, self._first_seen = content, time.monotonic()
        spread = np.fmax.reduce(grey, axis=None) - np.fmin.reduce(grey, axis=None)  # These pass over NaN.
        if not spread > (0 if grey.dtype.kind == "f" else FLAT_COUNTS):
            return "flat"
        return "frozen" if time.monotonic() - self._first_seen >= FROZEN_SECONDS else "ok"


def _facts(captured: float, dropped: int, state: str) -> dict[str, object]:
    moment = datetime.fromtimestamp(captured, timezone.utc).isoformat(timespec="milliseconds")
    return {"time": moment, "dropped": dropped, "state": state}
