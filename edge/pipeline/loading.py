"""Loads a model and sizes its input, in one way for every command."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edge.data.samples import Sample
from edge.errors import EdgeError
from edge.pipeline.models import Model
from edge.runtime.backend import Runtime
from edge.runtime.registry import NotTheTarget, runtime_for
from edge.targets import Target

Size = tuple[int, int]  # width, height
LARGEST_DEFAULT_AREA = 1920 * 1088  # Larger frames are tiled, unless --size says otherwise.
TILE_FOR_LARGE_FRAMES = 640, 512
USUAL_SHARE = 0.75


def load_model(
    source: str | Path,
    sensor: Mapping[str, Any] | None = None,
    frame_size: Size | None = None,
    onnx: Mapping[str, Any] | None = None,
) -> Model:
    """Loads a checkpoint, by name or file, or an ONNX file.

    `sensor` may change the preprocessing's `size`, `window` and `polarity`. With no `size`, the input fits
    `frame_size`. `onnx` holds the options that describe an ONNX model, which a checkpoint passes by.
    """
    model = load_onnx(Path(source), onnx) if _is_onnx(source) else load_checkpoint(source)
    return sized(model, sensor or {}, frame_size)


def load_onnx(path: Path, options: Mapping[str, Any] | None = None) -> Model:
    from edge.pipeline.onnx_model import OnnxModel

    return OnnxModel.load(path, options or {})


def load_checkpoint(name: str | Path) -> Model:
    if _is_onnx(name):
        raise EdgeError(f"{name} is an ONNX model, not a checkpoint. Give it as --onnx.")
    from edge.pipeline.checkpoint_model import CheckpointModel
    from edge.training.checkpoint import Checkpoint

    return CheckpointModel.of(Checkpoint.load(name), name)


def _is_onnx(source: str | Path) -> bool:
    return Path(source).suffix.lower() == ".onnx"


def sized(model: Model, sensor: Mapping[str, Any], frame_size: Size | None) -> Model:
    """Applies the sensor's options, and sizes the input to the frames unless told otherwise."""
    changes, own = dict(sensor), model.preprocessing
    if frame_size and own.fit == "native" and model.size_multiple:
        is_large = frame_size[0] * frame_size[1] > LARGEST_DEFAULT_AREA
        changes.setdefault("size", TILE_FOR_LARGE_FRAMES if is_large else frame_size)
    preprocessing = own.adapted(changes, model.size_multiple or 1)
    if model.size_multiple is None and preprocessing.size != own.size:
        raise EdgeError("{} takes {}x{} only. Leave --size out.".format(model.name, *own.size))
    return replace(model, preprocessing=preprocessing)


def usual_size(samples: Iterable[Sample]) -> Size | None:
    """Returns the size that most frames have, so that a few from elsewhere do not make a sensor's engine tile."""
    sizes = Counter(sample.identity().size for sample in samples)
    return next((size for size, count in sizes.items() if count >= USUAL_SHARE * sizes.total()), None)


def runtime_or_simulation(target: Target) -> Runtime:
    try:
        return runtime_for(target)
    except NotTheTarget:
        if not target.may_simulate:  # A package is missing, which is no reason to settle for less.
            raise
    from edge.quantize.simulation import Simulation

    return Simulation()
