"""Measures how often the gate fails a good engine or passes a bad one, and rewrites the table in docs/gate.md.

    python scripts/measure_gate.py PATH/TO/SIRST

Each model's INT8 graph is made coarser step by step, and each of those engines is scored once, on every view of a pool
of frames. The pool gives the engine's true drift. Test sets are then drawn from the pool's per-frame counts, and the
gate's own code decides on each.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from pages import rewrite, table
from plain_unet import write_plain_unet

import edge
from edge.bundle.folder import Bundle
from edge.bundle.views import FIRST_VIEWS
from edge.data.datasets import load_datasets
from edge.data.samples import Sample
from edge.gate.evidence import Evidence, ViewScores, rounds
from edge.gate.extra_views import ExtraViews
from edge.gate.trial import decide, gather_evidence
from edge.metrics.budgets import Budgets
from edge.metrics.tasks import TASKS
from edge.pipeline.baselines import most_views, write_validation
from edge.pipeline.loading import load_model
from edge.pipeline.models import Model
from edge.runtime.predictor import Predictor
from edge.runtime.registry import runtime_for

SIZES = 15, 30, 86
VIEWS = 48  # The gate may score more views of a small set, so this errs on the side of more wrong verdicts.
COARSER_BY, MOST_STEPS = 1.7, 8
BUDGETS, TASK = Budgets(), TASKS["small-target"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=300, help="test sets of each size")
    arguments = parser.parse_args()
    splits = load_datasets([arguments.data])
    headings = ["Model", "Engine", "True drift, mIoU", "Outcome", *(f"{size} frames" for size in SIZES)]
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        unet = write_plain_unet(Path(scratch) / "unet.onnx", splits.train)
        for title, source in {"`cfgmnet-edge`": "cfgmnet-edge", "A plain U-Net, as ONNX": unet}.items():
            folder = Path(tempfile.mkdtemp(dir=scratch))
            model, bundle = built(source, arguments.data, folder / "bundle")
            engines = scored_engines(model, bundle, splits.test, folder)
            lines += [[title, *row] for row in rows(engines, arguments.draws)]
    rewrite("gate.md", "measure_gate", table(headings, lines))


def built(source: str | Path, data: Path, out: Path) -> tuple[Model, Bundle]:
    if isinstance(source, Path):
        model = load_model(source, onnx={"fit": "native"})
        result = edge.build("cpu", onnx=source, fit="native", data=data, out=out)
    else:
        model = load_model(source)
        result = edge.build("cpu", checkpoint=source, data=data, out=out)
    return model, Bundle(result.bundle)


def scored_engines(model: Model, bundle: Bundle, pool: Sequence[Sample], folder: Path) -> list[Evidence]:
    """Scores the INT8 engine as it was built, and then ever coarser ones, until one drifts by twice the budget."""
    validation = write_validation(folder, {"test": pool}, {"reference": model}, model.threshold)
    validation = replace(validation, views={"test": VIEWS})
    runtime, engines = runtime_for(bundle.manifest.target), []
    extra_views = ExtraViews(TASK, validation, runtime, model.preprocessing, model.threshold)
    extra_views.graph = bundle.graph("fp32")
    for step in range(MOST_STEPS):
        with runtime.load(runtime.compile(coarser(bundle.graph("int8"), COARSER_BY**step))) as backend:
            predictor = Predictor(backend, model.preprocessing, model.threshold)
            *_, evidence = gather_evidence(TASK, predictor, validation, "test", extra_views)
        engines.append(evidence)
        print(f"{model.name}, steps {COARSER_BY**step:.1f} times as wide: drift {drift(evidence):.2f}", flush=True)
        if drift(evidence) >= 2 * BUDGETS.quantization.miou:
            return engines
    raise SystemExit(f"No engine of {model.name} drifts by twice the budget.")


def coarser(graph: bytes, factor: float) -> bytes:
    """Widens the quantization step of every activation."""
    model = onnx.load_from_string(graph)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    quantizers = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
    for name in {node.input[1] for node in quantizers if node.input[0] not in constants}:
        scale = numpy_helper.to_array(constants[name])
        constants[name].CopyFrom(numpy_helper.from_array(np.asarray(scale * factor, scale.dtype), name))
    return model.SerializeToString()


def rows(engines: Sequence[Evidence], draws: int) -> Iterator[list[str]]:
    budget = BUDGETS.quantization.miou
    cases = [
        ("INT8, as built", engines[0], False),
        ("At half of a budget", mixed_to(engines, largest_share, 0.5), False),
        ("At twice the mIoU budget", mixed_to(engines, drift, 2 * budget), True),
    ]
    for title, engine, counts_passes in cases:
        shares = [share_passed(engine, size, draws) for size in SIZES]
        cells = [f"{share if counts_passes else 1 - share:.1%}" for share in shares]
        yield [title, f"{drift(engine):.2f}", "passes" if counts_passes else "fails", *cells]


def drift(engine: Evidence) -> float:
    return engine.comparison("reference").difference("miou", -1).value


def largest_share(engine: Evidence) -> float:
    """The largest share of any budget that the engine uses."""
    return max(check.value / check.limit for check in engine.checks(BUDGETS) if check.limit)


def mixed_to(engines: Sequence[Evidence], measure: Callable[[Evidence], float], wanted: float) -> Evidence:
    """Mixes the two engines on either side of a value. Each view of each frame takes its score from one of them."""
    exact = [ViewScores(each.view, {**each.stages, "engine": each.stages["reference"]}) for each in engines[0].views]
    ladder = [replace(engines[0], views=exact), *engines]
    better, worse = next(pair for pair in itertools.pairwise(ladder) if measure(pair[1]) >= wanted)
    lots = np.random.default_rng(0).random((len(better.views), len(better.recordings)))

    def mixed(share: float) -> Evidence:
        views = []
        for good, bad, takes_bad in zip(better.views, worse.views, lots < share, strict=True):
            choices = zip(good.stages["engine"], bad.stages["engine"], takes_bad, strict=True)
            engine = [second if is_second else first for first, second, is_second in choices]
            views.append(ViewScores(good.view, {**good.stages, "engine": engine}))
        return replace(better, views=views)

    low, high = 0.0, 1.0
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if measure(mixed(middle)) < wanted else (low, middle)
    return mixed(low)


def share_passed(engine: Evidence, size: int, draws: int) -> float:
    random = np.random.default_rng(size)
    test_sets = random.integers(len(engine.recordings), size=(draws, size)).tolist()
    trials = (decide(drawn(engine, frames), BUDGETS) for frames in test_sets)
    return sum(all(check.passed for check in trial.checks) for trial in trials) / draws


def drawn(engine: Evidence, frames: Sequence[int]) -> Iterator[Evidence]:
    """Yields the evidence that the gate would gather on these frames, round by round."""
    views = [
        ViewScores(each.view, {stage: [scores[frame] for frame in frames] for stage, scores in each.stages.items()})
        for each in engine.views[: most_views(len(frames), "test")]
    ]
    for numbers in rounds(len(views), len(FIRST_VIEWS)):
        yield Evidence(TASK, views[: numbers.stop], [str(place) for place in range(len(frames))])


if __name__ == "__main__":
    main()
