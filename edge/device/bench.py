"""`edge bench`: speed, memory and, on a Jetson, power."""

import resource
import sys
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from edge.device.board import Board
from edge.device.power import Power, PowerMeter
from edge.runtime.predictor import Predictor
from edge.runtime.timing import REPORTED_SECONDS, Speed, measure_speed


class Benchmark(Speed):
    runtime: str
    device: str
    peak_memory_mb: float  # resident, for the whole process
    gpu_memory_mb: float | None
    power: Power | None


def benchmark(
    predictor: Predictor,
    frames: Sequence[np.ndarray],
    seconds: float,
    runtime: str,
    device: str,
    board: Board,
    is_screened: bool = False,
) -> Benchmark:
    predictor(frames[0])  # which refuses a NaN output: that is not worth timing
    with PowerMeter(board) if board.l4t() else nullcontext() as meter:
        speed = measure_speed(predictor, frames, seconds, is_screened)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    on_gpu = predictor.backend.gpu_memory()
    return Benchmark(
        **dict(speed),
        runtime=runtime,
        device=device,
        peak_memory_mb=peak / 1e6,
        gpu_memory_mb=on_gpu and on_gpu / 1e6,
        power=meter.summary(min(seconds, REPORTED_SECONDS), speed.end_to_end.fps) if meter else None,
    )
