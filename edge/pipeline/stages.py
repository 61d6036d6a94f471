"""Loads, sizes and prunes the FP32 models that a build compares."""

from edge.data.samples import identify
from edge.errors import EdgeError
from edge.pipeline.cache import cache_path, code_digest
from edge.pipeline.frames import Frames
from edge.pipeline.models import CheckpointModel, Model
from edge.pipeline.onnx_model import ForeignModel, ForeignOptions
from edge.pipeline.request import DEFAULT_CHECKPOINT, BuildRequest
from edge.progress import say
from edge.prune.distil import prune_and_distil, recipe_keeping
from edge.settings import changed, validate
from edge.targets import Target

LARGEST_DEFAULT_AREA = 1920 * 1088  # of an engine's input
TILE_FOR_LARGE_FRAMES = 640, 512


def load_models(request: BuildRequest) -> tuple[Model, Model | None]:
    """The model to build, and the reference if that is another one."""
    model: Model
    if request.onnx is None:
        if request.foreign:
            raise EdgeError(
                f"--{next(iter(request.foreign)).replace('_', '-')} describes an --onnx model. Leave it out."
            )
        model = CheckpointModel(request.checkpoint or DEFAULT_CHECKPOINT)
    elif request.checkpoint or request.keep:
        raise EdgeError("--onnx goes with neither --checkpoint nor --keep. Leave one out.")
    else:
        model = ForeignModel(request.onnx, validate(ForeignOptions, request.foreign, "The options"))
    reference = CheckpointModel(request.reference) if request.reference else None
    if reference and reference.task != model.task:
        raise EdgeError(f"{reference.name} is for another task than {model.name}. Give its own parent as --reference.")
    return model, None if reference and reference.digest == model.digest else reference


def set_input(model: Model, changes: dict[str, object], frame_size: tuple[int, int] | None) -> None:
    """Applies the sensor's options, and sizes the input to the frames unless told otherwise."""
    own_size, is_native = model.preprocessing.size, model.preprocessing.fit == "native"
    if "size" not in changes and frame_size and is_native and model.size_multiple:
        is_large = frame_size[0] * frame_size[1] > LARGEST_DEFAULT_AREA
        changes = changes | {"size": TILE_FOR_LARGE_FRAMES if is_large else frame_size}
    model.preprocessing = model.preprocessing.adapted(changes, model.size_multiple or 1)
    if model.size_multiple is None and model.preprocessing.size != own_size:
        raise EdgeError("{} takes {}x{} only. Leave --size out.".format(model.name, *own_size))


def pruned_model(model: Model, request: BuildRequest, target: Target, frames: Frames) -> Model:
    assert isinstance(model, CheckpointModel) and request.keep
    parent, data = model.checkpoint, frames.labelled
    sensor = {name: value for name, value in request.preprocessing.items() if name != "size"}
    parent.recipe = changed(parent.recipe, {"preprocessing": sensor})
    taught_on = data.train + data.tune + frames.unlabelled.train + frames.unlabelled.tune
    code = code_digest("networks/*.py", "training/*.py", "prune/*.py")
    settings = request.keep, target.channel_multiple, request.training, parent.recipe.model_dump()
    path = cache_path("pruned", model.digest, settings, identify(taught_on), code, suffix=".safetensors")
    if path.exists():
        say("Reusing the pruned checkpoint.")
    else:
        recipe = recipe_keeping(parent, request.keep, target.channel_multiple)
        prune_and_distil(parent, recipe, request.training, data, frames.unlabelled, path)
    child = CheckpointModel(path)
    child.name, child.preprocessing = f"{model.name}, pruned to {request.keep:g}", model.preprocessing
    return child
