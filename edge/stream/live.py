"""Cameras and network streams: always the newest frame, and never silence about a dead one."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timezone

import cv2
import numpy as np

from edge.data.images import checked_frame, to_grey
from edge.errors import EdgeError
from edge.stream.frame import Frame

SILENT_SECONDS = 1.0  # with no frame, before each "no_signal" line
FROZEN_SECONDS = 1.0  # of identical frames; slow cores repeat each frame a few times
RETRY_SECONDS = 0.5
TIMEOUT_MS = 5000
FLAT_COUNTS = 2  # from the darkest pixel to the brightest


def is_url(source: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]*://", source) is not None


def is_camera(source: str) -> bool:
    return source.startswith(("/dev/video", "/dev/v4l/"))


def redacted(source: str) -> str:
    """Less the login, and the query and path settings in which some cameras take one."""
    if not is_url(source):
        return source
    scheme, _, rest = source.partition("://")
    rest = re.sub(r"=[^&]*", "=***", rest.rpartition("@")[2])
    # An "@" after a "=" may lie inside a password in the query, so what follows it is no host.
    return f"{scheme}://{'***' if re.search('[?&].*=.*@', source) else rest}"


def capture_frames(source: str) -> Iterator[np.ndarray]:
    """Until the connection is lost."""
    if is_camera(source):
        capture = cv2.VideoCapture(source, cv2.CAP_V4L2)
        # Thermal cores offer their full depth as Y16; other cameras decline it and keep their format.
        capture.set(cv2.CAP_PROP_FOURCC, y16 := cv2.VideoWriter.fourcc(*"Y16 "))
        if int(capture.get(cv2.CAP_PROP_FOURCC)) == y16:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    else:
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, TIMEOUT_MS]
        capture = cv2.VideoCapture(source, cv2.CAP_FFMPEG, [*timeouts, cv2.CAP_PROP_N_THREADS, 1])
    try:
        while (frame := capture.read()[1]) is not None:
            yield checked_frame(frame, redacted(source))
    finally:
        capture.release()


class LiveSource:
    """Reads in a thread. With `drops` unset it waits for the engine instead, as suits a piped recording."""

    def __init__(
        self, name: str, stem: str, connect: Callable[[], Iterator[np.ndarray]], reconnects: bool, drops: bool
    ) -> None:
        self.name, self.stem = name, stem
        self._connect, self._reconnects, self._drops = connect, reconnects, drops
        self._changed = threading.Condition()
        self._newest: tuple[int, float, np.ndarray] | None = None
        self._ended = False
        self._error: Exception | None = None
        self._picture, self._first_seen = b"", 0.0

    def frames(self) -> Iterator[Frame]:
        reader, last = threading.Thread(target=self._read, daemon=True), -1
        reader.start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest or self._ended, SILENT_SECONDS)
                    newest, self._newest = self._newest, None
                    self._changed.notify_all()
                    if not newest and self._ended:
                        break
                if newest is None:
                    yield Frame(self.name, self.stem, None, None, live=_facts(time.time(), 0, "no_signal"))
                    continue
                index, captured, pixels = newest
                facts, last = _facts(captured, index - last - 1, self._state(pixels)), index
                yield Frame(self.name, self.stem, index, pixels, live=facts)
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()
            if self._reconnects:  # a thread that is still inside OpenCV would abort the interpreter's exit
                reader.join(TIMEOUT_MS / 1000 + 1)
        if self._error:
            raise self._error

    def _read(self) -> None:
        index = 0
        try:
            while not self._ended:
                for pixels in self._connect():
                    captured = time.time()
                    with self._changed:
                        self._changed.wait_for(lambda: self._drops or self._ended or not self._newest)
                        if self._ended:
                            return
                        self._newest, index = (index, captured, pixels), index + 1
                        self._changed.notify_all()
                if not self._reconnects:
                    return
                time.sleep(RETRY_SECONDS)
        except (EdgeError, OSError, cv2.error) as error:
            self._error = error if isinstance(error, EdgeError) else EdgeError(f"{self.name} cannot be read.")
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _state(self, pixels: np.ndarray) -> str:
        grey = to_grey(pixels)
        if (content := grey.tobytes()) != self._picture:
            self._picture, self._first_seen = content, time.monotonic()
        spread = np.fmax.reduce(grey, axis=None) - np.fmin.reduce(grey, axis=None)  # these pass over NaN
        if not spread > (0 if grey.dtype.kind == "f" else FLAT_COUNTS):
            return "flat"
        return "frozen" if time.monotonic() - self._first_seen >= FROZEN_SECONDS else "ok"


def _facts(captured: float, dropped: int, state: str) -> dict[str, object]:
    moment = datetime.fromtimestamp(captured, timezone.utc).isoformat(timespec="milliseconds")
    return {"time": moment, "dropped": dropped, "state": state}
