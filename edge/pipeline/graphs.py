"""The quantization stage of a build."""

import json
from collections.abc import Callable
from functools import cache

from edge.bundle.validation import Validation
from edge.data.preprocess import Preprocessing
from edge.data.samples import Sample, identify
from edge.files import write_whole
from edge.gate.trial import run_trial
from edge.metrics.budgets import Budgets
from edge.metrics.tasks import TASKS
from edge.pipeline.cache import cache_path, code_digest, remembered
from edge.pipeline.models import Model
from edge.progress import say
from edge.quantize.calibration import CalibrationRecipe, CalibrationSet, choose_calibration
from edge.quantize.quantizer import Graph, Quantizer
from edge.runtime.backend import Runtime
from edge.runtime.predictor import Predictor
from edge.settings import changed
from edge.targets import Precision, Target

TUNE_MARGIN = 0.5  # a graph that only just holds on the tune frames fails on the test frames half of the time
RANKING_TILES = {"small-target": 8, "camouflage": 2}  # one large object tells as much as several points
QUANTIZING_CODE = tuple(
    f"{package}/*.py" for package in ("networks", "graph", "quantize", "pipeline", "metrics", "data", "runtime")
)


def calibration_set(pool: list[Sample], preprocessing: Preprocessing, count: int) -> CalibrationSet:
    def choose() -> list[tuple[int, int, str]]:
        places = {sample: place for place, sample in enumerate(pool)}
        chosen = choose_calibration(pool, preprocessing, count)
        return [(places[sample], tile, reason) for sample, tile, reason in chosen.choices]

    inputs = identify(pool), preprocessing.model_dump(), count, code_digest(*QUANTIZING_CODE)
    choices = [(pool[place], tile, reason) for place, tile, reason in remembered("calibration", inputs, choose)]
    return CalibrationSet(choices, preprocessing)


def graph_maker(
    model: Model,
    target: Target,
    runtime: Runtime,
    recipe: CalibrationRecipe,
    calibration: CalibrationSet,
    tune: list[Sample],
    validation: Validation,
    budgets: Budgets,
) -> Callable[[Precision], Graph]:
    """Makes the model's graph in a precision, or takes it from the cache."""

    with_margin = changed(budgets, {"quantization": {"miou": budgets.quantization.miou * TUNE_MARGIN}})

    def holds(graph: bytes) -> bool:
        backend = runtime.load(runtime.compile(graph))
        cases = validation.cases("tune", "Scoring INT8 on tune frames")
        try:
            trial = run_trial(TASKS[model.task], Predictor(backend, model.preprocessing, model.threshold), cases)
        finally:
            backend.close()
        return trial.holds_quantization(with_margin)

    @cache
    def quantizer() -> Quantizer:
        return Quantizer(model.graph(), target, calibration, recipe, model.threshold)

    settings = [part.model_dump() for part in (model.preprocessing, target, recipe, budgets.quantization)]
    tiles = [(sample.identity().pixels, tile) for sample, tile, _ in calibration.choices]
    inputs = model.digest, model.threshold, settings, tiles, identify(tune), runtime.name, runtime.device

    def make(precision: Precision) -> Graph:
        path = cache_path("graphs", precision, inputs, code_digest(*QUANTIZING_CODE), suffix=".onnx")
        if (notes := path.with_suffix(".json")).exists() and path.exists():
            say(f"Reusing the {precision.upper()} graph.")
            return Graph(path.read_bytes(), **json.loads(notes.read_bytes()))
        say(f"Making the {precision.upper()} graph.")
        graph = quantizer().graph(
            precision, holds, lambda: choose_calibration(tune, model.preprocessing, RANKING_TILES[model.task])
        )
        write_whole(path, graph.onnx)
        write_whole(notes, json.dumps({name: value for name, value in vars(graph).items() if name != "onnx"}))
        return graph

    return make
