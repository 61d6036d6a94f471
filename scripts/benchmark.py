"""Times edge beside its peers, interleaved in one run: .venv/bin/python scripts/benchmark.py DATA_FOLDER

DATA_FOLDER holds Halmstad. It rewrites the first tables of docs/speed.md. Run it on a quiet machine.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnx_ir as ir
from pages import rewrite, table
from peers import first_tile, stock_int8
from plain_export import plain_export

import edge
from edge.data.datasets import load_datasets
from edge.data.demo import demo_clip, write_demo, write_demo_clip
from edge.data.samples import runs
from edge.graph.edit import serialized
from edge.graph.simplify import simplified
from edge.runtime.backend import Backend
from edge.runtime.open_vino import CORE, OpenVinoBackend
from edge.runtime.processor import processor_name, usable_cores
from edge.training.checkpoint import Checkpoint

ROUNDS, SECONDS_A_TURN, CLIP_FRAMES = 7, 0.15, 60
OTHER_SIZES = {(256, 256): (8, 16, 16), (640, 512): (8, 8, 8), (1280, 1024): (2, 4, 4)}  # train, tune and test frames
EDGE = Path(sys.executable).with_name("edge")
FORWARD, STREAM = "Forward pass", "`stream()`"
Timer = Callable[[], float]  # It gives seconds.


def timer(call: Callable[[Any], object], inputs: Sequence[Any]) -> Timer:
    """The median over whole passes through `inputs`."""

    def median() -> float:
        time.sleep(0.05)  # The last runtime's threads spin for a while.
        call(inputs[0])
        durations: list[float] = []
        while sum(durations) < SECONDS_A_TURN:
            durations += [timeit.timeit(partial(call, one), number=1) for one in inputs]
        return statistics.median(durations)

    return median


def forward_timer(backend: Backend, inputs: Sequence[np.ndarray]) -> Timer:
    return timer(lambda one: (np.copyto(backend.input, one), backend.infer()), inputs)


def peer_timers(inputs: list[np.ndarray]) -> dict[str, Timer]:
    import onnxruntime

    def in_openvino(graph: bytes, examples: list[np.ndarray]) -> Timer:
        return forward_timer(OpenVinoBackend(CORE.compile_model(CORE.read_model(graph), "CPU")), examples)

    def in_onnxruntime(graph: bytes, examples: list[np.ndarray]) -> Timer:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return timer(lambda one: session.run(None, {"frame": one}), examples)

    stills = [np.ascontiguousarray(inputs[0][:, :1])]
    small = plain_export(Checkpoint.load("cfgmnet-edge").network, inputs[0].shape)
    small = serialized(simplified(ir.from_proto(onnx.load_from_string(small))))  # NNCF fails on unfolded constants.
    full = plain_export(Checkpoint.load("cfgmnet-full").network, stills[0].shape)
    return {
        "Same weights, stock NNCF and OpenVINO INT8": in_openvino(stock_int8(small, inputs), inputs),
        "Same weights, OpenVINO's default floats": in_openvino(small, inputs),
        "Same weights, ONNX Runtime FP32": in_onnxruntime(small, inputs),
        "Paper-size network, stock NNCF and OpenVINO INT8": in_openvino(stock_int8(full, stills), stills),
        "Paper-size network, ONNX Runtime FP32": in_onnxruntime(full, stills),
    }


def video_timer(bundle: Path, video: Path) -> Timer:
    """The time between lines of `edge run`, once it is under way."""

    def per_frame() -> float:
        with subprocess.Popen([EDGE, "run", bundle, video], stdout=subprocess.PIPE) as process:
            arrivals = [time.perf_counter() for _ in process.stdout]
        return (arrivals[-1] - arrivals[20]) / (len(arrivals) - 21)

    return per_frame


def crowded(frames: list[np.ndarray], count: int) -> list[np.ndarray]:
    """The frames with that many more spots, which all move."""
    places = np.random.default_rng(0).integers(frames[0].shape[::-1], size=(count, 2))
    busy = [frame.copy() for frame in frames]
    for number, frame in enumerate(busy):
        for x, y in ((places + number) % frame.shape[::-1]).tolist():
            cv2.circle(frame, (x, y), 1, 255, cv2.FILLED)
    return busy


def first_line_seconds(*arguments: object) -> float:
    durations = []
    for _ in range(5):
        started = time.perf_counter()
        with subprocess.Popen([EDGE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            process.stdout.readline()
            durations.append(time.perf_counter() - started)
            process.stdout.read()
    return statistics.median(durations)


def resident_megabytes(bundle: Path, video: Path) -> float:
    """The peak that Linux reports, just before the run ends."""
    with subprocess.Popen([EDGE, "run", bundle, video], stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if json.loads(line)["frame"] == CLIP_FRAMES - 10)
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.stdout.read()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def main(root: Path, scratch: Path) -> None:
    bundle = edge.build("cpu", data=root / "Halmstad", out=scratch / "320x256", precision="int8").bundle
    detector, clips = edge.Detector(bundle), runs(load_datasets([root / "Halmstad"]).test)[::10]
    frames = [sample.frame() for clip in clips for sample in clip[:CLIP_FRAMES]]
    history = detector.preprocessing.new_history()
    inputs = [first_tile(detector.preprocessing.planes(frame, history), detector.preprocessing) for frame in frames]
    peers = peer_timers(inputs[30::40])
    timers = {
        **dict(reversed(peers.items())),
        FORWARD: forward_timer(detector.backend, inputs[30::40]),
        "`Detector`, each frame as a still": timer(detector, frames),
        STREAM: timer(detector.stream(), frames),
        "`stream()` with 30 more targets": timer(detector.stream(), crowded(frames[:CLIP_FRAMES], 30)),
        "`edge run` on a video": video_timer(bundle, clips[0][0].image),
    }
    for (width, height), counts in OTHER_SIZES.items():
        name = f"{width}x{height}"
        data = write_demo(scratch / f"data {name}", counts, (width, height))
        other = edge.Detector(edge.build("cpu", data=data, out=scratch / name).bundle)
        clip = [frame for frame, _ in demo_clip(CLIP_FRAMES, width, height)]
        timers[f"`Detector` at {name}, {other.precision.upper()}"] = timer(other, clip[:8])
        timers[f"`stream()` at {name}"] = timer(other.stream(), clip)

    rounds = [{name: measure() for name, measure in timers.items()} for _ in range(ROUNDS)]
    print(f"{processor_name()}, {usable_cores()} threads\n")
    rows = [[name, spread([1000 * each[name] for each in rounds])] for name in timers if name not in peers]
    rewrite("speed.md", "ours", table(["", "Median (range), ms"], rows))
    rows = [
        [name, spread([1000 * each[name] for each in rounds]), spread([each[name] / each[FORWARD] for each in rounds])]
        for name in peers
    ]
    rewrite("speed.md", "peers", table(["Forward pass of", "Median (range), ms", "Over ours"], rows))

    video = write_demo_clip(scratch / "640.mkv", demo_clip(CLIP_FRAMES, 640, 512))
    picture = scratch / "data 640x512/images/scene2.png"
    rows = [
        ["`edge --help`", f"{first_line_seconds('--help'):.2f} s"],
        ["First detection at 640x512", f"{first_line_seconds('run', scratch / '640x512', picture):.2f} s"],
        ["Resident memory of `edge run` at 640x512", f"{resident_megabytes(scratch / '640x512', video):.0f} MB"],
    ]
    rewrite("speed.md", "start", table(["", ""], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
