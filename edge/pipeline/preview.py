"""Runs what has not been gated on this machine: a checkpoint with no build, or another device's bundle."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edge import catalog
from edge.bundle.engines import Engines
from edge.bundle.folder import Bundle
from edge.data.preprocess import Polarity, Preprocessing
from edge.detector import BaseDetector
from edge.files import file_digest
from edge.pipeline.cache import cached
from edge.pipeline.loading import Size, load_model, runtime_or_simulation
from edge.progress import say
from edge.runtime.backend import Runtime
from edge.runtime.predictor import Predictor
from edge.runtime.registry import runtime_for
from edge.targets import Target


def preview(
    model: str | Path,
    size: Size,
    *,
    window: tuple[float, float] | None = None,
    polarity: Polarity | None = None,
    threshold: float | None = None,
    min_area: int | None = None,
) -> BaseDetector:
    """Returns a detector for frames of `size`, and says what has not been checked about it."""
    predictor = _simulated(Bundle(model)) if Path(model).is_dir() else _local(model, size)
    return BaseDetector(predictor, window, polarity, threshold, min_area)


def _simulated(bundle: Bundle) -> Predictor:
    manifest, report = bundle.manifest, bundle.last_report()
    runtime = runtime_or_simulation(manifest.target)
    say(
        f"This machine is not {manifest.target_name}, so its {report['precision'].upper()} engine is simulated. "
        "Detections will be close to the device's, but the speed will not."
    )
    if report["status"] == "failed":
        say("This bundle failed its gate. See its report.html.")
    return Engines(bundle, runtime).predictor(report["precision"])


def _local(name: str | Path, size: Size) -> Predictor:
    """The engine is FP32, since INT8 needs frames to calibrate on and a gate. A cached one loads without PyTorch."""
    target = catalog.load(Target, "targets", "cpu" if find_spec("openvino") else "onnxruntime")
    runtime = runtime_for(target)
    dependencies = file_digest(catalog.find("models", name, ".safetensors")), size, runtime.name, runtime.device
    header, _, engine = cached("previews", dependencies, lambda: _compiled(name, size, target, runtime)).partition(
        b"\n"
    )
    settings = json.loads(header)
    say(f"{name} runs in FP32 and has not been gated on your data. `edge build` makes a faster, verified engine.")
    return Predictor(runtime.load(engine), Preprocessing(**settings["preprocessing"]), settings["threshold"])


def _compiled(name: str | Path, size: Size, target: Target, runtime: Runtime) -> bytes:
    """Returns one line of JSON with the model's settings, and then the engine."""
    from edge.graph.edit import serialized
    from edge.graph.rewrites import rewritten

    model = load_model(name, frame_size=size)
    say("Making a {}x{} engine for this machine. The next run will reuse it.".format(*model.preprocessing.size))
    settings: dict[str, Any] = {"preprocessing": model.preprocessing.model_dump(), "threshold": model.threshold}
    return json.dumps(settings).encode() + b"\n" + runtime.compile(serialized(rewritten(model.graph(), target)))
