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
    mean: options.Mean = None,
    std: options.Std = None,
    fit: options.Fit = None,
    output: options.Output = None,
    output_name: options.OutputName = None,
    json: options.Json = False,
) -> None:
    """Time a bundle's engine, a checkpoint in PyTorch, or an ONNX model in ONNX Runtime."""
    from edge.pipeline.bench import bench_bundle, bench_model
    from edge.pipeline.loading import load_model

    if Path(model).is_dir():
        results = bench_bundle(Path(model), duration)
    else:
        onnx = options.onnx_settings(mean, std, fit, output, output_name, task=None)
        results = bench_model(load_model(model, options.sensor_settings(None, None, size), onnx=onnx), duration)
    if json:
        first, *others = ({"mode": mode, **result.model_dump()} for mode, result in results.items())
        print(json_format.dumps(first | ({"others": others} if others else {})))
        return
    for mode, result in results.items():
        _print_benchmark(mode, result)


def _print_benchmark(mode: str, result: "Benchmark") -> None:
    from edge.gate.terminal import print_speed

    print(f"{mode}, with {result.runtime}, on {result.device}")
    print_speed(result)
    on_gpu = f", and {result.gpu_memory_mb:.0f} MB on the GPU" if result.gpu_memory_mb else ""
    print(f"Peak memory: {result.peak_memory_mb:.0f} MB{on_gpu}")
    for name, reading in result.power or ():
        print(f"{name.replace('_', ' ').capitalize()}: {_in_words(reading)}")


def _in_words(reading: object) -> str:
    if isinstance(reading, float):
        return f"{reading:.1f}"
    if isinstance(reading, list | tuple):
        return ", ".join(reading) or "none"
    return str(reading or "not readable")
