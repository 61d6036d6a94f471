"""`edge bench`."""

import json as json_format
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from edge.cli import options

if TYPE_CHECKING:
    from edge.device.bench import Benchmark


def bench(
    model: options.Model,
    duration: Annotated[float, Option(min=0.1, help="Seconds to run. Of a soak, the last minute is reported.")] = 5,
    size: options.Size = None,
    json: options.Json = False,
) -> None:
    """Time a bundle's engine, or a checkpoint in PyTorch."""
    from edge.gate.terminal import print_speed

    if Path(model).is_dir():
        results = _bench_bundle(Path(model), duration)
    else:
        results = _bench_checkpoint(model, options.sensor_settings(None, None, size), duration)
    if json:
        (mode, first), *others = results.items()
        more = {"others": [{"mode": mode, **result.model_dump()} for mode, result in others]} if others else {}
        print(json_format.dumps({"mode": mode, **first.model_dump(), **more}))
        return
    for mode, result in results.items():
        print(f"{mode}, with {result.runtime}, on {result.device}")
        print_speed(result)
        on_gpu = f", and {result.gpu_memory_mb:.0f} MB on the GPU" if result.gpu_memory_mb else ""
        print(f"Peak memory: {result.peak_memory_mb:.0f} MB{on_gpu}")
        for name, value in result.power or ():
            shown = (
                f"{value:.1f}"
                if isinstance(value, float)
                else ", ".join(value) or "none"
                if name == "throttling"
                else value
            )
            print(f"{name.replace('_', ' ').capitalize()}: {shown or 'not readable'}")


def _bench_bundle(path: Path, seconds: float) -> dict[str, "Benchmark"]:
    from edge.bundle.validation import timing_frames
    from edge.detector import Detector
    from edge.device.bench import benchmark
    from edge.device.board import Board

    detector = Detector(path)
    bundle, runtime = detector.bundle, detector.runtime
    bundle.warn_if_demo()
    is_screened = detector.precision in bundle.manifest.screened
    result = benchmark(detector, timing_frames(bundle), seconds, runtime.name, runtime.device, Board(), is_screened)
    return {detector.precision.upper(): result}


def _bench_checkpoint(name: str, changes: dict[str, object], seconds: float) -> dict[str, "Benchmark"]:
    import torch

    from edge.data.demo import demo_scene
    from edge.device.bench import benchmark
    from edge.device.board import Board
    from edge.runtime.predictor import Predictor
    from edge.training.checkpoint import Checkpoint
    from edge.training.torch_backend import TorchBackend, device_name

    checkpoint = Checkpoint.load(name)
    preprocessing = checkpoint.recipe.preprocessing.adapted(changes, checkpoint.network.size_multiple)
    frames = [demo_scene(number, *preprocessing.size)[0] for number in range(6)]
    modes = {"FP32, eager": False} | ({"FP16, CUDA graph": True} if torch.cuda.is_available() else {})
    results = {}
    for mode, is_fast in modes.items():
        backend = TorchBackend(checkpoint.network, preprocessing.shape, graph=is_fast, half=is_fast)
        predictor, runtime = (
            Predictor(backend, preprocessing, checkpoint.recipe.threshold),
            f"PyTorch {torch.__version__}",
        )
        results[mode] = benchmark(predictor, frames, seconds, runtime, device_name(backend.device), Board())
    return results
