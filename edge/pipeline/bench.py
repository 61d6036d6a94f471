"""`edge bench`: times a bundle's engine, or a model as its author runs it."""

from pathlib import Path

from edge.bundle.validation import timing_frames
from edge.data.demo import demo_scene
from edge.detector import Detector
from edge.device.bench import Benchmark, benchmark
from edge.device.board import Board
from edge.pipeline.models import Model
from edge.runtime.predictor import Predictor

SCENES = 6


def bench_bundle(path: Path, seconds: float) -> dict[str, Benchmark]:
    with Detector(path) as detector:
        bundle, runtime = detector.bundle, detector.runtime
        bundle.warn_if_demo()
        is_screened = detector.precision in bundle.manifest.screened
        result = benchmark(detector, timing_frames(bundle), seconds, runtime.name, runtime.device, Board(), is_screened)
        return {detector.precision.upper(): result}


def bench_model(model: Model, seconds: float) -> dict[str, Benchmark]:
    """Returns a result for each way in which the model runs here without being built."""
    frames = [demo_scene(number, *model.preprocessing.size)[0] for number in range(SCENES)]
    results = {}
    for mode in model.modes():
        with mode.backend as backend:
            predictor = Predictor(backend, model.preprocessing, model.threshold)
            results[mode.name] = benchmark(predictor, frames, seconds, mode.runtime, mode.device, Board())
    return results
