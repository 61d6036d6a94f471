"""`edge build`: from a model and some frames to a gated bundle."""

from pathlib import Path

from edge import catalog
from edge.bundle import folder, replacement
from edge.bundle.engines import Engines
from edge.bundle.manifest import Manifest
from edge.bundle.validation import SPARE_FP32_GRAPH, Validation
from edge.errors import EdgeError
from edge.files import file_digest
from edge.gate.judge import Judge
from edge.gate.verify import verify
from edge.metrics.tasks import TASKS
from edge.pipeline import stages
from edge.pipeline.baselines import write_validation
from edge.pipeline.cache import tool_versions
from edge.pipeline.frames import Frames
from edge.pipeline.graphs import Calibration, Graphs, Quantization, Tuning
from edge.pipeline.loading import runtime_or_simulation, usual_size
from edge.pipeline.long_runs import score_long_runs
from edge.pipeline.operating_point import choose_operating_point
from edge.pipeline.request import BuildRequest, BuildResult
from edge.progress import say
from edge.quantize.recipe import CalibrationRecipe
from edge.runtime.backend import Runtime
from edge.targets import Precision, Target


def build(request: BuildRequest) -> BuildResult:
    target = catalog.load(Target, "targets", request.target)
    out = request.out.resolve()
    failed = replacement.failed_folder(out)
    replacement.check_destinations(out)
    if request.onnx and request.onnx.resolve().parent in (out, failed):
        raise EdgeError(f"{request.onnx} lies in the bundle that this build replaces. Give another --out.")
    runtime = runtime_or_simulation(target)
    with replacement.draft_of(out) as draft:
        judge = _write_bundle(draft, request, target, runtime)
        bundle = folder.Bundle(draft)
        Engines(bundle, runtime).inherit(out)
        report = verify(bundle, runtime, judge)
        destination = failed if report.status == "failed" else out
        replacement.publish(draft, destination)
        if destination == out:
            replacement.discard_failed(out)
    return BuildResult(report, destination)


def _write_bundle(draft: Path, request: BuildRequest, target: Target, runtime: Runtime) -> Judge:
    """Runs the stages in order. The judge that it returns remembers how the graphs scored on the tune frames."""
    precisions, budgets = _precisions(request, target), request.budgets
    recipe = catalog.load(CalibrationRecipe, "calibration", request.calibration)
    models = stages.load_models(request)
    frames = Frames.gather(request.data, request.unlabelled, request.classes, request.empty)
    models = stages.sized_models(models, request, usual_size(frames.everything()))
    if request.onnx or recipe.float_layers or recipe.fp32_layers:
        stages.check_graph(models.built, target, runtime, recipe)
    models = stages.pruned_models(models, request, target, frames)

    scored, data_facts = frames.validation(models.trained_on)
    operating_point = choose_operating_point(models.built, scored, budgets)
    models = stages.with_threshold(models, operating_point.threshold if operating_point else request.threshold)
    model = models.built
    validation = write_validation(draft, scored, models.by_stage, model.threshold)

    calibration = Calibration.choose(frames.calibration_pool(), model.preprocessing, recipe.frames)
    judge = Judge(TASKS[model.task], validation, runtime, model.preprocessing, model.threshold, budgets)
    judged_by = runtime.name, runtime.device, budgets.quantization.model_dump()
    tuning = Tuning(scored["tune"], judge, judged_by)
    graphs = Quantization(model, target, precisions, recipe, calibration, tuning).graphs()
    files = [*_write_graphs(draft, graphs, validation), *validation.files]

    offered = graphs.offered
    manifest = Manifest(
        target_name=Path(request.target).stem,
        target=target,
        task=model.task,
        input_shape=(1, *model.preprocessing.shape),
        preprocessing=model.preprocessing,
        threshold=model.threshold,
        operating_point=operating_point,
        long_runs=score_long_runs(model, scored["test"], validation),
        budgets=budgets,
        graphs={precision: graph.float_layers for precision, graph in offered.items()},
        multiply_adds={precision: graph.multiply_adds for precision, graph in offered.items()},
        search_note=offered["int8"].note if "int8" in offered else None,
        models={stage: each.facts() for stage, each in models.by_stage.items()},  # type: ignore[misc]
        data=data_facts,
        calibration=calibration.listed(),
        validation=tuple(validation.frames),
        views=dict(validation.views),
        files={name: file_digest(draft / name) for name in files},
        versions=tool_versions(),
    )
    (draft / folder.MANIFEST).write_text(manifest.as_json(), encoding="utf-8")
    if not frames.is_demo:
        say(f"The bundle holds {len(validation.frames)} of your frames, so that a device can gate it.")
    return judge


def _write_graphs(draft: Path, graphs: Graphs, validation: Validation) -> list[str]:
    """Returns the names of the files that it wrote."""
    files = {folder.graph_file(precision): graph for precision, graph in graphs.offered.items()}
    if "fp32" not in graphs.offered and validation.has_extra_views:
        files[SPARE_FP32_GRAPH] = graphs.fp32
    for name, graph in files.items():
        (draft / name).write_bytes(graph.onnx)
    return list(files)


def _precisions(request: BuildRequest, target: Target) -> tuple[Precision, ...]:
    """FP32 is always on offer, so that a build can end with an engine when nothing faster passes."""
    offered: tuple[Precision, ...] = tuple(dict.fromkeys((*target.precisions, "fp32")))
    if request.precision == "auto":
        return offered
    if request.precision not in offered:
        choices = " or ".join(offered)
        raise EdgeError(f"{request.target} does not compute in {request.precision}. Use --precision {choices}.")
    return (request.precision,)
