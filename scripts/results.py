"""Regenerates the tables in docs/results.md: .venv/bin/python scripts/results.py DATA_FOLDER

DATA_FOLDER holds SIRST, NUDT-SIRST, IRSTD-1K, thermal_video and thermal16. The first run takes half an hour on two
cores, much of it in the full network, whose predictions are then cached.
"""

import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from peers import stock_int8

from edge.bundle.engines import Engines
from edge.bundle.folder import Bundle
from edge.bundle.validation import Validation
from edge.data.datasets import load_dataset, load_datasets
from edge.data.unlabelled import load_unlabelled
from edge.gate.report import Report
from edge.gate.scoring import evaluate, with_noise
from edge.graph.edit import serialized, set_constant
from edge.graph.export import export
from edge.metrics.tasks import TASKS
from edge.pipeline.build import build, runtime_or_simulation
from edge.pipeline.request import BuildRequest
from edge.quantize.simulation import Simulation
from edge.runtime.open_vino import OpenVino
from edge.runtime.predictor import Predictor
from edge.targets import Precision
from edge.training.checkpoint import Checkpoint
from edge.training.torch_backend import torch_predictor

PAGE, TASK = Path(__file__).parents[1] / "docs/results.md", TASKS["small-target"]
HEADINGS = ["", "mIoU", "nIoU", "F1", "Pd", "Targets", "Fa"]
PAPER = {  # its Table 2
    "SIRST": ["85.27", "86.09", "93.77", "99.08", "108/109", "5.98"],
    "NUDT-SIRST": ["89.18", "90.02", "94.29", "95.87", "", "9.32"],
}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---", *["---:"] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cells(scores: dict[str, float]) -> list[str]:
    accuracy = [f"{scores[name]:.2f}" for name in ("miou", "niou", "f1", "pd")]
    return [*accuracy, f"{scores['found']}/{scores['targets']}", f"{scores['fa']:.2f}"]


def engine(bundle: Bundle, precision: Precision) -> Predictor:
    return Engines(bundle, runtime_or_simulation(bundle.manifest.target)).predictor(precision)


def stored_scores(bundle: Bundle, data_set: str, stage: str) -> dict[str, float]:
    frames = [frame for frame in bundle.manifest.validation if frame.name.startswith(f"{data_set}/")]
    cases = Validation(bundle.folder, frames).cases("test", "Scoring")
    return TASK.summary([TASK.score(case.baselines[stage], case.truth, bundle.manifest.threshold) for case in cases])


def gate_table(reports: dict[str, Report]) -> str:
    rows = []
    for checks in zip(*(report.checks for report in reports.values()), strict=True):
        if checks[0].scope != "absolute":
            values = [f"{next(iter(reports.values())).shown(c.value)} of {c.limit:.3g}" for c in checks]
            rows.append([f"{checks[0].label} ({checks[0].scope})", *values])
    rows.append(["Verdict", *(f"{r.status}, {r.precision.upper()}, evidence {r.evidence}" for r in reports.values())])
    return table(["Change, of its budget", *(f"`{target}`" for target in reports)], rows)


def screening_table(bundle: Bundle, root: Path) -> str:
    """The engine beside itself with its screen's level lowered so far that every frame runs whole."""
    model, runtime = ir.from_proto(onnx.load_from_string(bundle.graph("int8"))), OpenVino()
    set_constant(next(node for node in model.graph if node.op_type == "Greater"), 1, np.array(-np.inf, np.float32))
    fast = engine(bundle, "int8")
    whole = Predictor(runtime.load(runtime.compile(serialized(model))), fast.preprocessing, fast.threshold)
    splits = load_datasets([root / name for name in (*PAPER, "IRSTD-1K")])
    untrained = [sample.read()[0] for sample in splits.tune + splits.test]
    groups = {
        "Tune and test frames of the three sets": untrained,
        "The same at 15 dB": (with_noise(frame, 15, seed) for seed, frame in enumerate(untrained)),
        "The same, black-hot read as white-hot": (255 - frame for frame in untrained),
        "Two clips and a 16-bit camera": (
            sample.read()[0] for sample in load_unlabelled([root / "thermal_video", root / "thermal16"])
        ),
    }
    rows = []
    for name, frames in groups.items():
        counts = [(1, len((one := whole(frame)).detections), (one.mask != fast(frame).mask).sum()) for frame in frames]
        rows.append([name, *map(str, np.sum(counts, 0))])
    return table(["", "Frames", "Detections", "Pixels changed"], rows)


def main(root: Path, scratch: Path) -> None:
    data, reports, bundles = [root / name for name in PAPER], {}, {}
    for target in ("cpu", "jetson-orin"):
        request = BuildRequest(target=target, out=scratch / target, reference="cfgmnet-full", data=data)
        reports[target], folder = build(request)
        bundles[target] = Bundle(folder)
    small, runtime = Checkpoint.load("cfgmnet-edge"), OpenVino()
    settings = small.recipe.preprocessing, small.recipe.threshold
    graph = serialized(export(small.network, settings[0].shape))
    stock = stock_int8(graph, load_datasets(data).train[::3], settings[0])
    engines = {
        "FP16 for Jetson, simulated": engine(bundles["jetson-orin"], "fp16"),
        "INT8 for Jetson, simulated": engine(bundles["jetson-orin"], "int8"),
        "**INT8, `cpu` engine**": (ours := engine(bundles["cpu"], "int8")),
        "INT8, stock NNCF and OpenVINO": Predictor(runtime.load(runtime.compile(stock)), *settings),
        "INT8, stock NNCF, simulated": Predictor(Simulation().load(stock), *settings),
    }
    tables = {"gate": gate_table(reports), "screening": screening_table(bundles["cpu"], root)}
    for name, published in PAPER.items():
        test = load_dataset(root / name).test
        rows = [["The paper", *published]]
        for label, stage in (("`cfgmnet-full`, FP32", "reference"), ("`cfgmnet-edge`, FP32", "pruned")):
            rows.append([label, *cells(stored_scores(bundles["cpu"], name, stage))])
        rows += [[label, *cells(evaluate(predictor, TASK, test))] for label, predictor in engines.items()]
        tables[name] = table(HEADINGS, rows)

    held_out = load_dataset(root / "IRSTD-1K")
    parts = {"Tune frames": held_out.tune, "Frames only scored": held_out.test}
    tables["IRSTD-1K"] = table(HEADINGS, [[name, *cells(evaluate(ours, TASK, part))] for name, part in parts.items()])
    pair, test = (torch_predictor(small.network, *settings), ours), load_dataset(root / "SIRST").test
    rows = []
    for snr in (20, 15, 10, 5):
        scores = [evaluate(predictor, TASK, test, snr) for predictor in pair]
        rows.append([f"{snr} dB", *(f"{each[name]:.1f}" for name in ("f1", "pd", "fa") for each in scores)])
    tables["noise"] = table(["SNR", *(f"{name}, {p}" for name in ("F1", "Pd", "Fa") for p in ("FP32", "INT8"))], rows)

    page = PAGE.read_text()
    for name, text in tables.items():
        page = re.sub(rf"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{text}\n\g<2>", page, flags=re.DOTALL)
    PAGE.write_text(page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
