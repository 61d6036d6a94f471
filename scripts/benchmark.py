"""Times edge beside its peers, interleaved in one run: .venv/bin/python scripts/benchmark.py DATA_FOLDER

DATA_FOLDER holds SIRST, to build on, and NUDT-SIRST, whose frames are timed.
Prints the figures of docs/speed.md. Run it on a quiet machine; `taskset -c 0,1` gives the two threads used there.
"""

import itertools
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
from peers import stock_int8
from plain_export import plain_export
from results import engine, table

from edge import Detector
from edge.bundle.folder import Bundle
from edge.data.datasets import load_dataset
from edge.data.demo import demo_scene, write_demo
from edge.pipeline.build import build
from edge.pipeline.request import BuildRequest
from edge.runtime.backend import WHOLE_FRAME_MARK, Backend
from edge.runtime.open_vino import OpenVinoBackend
from edge.runtime.processor import processor_name, usable_cores
from edge.training.checkpoint import Checkpoint

ROUNDS, SECONDS_A_TURN, VIDEO_FRAMES = 13, 0.15, 120
LARGER_SIZES = {(640, 512): (8, 24, 48), (1280, 1024): (2, 8, 1)}  # train, tune and test frames
EDGE = Path(sys.executable).with_name("edge")
Timer = Callable[[], float]  # gives seconds


def timer(call: Callable[[Any], object], inputs: Sequence[Any] = (None,)) -> Timer:
    """The median over whole passes through `inputs`."""

    def median() -> float:
        time.sleep(0.05)  # the last runtime's threads spin for a while
        call(inputs[0])
        durations: list[float] = []
        while sum(durations) < SECONDS_A_TURN:
            durations += [timeit.timeit(partial(call, one), number=1) for one in inputs]
        return statistics.median(durations)

    return median


def forward_timer(backend: Backend, inputs: Sequence[np.ndarray]) -> Timer:
    return timer(lambda one: (np.copyto(backend.input, one), backend.infer()), inputs)


def peer_timers(sirst: Path, frame: np.ndarray) -> dict[str, Timer]:
    import onnxruntime
    import openvino

    def through_stock(graph: bytes) -> Timer:
        core, quantized = openvino.Core(), stock_int8(graph, load_dataset(sirst).train[:8], small.recipe.preprocessing)
        return forward_timer(OpenVinoBackend(core.compile_model(core.read_model(quantized), "CPU")), [frame])

    small, full = Checkpoint.load("cfgmnet-edge"), plain_export(Checkpoint.load("cfgmnet-full").network)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(full, options, providers=["CPUExecutionProvider"])
    return {
        "full FP32, ONNX Runtime": timer(lambda _: session.run(None, {"frame": frame})),
        "full INT8, stock NNCF and OpenVINO": through_stock(full),
        "pruned INT8, stock NNCF and OpenVINO": through_stock(plain_export(small.network)),
    }


def built(data: Path, out: Path) -> Path:
    return build(BuildRequest(target="cpu", out=out, data=[data], precision="int8"))[1]


def video_timer(bundle: Path, video: Path) -> Timer:
    """The time between lines of `edge run`, once it is under way."""

    def per_frame() -> float:
        with subprocess.Popen([EDGE, "run", bundle, video], stdout=subprocess.PIPE) as process:
            arrivals = [time.perf_counter() for _ in process.stdout]
        return (arrivals[-1] - arrivals[20]) / (len(arrivals) - 21)

    return per_frame


def write_video(path: Path, frames: list[np.ndarray]) -> Path:
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, frames[0].shape[::-1], isColor=False)
    for frame in itertools.islice(itertools.cycle(frames), VIDEO_FRAMES):
        video.write(frame)
    video.release()
    return path


def scene_with(targets: int) -> np.ndarray:
    scene = demo_scene(2, 640, 512)[0]
    for x, y in np.random.default_rng(0).integers((640, 512), size=(targets, 2)).tolist():
        cv2.circle(scene, (x, y), 1, 255, cv2.FILLED)
    return scene


def first_line_seconds(*arguments: object) -> float:
    durations = []
    for _ in range(7):
        started = time.perf_counter()
        with subprocess.Popen([EDGE, *arguments], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            durations.append(time.perf_counter() - started)
            process.stdout.read()
    return statistics.median(durations)


def resident_megabytes(bundle: Path, video: Path) -> float:
    """The peak that Linux reports, just before the run ends."""
    with subprocess.Popen([EDGE, "run", bundle, video], stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if json.loads(line)["frame"] == VIDEO_FRAMES - 10)
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.stdout.read()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main(root: Path, scratch: Path) -> None:
    detector = Detector(built(root / "SIRST", scratch / "256"))
    scenes = {name: [demo_scene(3 * n + kind)[0] for n in range(12)] for name, kind in (("sky", 0), ("clutter", 2))}
    scenes["NUDT-SIRST"] = [sample.read()[0] for sample in load_dataset(root / "NUDT-SIRST").test[::16]]
    inputs = {name: [detector.preprocessing.normalize(f)[None] for f in frames] for name, frames in scenes.items()}
    inputs["crowded"] = [inputs["clutter"][0].copy()]
    inputs["crowded"][0].flat[0] = WHOLE_FRAME_MARK
    peers = peer_timers(root / "SIRST", inputs["clutter"][0])
    timers, ratios = dict(peers), []
    for name in reversed(inputs):  # so that those compared with the last peer follow it closely
        timers[forward := f"Forward pass, {name}"] = forward_timer(detector.backend, inputs[name])
        for peer in peers if name in ("NUDT-SIRST", "crowded") else list(peers)[-1:]:
            ratios.append((f"{peer}, over ours on {name}", peer, forward, 1.0))
        if name in scenes:
            timers[whole := f"`Detector`, {name}"] = timer(detector, scenes[name])
            ratios.append((f"`Detector` on {name}, over the forward pass", whole, forward, 1.0))
    ratios.sort(reverse=True)
    timers["`edge run`, video"] = video_timer(scratch / "256", write_video(scratch / "256.mp4", scenes["clutter"]))
    ratios.append(("`edge run` on video, over `Detector`", "`edge run`, video", "`Detector`, clutter", 1.0))
    for size, counts in LARGER_SIZES.items():
        name = "{}x{}".format(*size)
        larger = engine(Bundle(built(write_demo(scratch / f"data {name}", counts, size), scratch / name)), "int8")
        timers[f"`Detector`, {name}"] = timer(larger, [demo_scene(n, *size)[0] for n in (2, 5)])
        label = f"Time per pixel at {name}, over 256x256"
        ratios.append((label, f"`Detector`, {name}", "`Detector`, clutter", 256 * 256 / (size[0] * size[1])))

    rounds = [{name: measure() for name, measure in timers.items()} for _ in range(ROUNDS)]

    def spread(values: list[float]) -> list[str]:
        return [f"{statistics.median(values):.3g}", f"{min(values):.3g} to {max(values):.3g}"]

    print(f"{processor_name()}, {usable_cores()} threads\n")
    print(
        table(["", "Median, ms", "Range"], [[name, *spread([1000 * r[name] for r in rounds])] for name in timers]), "\n"
    )
    rows = [[label, *spread([scale * r[over] / r[under] for r in rounds])] for label, over, under, scale in ratios]
    print(table(["Ratio", "Median", "Range"], rows), "\n")
    video = write_video(scratch / "640.mp4", [scene_with(count) for count in (1, 12, 18, 200)])  # every branch
    picture = scratch / "data 640x512/images/scene2.png"
    rows = [
        ["`edge --help`", f"{first_line_seconds('--help'):.2f} s"],
        ["First detection at 640x512", f"{first_line_seconds('run', scratch / '640x512', picture):.2f} s"],
        ["Resident memory of `edge run` at 640x512", f"{resident_megabytes(scratch / '640x512', video):.0f} MB"],
    ]
    print(table(["", ""], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
