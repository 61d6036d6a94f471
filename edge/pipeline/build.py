"""`edge build`: from a model and some frames to a gated bundle."""

import shutil
from pathlib import Path

from edge import catalog
from edge.bundle import folder
from edge.bundle.engines import Engines
from edge.bundle.manifest import CalibrationTile, Manifest
from edge.errors import EdgeError
from edge.files import file_digest
from edge.gate.report import Report
from edge.gate.verify import verify
from edge.graph import lint
from edge.graph.edit import serialized
from edge.pipeline import stages
from edge.pipeline.baselines import write_validation
from edge.pipeline.cache import code_digest, remembered, tool_versions
from edge.pipeline.frames import Frames
from edge.pipeline.graphs import QUANTIZING_CODE, calibration_set, graph_maker
from edge.pipeline.models import Model
from edge.pipeline.request import BuildRequest
from edge.progress import say
from edge.quantize.calibration import CalibrationRecipe
from edge.quantize.simulation import Simulation
from edge.runtime.backend import Runtime
from edge.runtime.registry import NotTheTarget, runtime_for
from edge.targets import Precision, Target


def build(request: BuildRequest) -> tuple[Report, Path]:
    """The report, and the folder that holds it: `request.out`, or its `.failed` twin."""
    target = catalog.load(Target, "targets", request.target)
    out = request.out.resolve()
    for destination in (out, folder.failed_folder(out)):
        folder.check_replaceable(destination)
    if request.onnx and request.onnx.resolve().parent in (out, folder.failed_folder(out)):
        raise EdgeError(f"{request.onnx} lies in the bundle that this build replaces. Give another --out.")
    runtime = runtime_or_simulation(target)
    with folder.draft_of(out) as draft:
        _write_bundle(draft, request, target, runtime)
        bundle = folder.Bundle(draft)
        Engines(bundle, runtime).inherit(out)
        report = verify(bundle, runtime)
        if report.status == "failed":
            folder.publish(draft, folder.failed_folder(out))
            return report, folder.failed_folder(out)
        folder.publish(draft, out)
        folder.check_replaceable(folder.failed_folder(out))
        shutil.rmtree(folder.failed_folder(out), ignore_errors=True)  # an earlier attempt's, now misleading
    return report, out


def runtime_or_simulation(target: Target) -> Runtime:
    try:
        return runtime_for(target)
    except NotTheTarget:
        if not target.is_nvidia:  # a package is missing, which is no reason to settle for less
            raise
        return Simulation()


def _write_bundle(draft: Path, request: BuildRequest, target: Target, runtime: Runtime) -> None:
    precisions = _precisions(request, target)
    recipe = catalog.load(CalibrationRecipe, "calibration", request.calibration)
    model, reference = stages.load_models(request)
    frames = Frames.gather(request.data, request.unlabelled)
    for each in filter(None, (model, reference)):
        stages.set_input(each, request.preprocessing, frames.shared_size())
    if request.onnx:
        inputs = model.digest, model.preprocessing.shape, target.backend, runtime.name, code_digest(*QUANTIZING_CODE)
        remembered("checked", inputs, lambda: _check_operators(model, target, runtime))
    if request.keep and request.keep < 1:
        model, reference = stages.pruned_model(model, request, target, frames), reference or model
    model.threshold = request.threshold or model.threshold
    models = {"reference": reference, "pruned": model} if reference else {"reference": model}

    scored, data = frames.validation(frozenset().union(*(each.trained_on for each in models.values())))
    validation = write_validation(draft, scored, models, model.threshold)
    calibration = calibration_set(frames.calibration_pool(), model.preprocessing, recipe.frames)
    make = graph_maker(model, target, runtime, recipe, calibration, scored["tune"], validation, request.budgets)
    graphs = {precision: make(precision) for precision in precisions}
    if "int8" in graphs and not graphs["int8"].has_int8:
        del graphs["int8"]  # it would be INT8 in name only
        if not graphs:
            raise EdgeError(f"No layer of {model.name} suits INT8 on this target. Leave --precision out.")
        say("No layer suits INT8 on this target.")
    for precision, graph in graphs.items():
        (draft / folder.graph_file(precision)).write_bytes(graph.onnx)
    files = [*map(folder.graph_file, graphs), *(frame.file for frame in validation.frames)]
    manifest = Manifest(
        target_name=Path(request.target).stem,
        target=target,
        task=model.task,
        input_shape=(1, *model.preprocessing.shape),
        preprocessing=model.preprocessing,
        threshold=model.threshold,
        budgets=request.budgets,
        graphs={precision: graph.float_layers for precision, graph in graphs.items()},
        screened=tuple(precision for precision, graph in graphs.items() if graph.is_screened),
        models={stage: each.facts() for stage, each in models.items()},  # type: ignore[misc]
        data=data,
        calibration=tuple(
            CalibrationTile(name=sample.name, pixels=sample.identity().pixels, tile=tile, reason=reason)
            for sample, tile, reason in calibration.choices
        ),
        validation=tuple(validation.frames),
        files={name: file_digest(draft / name) for name in files},
        versions=tool_versions(),
    )
    (draft / folder.MANIFEST).write_text(manifest.as_json(), encoding="utf-8")
    if not frames.is_demo:
        say(f"The bundle holds {len(validation.frames)} of your frames, so that a device can gate it.")


def _precisions(request: BuildRequest, target: Target) -> tuple[Precision, ...]:
    if request.precision == "auto":
        return target.precisions
    if request.precision not in (*target.precisions, "fp32"):
        offered = " or ".join(dict.fromkeys((*target.precisions, "fp32")))
        raise EdgeError(f"{request.target} does not compute in {request.precision}. Use --precision {offered}.")
    return (request.precision,)


def _check_operators(model: Model, target: Target, runtime: Runtime) -> None:
    """Before any long step."""
    graph = model.graph()
    if not target.is_nvidia:
        runtime.compile(serialized(graph))
    elif operators := lint.unsupported_operators(graph):
        raise EdgeError(f"TensorRT cannot run {', '.join(operators)} in {model.name}. Export it without them.")
