"""Regenerates the tables in docs/results.md: .venv/bin/python scripts/results.py DATA_FOLDER [PART ...]

DATA_FOLDER holds SIRST, NUDT-SIRST, IRSTD-1K, Halmstad and Backgrounds. The parts are video, stills, pairs,
parts and gate. Most of the time goes to `gate`, which runs the full network on 900 frames.
"""

import copy
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from pages import rewrite, table
from peers import first_tile, stock_int8

import edge
from edge.bundle.engines import Engines
from edge.bundle.folder import Bundle
from edge.data.cases import Case, read_cases
from edge.data.datasets import load_datasets
from edge.data.images import SMALLEST_SIDE, to_grey
from edge.data.labels import Truth
from edge.gate.scoring import score_cases, score_samples
from edge.graph.edit import serialized
from edge.graph.export import export
from edge.metrics.task import Summary
from edge.metrics.tasks import TASKS
from edge.networks.base import Network
from edge.pipeline.loading import runtime_or_simulation
from edge.runtime.open_vino import OpenVino
from edge.runtime.predictor import Predictor
from edge.training.checkpoint import Checkpoint

PAGE, TASK = "results.md", TASKS["small-target"]
STILL_SETS = ("SIRST", "NUDT-SIRST")
STILL_HEADINGS = ["", "mIoU", "nIoU", "F1", "Pd", "Targets", "Fa"]
PAPER = {  # These are from its Table 2.
    "SIRST": ["85.27", "86.09", "93.77", "99.08", "108/109", "5.98"],
    "NUDT-SIRST": ["89.18", "90.02", "94.29", "95.87", "", "9.32"],
}


def still_cells(scores: Summary) -> list[str]:
    accuracy = [f"{scores[name]:.2f}" for name in ("miou", "niou", "f1", "pd")]
    return [*accuracy, f"{scores['found']}/{scores['targets']}", f"{scores['fa']:.2f}"]


def video_cells(scores: Summary) -> list[str]:
    return [f"{scores['pd']:.1f}", f"{scores['false_alarms_per_frame']:.3f}"]


def int8_engine(out: Path, target: str, **options: object) -> Predictor:
    report, folder = edge.build(target, out=out, precision="int8", **options)
    print(out.name, report.verdict)
    bundle = Bundle(folder)
    return Engines(bundle, runtime_or_simulation(bundle.manifest.target)).predictor("int8")


def fp32_engine(network: Network, size: tuple[int, int], change: Callable[[bytes], bytes] = bytes) -> Predictor:
    recipe, runtime = Checkpoint.load("cfgmnet-edge").recipe, OpenVino()
    preprocessing = recipe.preprocessing.adapted({"size": size}, network.size_multiple)
    graph = change(serialized(export(network, preprocessing.shape)))
    return Predictor(runtime.load(runtime.compile(graph)), preprocessing, recipe.threshold)


def scored(predictor: Predictor, cases: Iterator[Case] | Sequence[Case]) -> Summary:
    return TASK.summary([each.score for each in score_cases(predictor, TASK, cases)])


def video(root: Path, scratch: Path) -> None:
    int8_engine(scratch / "video", "cpu", data=root / "Halmstad")
    bundle, rows = next(scratch.glob("video*")), []
    for label, split in (("Test clips", "test"), ("Tune clips", "tune")):
        scores = edge.evaluate(bundle, root / "Halmstad", split=split).metrics
        tracks = [f"{scores[name]:.2f}" for name in ("track_coverage", "false_tracks_per_minute", "tracks_per_target")]
        rows.append([label, *video_cells(scores), *tracks])
    headings = ["", "Pd", "False alarms a frame", "Boxes on a track, %", "False tracks a minute", "Tracks a target"]
    rewrite(PAGE, "video", table(headings, rows))


def stills(root: Path, scratch: Path) -> None:
    data, network = [root / name for name in STILL_SETS], Checkpoint.load("cfgmnet-edge").network
    exact, ours = fp32_engine(network, (256, 256)), int8_engine(scratch / "cpu", "cpu", data=data)
    frames = [sample.frame() for sample in load_datasets(data).train[::3]]
    inputs = [first_tile(exact.preprocessing.planes(frame), exact.preprocessing) for frame in frames]
    engines = {
        "FP32": exact,
        "**INT8, `cpu` engine**": ours,
        "INT8 for Jetson, simulated": int8_engine(scratch / "orin", "jetson-orin", data=data),
        "INT8, stock NNCF and OpenVINO": fp32_engine(network, (256, 256), lambda graph: stock_int8(graph, inputs)),
    }
    for name, published in PAPER.items():
        test = load_datasets([root / name]).test
        rows = [[label, *still_cells(score_samples(engine, TASK, test))] for label, engine in engines.items()]
        rewrite(PAGE, name, table(STILL_HEADINGS, [["The paper", *published], *rows]))

    larger = int8_engine(scratch / "512", "cpu", data=root / "SIRST", size=(512, 512))
    held_out = load_datasets([root / "IRSTD-1K"])
    parts = {"Tune frames": held_out.tune, "Frames only scored": held_out.test}
    rows = [[name, *still_cells(score_samples(larger, TASK, part))] for name, part in parts.items()]
    rewrite(PAGE, "IRSTD-1K", table(STILL_HEADINGS, rows))

    wide = int8_engine(scratch / "640", "cpu", data=root / "SIRST", size=(640, 512))
    empty = [sample.frame() for sample in load_datasets([], empty=[root / "Backgrounds"]).test]
    alarms, area = sum(len(wide(frame).detections) for frame in empty), sum(to_grey(frame).size for frame in empty)
    rows = [[f"{len(empty)} test frames", str(alarms), f"{alarms * 640 * 512 / area:.2f}"]]
    rewrite(PAGE, "Backgrounds", table(["", "False alarms", "For each 640x512 of area"], rows))
    robustness(root, ours, larger)


def robustness(root: Path, engine: Predictor, larger: Predictor) -> None:
    test = load_datasets([root / "SIRST"]).test
    cases = list(read_cases(test))
    dark = [replace(case, frame=np.rint(case.frame / 4).astype(np.uint8)) for case in cases]
    results = {"As they are": scored(engine, cases), "On a 512x512 engine": scored(larger, cases)}
    results["At a quarter of the gain"] = scored(engine, dark)
    results["Sharpened"] = scored(engine, [replace(case, frame=sharpened(case.frame)) for case in cases])
    for width, height in ((32, 32), (64, 48), (80, 60)):
        results[f"{width}x{height} crops around each target"] = scored(engine, crops(cases, width, height))
    for decibels in (20, 15, 10):
        results[f"With noise at {decibels} dB"] = score_samples(engine, TASK, test, snr=decibels)
    rewrite(PAGE, "robustness", table(STILL_HEADINGS, [[name, *still_cells(each)] for name, each in results.items()]))


def sharpened(frame: np.ndarray) -> np.ndarray:
    """The detail that a blur of 2 pixels removes is tripled, as by a camera's detail enhancement."""
    return cv2.addWeighted(frame, 3, cv2.GaussianBlur(frame, (0, 0), 2), -2, 0)


def crops(cases: Sequence[Case], width: int, height: int) -> Iterator[Case]:
    """Only the target in the middle counts, since the crop's edge may cut its neighbours."""
    for case in cases:
        _, targets, _, centroids = cv2.connectedComponentsWithStats(case.truth.mask.view(np.uint8))
        for number, (x, y) in enumerate(centroids[1:], 1):
            top = int(np.clip(y - height // 2, 0, case.frame.shape[0] - height))
            left = int(np.clip(x - width // 2, 0, case.frame.shape[1] - width))
            region = np.s_[top : top + height, left : left + width]
            mask = targets[region] == number
            yield replace(case, frame=case.frame[region], truth=Truth(mask, void=case.truth.mask[region] & ~mask))


def pairs(root: Path, _scratch: Path) -> None:
    engine = fp32_engine(Checkpoint.load("cfgmnet-edge").network, (320, 256))
    cases, rows = list(read_cases(load_datasets([root / "SIRST", root / "IRSTD-1K"]).tune)), []
    for gap in (2, 3, 4, 6):
        outcomes = Counter(pair_outcome(engine(frame).mask, mask) for frame, mask in mirrored_pairs(cases, gap))
        shares = [f"{100 * outcomes[name] / outcomes.total():.1f}" for name in ("apart", "joined", "missed")]
        rows.append([str(gap), str(outcomes.total()), *shares])
    rewrite(PAGE, "pairs", table(["Gap, pixels", "Pairs", "Kept apart, %", "Joined, %", "Either missed, %"], rows))


def mirrored_pairs(cases: Sequence[Case], gap: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each frame is mirrored to the right of each target and below it. Training makes its pairs in another way."""
    for case in cases:
        count, targets = cv2.connectedComponents(case.truth.mask.view(np.uint8))
        grey = to_grey(case.frame)
        for number in range(1, count):
            target = targets == number
            for frame, mask in ((grey, target), (grey.T, target.T)):
                end = np.flatnonzero(mask.any(axis=0))[-1] + 1 + (gap + 1) // 2
                if SMALLEST_SIDE <= end <= frame.shape[1]:
                    yield mirrored(frame[:, :end], gap), mirrored(mask[:, :end], gap)


def mirrored(half: np.ndarray, gap: int) -> np.ndarray:
    """For an odd gap, the halves share their last column."""
    return np.hstack([half, half[:, ::-1][:, gap % 2 :]])


def pair_outcome(detected: np.ndarray, mask: np.ndarray) -> str:
    _, detections = cv2.connectedComponents(detected.view(np.uint8))
    left, right = (set(half[half > 0]) for half in np.array_split(detections * mask, 2, axis=1))
    if left & right:
        return "joined"
    return "apart" if left and right else "missed"


@torch.no_grad()
def parts(root: Path, _scratch: Path) -> None:
    whole = Checkpoint.load("cfgmnet-edge").network
    without_scan, without_block = copy.deepcopy(whole), copy.deepcopy(whole)
    without_scan.mamba["5"].mixer.scan.forward = lambda signal, *_: 0 * signal
    without_block.mamba.clear()
    variants = {
        "The whole network": (whole, True),
        "History withheld": (whole, False),
        "The scan's output set to zero": (without_scan, True),
        "The Mamba block skipped": (without_block, True),
    }
    pictures = load_datasets([root / name for name in (*STILL_SETS, "IRSTD-1K")]).tune
    clips, rows = load_datasets([root / "Halmstad"]).tune, []
    for label, (network, has_history) in variants.items():
        engine = fp32_engine(network, (320, 256))
        cases = (case if has_history else replace(case, place_in_run=None) for case in read_cases(clips))
        on_stills = score_samples(engine, TASK, pictures)
        rows.append([label, f"{on_stills['miou']:.1f}", *video_cells(on_stills), *video_cells(scored(engine, cases))])
    headings = ["", "Stills: mIoU", "Pd", "False alarms a frame", "Video: Pd", "False alarms a frame"]
    rewrite(PAGE, "parts", table(headings, rows))


def gate(root: Path, scratch: Path) -> None:
    options = {"reference": "cfgmnet-full", "data": [root / name for name in STILL_SETS]}
    reports = {
        name: edge.build(name, out=scratch / f"gate-{name}", **options).report for name in ("cpu", "jetson-orin")
    }
    cells: dict[str, list[str]] = {}
    for report in reports.values():
        for check in report.checks:
            if check.scope != "absolute":
                value = f"{check.value:.2f} of {check.limit:.3g}"
                cells.setdefault(f"{check.label} ({check.scope})", []).append(value)
    cells["Verdict"] = [f"{each.status}, {each.precision.upper()}" for each in reports.values()]
    headings = ["Change, of its budget", *(f"`{name}`" for name in reports)]
    rewrite(PAGE, "gate", table(headings, [[label, *values] for label, values in cells.items()]))


if __name__ == "__main__":
    chosen = {part.__name__: part for part in (video, stills, pairs, parts, gate)}
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[2:] or chosen:
            chosen[part](Path(sys.argv[1]), Path(folder))
