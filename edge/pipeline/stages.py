"""The stages of a build that come before quantization: loading, checking and pruning the FP32 models."""

from contextlib import suppress
from dataclasses import dataclass, replace

from edge.data.samples import identify
from edge.errors import EdgeError
from edge.graph import lint
from edge.graph.edit import serialized
from edge.pipeline.cache import cache_path, cached_json
from edge.pipeline.frames import Frames
from edge.pipeline.loading import Size, load_checkpoint, load_onnx, sized
from edge.pipeline.models import Model
from edge.pipeline.request import DEFAULT_CHECKPOINT, BuildRequest
from edge.progress import say
from edge.quantize.recipe import CalibrationRecipe
from edge.runtime.backend import Runtime
from edge.settings import changed
from edge.targets import Target


@dataclass(frozen=True)
class Models:
    """The model to build, and the one that it was pruned from, if there is one."""

    built: Model
    parent: Model | None = None

    @property
    def by_stage(self) -> dict[str, Model]:
        return {"reference": self.parent, "pruned": self.built} if self.parent else {"reference": self.built}

    @property
    def trained_on(self) -> frozenset[str]:
        return frozenset().union(*(model.trained_on for model in self.by_stage.values()))


def load_models(request: BuildRequest) -> Models:
    if request.onnx:
        model = load_onnx(request.onnx, request.onnx_options.given())
    else:
        model = load_checkpoint(request.checkpoint or DEFAULT_CHECKPOINT)
    parent = load_checkpoint(request.reference) if request.reference else None
    if parent is None or parent.digest == model.digest:
        return Models(model)
    if parent.task != model.task:
        raise EdgeError(f"{parent.name} is for another task than {model.name}. Give its own parent as --reference.")
    return Models(model, parent)


def sized_models(models: Models, request: BuildRequest, frame_size: Size | None) -> Models:
    sensor = request.sensor.given()
    return Models(sized(models.built, sensor, frame_size), models.parent and sized(models.parent, sensor, frame_size))


def with_threshold(models: Models, threshold: float | None) -> Models:
    return replace(models, built=replace(models.built, threshold=threshold)) if threshold else models


def check_graph(model: Model, target: Target, runtime: Runtime, recipe: CalibrationRecipe) -> None:
    """Refuses, before any long step, operators that the target cannot run and layer names that match nothing."""

    def check() -> None:
        graph = model.graph()
        recipe.check_names(graph, model.name)
        if not target.tensorrt_rules:
            runtime.compile(serialized(graph))
        elif operators := lint.unsupported_operators(graph):
            raise EdgeError(f"TensorRT cannot run {', '.join(operators)} in {model.name}. Export it without them.")

    settings = [part.model_dump() for part in (model.preprocessing, target, recipe)]
    cached_json("checked", [model.digest, settings, runtime.name], check)


def pruned_models(models: Models, request: BuildRequest, target: Target, frames: Frames) -> Models:
    """The model that was to be built becomes the reference, unless it has a parent of its own."""
    if request.keep is None or request.keep == 1:
        return models
    from edge.pipeline.checkpoint_model import CheckpointModel
    from edge.prune.distil import prune_and_distil, recipe_keeping
    from edge.training.checkpoint import Checkpoint

    model, data, unlabelled = models.built, frames.labelled, frames.unlabelled
    assert isinstance(model, CheckpointModel)
    sensor = {name: value for name, value in request.sensor.given().items() if name != "size"}
    teacher = replace(model.checkpoint, recipe=changed(model.checkpoint.recipe, {"preprocessing": sensor}))
    duration = request.duration.model_dump() if request.duration.given() else {}
    settings = request.keep, target.channel_multiple, duration, teacher.recipe.model_dump()
    roles = [identify(samples) for samples in (data.train, data.tune, data.test, unlabelled.train, unlabelled.tune)]
    path = cache_path("pruned", model.digest, settings, roles, suffix=".safetensors")

    checkpoint = None
    with suppress(EdgeError):  # The file is missing, or was cut short.
        checkpoint = Checkpoint.load(path)
        say("Reusing the pruned checkpoint.")
    if checkpoint is None:
        recipe = recipe_keeping(teacher, request.keep, target.channel_multiple)
        prune_and_distil(teacher, recipe, duration, data, unlabelled, path)
        checkpoint = Checkpoint.load(path)
    pruned = CheckpointModel.of(checkpoint, f"{model.name}, pruned to {request.keep:g}")
    return Models(replace(pruned, preprocessing=model.preprocessing), models.parent or model)
