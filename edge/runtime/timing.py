"""Times an engine."""

import itertools
import time
import timeit
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from edge.progress import progress
from edge.runtime.backend import WHOLE_FRAME_MARK, Backend
from edge.runtime.predictor import Predictor
from edge.settings import Settings

LEAST_RUNS = 5
WARM_UP_SECONDS = 0.5  # at most; a GPU's clocks rise under load
REPORTED_SECONDS = 60.0  # of a soak; by then the board is as hot as it gets
CLIP_FRAMES = 30  # each timing frame stands for this many frames of a camera, after which the scene changes
PAN_PIXELS = 2


class Timing(Settings):
    p50_ms: float
    p99_ms: float
    fps: float  # runs over the time that they took
    runs: int


class Speed(Settings):
    forward: Timing  # one engine-sized input, with the copies to and from a GPU
    end_to_end: Timing  # from an array to detections
    worst_case: Timing | None  # the same from a turning camera, or on a screened engine's slowest path
    frame_size: tuple[int, int]

    @property
    def timings(self) -> dict[str, Timing]:
        width, height = self.frame_size
        named = {"Forward pass": self.forward, f"{width}x{height} frame to detections": self.end_to_end}
        if self.worst_case:
            named["The same in the slowest case"] = self.worst_case
        return named


class _WholeFrames(Backend):
    """Has a screened engine compute every pixel, as it does in a scene full of targets."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.input = backend, backend.input

    def infer(self) -> np.ndarray:
        self.input.flat[0] = WHOLE_FRAME_MARK
        return self.backend.infer()


def time_calls(call: Callable[[], object], seconds: float) -> Timing:
    """After a warm-up; of a long run, only the last minute."""
    warm = time.perf_counter() + min(seconds / 4, WARM_UP_SECONDS)
    call()
    while time.perf_counter() < warm:
        call()
    runs: deque[tuple[float, float]] = deque()
    with progress("Timing") as update:
        first = ended = time.perf_counter()
        while ended - first < seconds or len(runs) < LEAST_RUNS:
            started = time.perf_counter()
            call()
            ended = time.perf_counter()
            runs.append((started, ended - started))
            while runs[0][0] < ended - REPORTED_SECONDS and len(runs) > LEAST_RUNS:
                runs.popleft()
            update((ended - first) / seconds, "")
    durations = np.array(runs)[:, 1]
    p50, p99 = 1000 * np.percentile(durations, (50, 99))
    return Timing(p50_ms=p50, p99_ms=p99, fps=1 / durations.mean(), runs=len(runs))


def race(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Each call's median in ms. They take turns, so that a busy spell on the machine slows all alike."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(rounds) <= LEAST_RUNS:
        rounds.append([timeit.timeit(call, number=1) for call in calls])
    return (1000 * np.median(rounds[1:], axis=0)).tolist()  # the first round warms up


def time_frames(predictor: Predictor, frames: Sequence[np.ndarray], seconds: float) -> Timing:
    """Times the frames as one camera's, with the history that a stream keeps."""
    history, cycle = predictor.preprocessing.new_history(), itertools.cycle(frames)
    return time_calls(lambda: predictor(next(cycle), history=history), seconds)


def measure_speed(predictor: Predictor, frames: Sequence[np.ndarray], seconds: float, is_screened: bool) -> Speed:
    """The usual case runs last, for `seconds`, so that a soak ends on it."""
    briefly = min(seconds / 2, 5)
    predictor.probability(frames[0])  # leaves real pixels in the input
    forward = time_calls(predictor.backend.infer, briefly)
    worst_case = None
    if is_screened:
        slowest = Predictor(_WholeFrames(predictor.backend), predictor.preprocessing, predictor.threshold)
        worst_case = time_frames(slowest, frames, briefly)
    elif predictor.preprocessing.history:
        worst_case = time_frames(predictor, _clips(frames, PAN_PIXELS), briefly)
    end_to_end = time_frames(predictor, _clips(frames) if predictor.preprocessing.history else frames, seconds)
    height, width = frames[0].shape[:2]
    return Speed(forward=forward, end_to_end=end_to_end, worst_case=worst_case, frame_size=(width, height))


def _clips(frames: Sequence[np.ndarray], pan_pixels: int = 0) -> list[np.ndarray]:
    """Makes each frame a short clip, from a camera that turns back and forth by `pan_pixels`."""
    clips = []
    for frame in frames:
        clips += [frame, np.roll(frame, pan_pixels, axis=1)] * (CLIP_FRAMES // 2)
    return clips
