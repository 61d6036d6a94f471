"""Samples a board's power and temperature while an engine runs."""

import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import NamedTuple

from edge.device.board import Board
from edge.progress import say
from edge.settings import Settings

SECONDS_BETWEEN_SAMPLES = 0.2
SAMPLES_KEPT = 1000


class Power(Settings):
    watts: float | None  # the whole module's mean draw
    millijoules_per_frame: float | None
    celsius: float | None  # the hottest reading
    power_mode: str | None
    throttling: list[str]


class Reading(NamedTuple):
    seconds: float
    watts: float | None
    celsius: float | None


class PowerMeter:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._stop, self._resources = threading.Event(), ExitStack()
        self._samples: deque[Reading] = deque(maxlen=SAMPLES_KEPT)
        self._throttling: set[str] = set()

    def __enter__(self) -> "PowerMeter":
        self._events = self._board.overcurrent_events()
        watts = self._board.watts if self._board.watts() is not None else self._jtop_watts()
        sampler = threading.Thread(target=self._sample, args=[watts])
        sampler.start()
        self._resources.callback(sampler.join)
        return self

    def __exit__(self, *_error: object) -> None:
        self._stop.set()
        self._resources.close()

    def summary(self, seconds: float, fps: float) -> Power:
        """Over the last `seconds`, in which the engine ran at `fps`. Throttling at any time is named."""
        recent = [sample for sample in self._samples if sample.seconds >= self._samples[-1].seconds - seconds]
        readings = [sample.watts for sample in recent if sample.watts is not None]
        watts = statistics.fmean(readings) if readings else None
        overcurrent = {"over-current"} if self._board.overcurrent_events() > self._events else set()
        return Power(
            watts=watts,
            millijoules_per_frame=watts and 1000 * watts / fps,
            celsius=max((sample.celsius for sample in recent if sample.celsius is not None), default=None),
            power_mode=self._board.power_mode(),
            throttling=sorted(self._throttling | overcurrent),
        )

    def _sample(self, watts: Callable[[], float | None]) -> None:
        while True:
            self._samples.append(Reading(time.monotonic(), watts(), self._board.celsius()))
            self._throttling |= self._board.thermal_throttles()
            if self._stop.wait(SECONDS_BETWEEN_SAMPLES):
                return

    def _jtop_watts(self) -> Callable[[], float | None]:
        """jetson-stats' service runs as root, and so can read rails that this user cannot."""
        if find_spec("jtop"):
            from jtop import JtopException, jtop

            try:
                service = self._resources.enter_context(jtop())
            except JtopException as error:
                say(f"jetson-stats gives no power readings: {error}")
            else:
                return lambda: service.power["tot"]["power"] / 1000
        return lambda: None
