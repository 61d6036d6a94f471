"""Times each command on a small and a large input: .venv/bin/python scripts/time_commands.py DATA_FOLDER [WORD]

DATA_FOLDER holds SIRST, Halmstad and COD-samples. WORD keeps only the rows whose label holds it. It prints the rows
of the commands table in docs/speed.md.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from edge.data.datasets import load_dataset

EDGE = Path(sys.executable).with_name("edge")
# Label, command, and the small and the large value of its {}. A row may use what the rows above it wrote.
SIZES = "1", "10"
ROWS = [
    ("`build --target cpu`", "build --target cpu --data x{0} --calibration x{0}.toml --out cpu{0}", SIZES),
    ("The same `build` again", "build --target cpu --data x{0} --calibration x{0}.toml --out cpu{0}", SIZES),
    ("`build --target jetson-orin`", "build --target jetson-orin --data x{0} --out orin{0}", SIZES),
    ("`eval` of the `cpu` bundle, all frames", "eval cpu1 --data x{} --split all", SIZES),
    ("`eval cfgmnet-edge`, test frames", "eval cfgmnet-edge --data x{}", SIZES),
    ("`build --target cpu`, video", "build --target cpu --data video{0} --out video{0}.b", SIZES),
    ("`eval` of that bundle, test clips", "eval video1.b --data video{}", SIZES),
    ("`run` on the same clips", "run video1.b video{}/test", SIZES),
    ("`compare` with the checkpoint, stills", "compare cfgmnet-edge cpu1 --data x{}", SIZES),
    ("`train`, 40 steps", "train --from cfgmnet-edge --data x{0} --steps 40 --out t{0}.safetensors", SIZES),
    (
        "`prune`, 10 steps",
        "prune --checkpoint {0} --data x1 --keep 0.4 --steps 10 --out {0}.safetensors",
        ("cfgmnet-edge", "cfgmnet-full"),
    ),
    ("FMNet `train`, 4 steps", "train --model {0}.toml --data cod --steps 4 --out {0}.safetensors", ("tiny", "paper")),
    ("FMNet `eval`, 67 frames", "eval {}.safetensors --data cod --split all", ("tiny", "paper")),
    (
        "FMNet `build --target cpu --precision fp32`",
        "build --target cpu --precision fp32 --checkpoint {0}.safetensors --data cod --out {0}",
        ("tiny", "paper"),
    ),
]


def write_copies(source: Path, out: Path, copies: int) -> None:
    """Every copy of a frame is flipped and brightened in its own way, so that no cache sees it twice."""
    for folder in ("images", "masks"):
        (out / folder).mkdir(parents=True)
    splits = load_dataset(source)
    for role, samples in (("train", splits.train), ("val", splits.tune), ("test", splits.test)):
        names = []
        for sample in samples:
            frame, truth = sample.frame(), sample.truth().mask
            for copy in range(copies):
                names.append(name := f"{sample.image.stem}-{copy}.png")
                axes = [axis for axis in (0, 1) if copy >> axis & 1]
                cv2.imwrite(str(out / "images" / name), cv2.convertScaleAbs(np.flip(frame, axes), beta=copy))
                cv2.imwrite(str(out / "masks" / name), np.flip(truth, axes) * np.uint8(255))
        (out / f"{role}.txt").write_text("\n".join(names))


def write_inputs(data: Path, scratch: Path) -> None:
    for size in SIZES:
        write_copies(data / "SIRST", scratch / f"x{size}", int(size))
        (scratch / f"x{size}.toml").write_text(f'extends = "default"\nframes = {64 * int(size)}\n')
    (scratch / "video10").symlink_to(data.resolve() / "Halmstad")
    for role in ("train", "val", "test"):
        (scratch / "video1" / role).mkdir(parents=True)
        for clip in sorted((data / "Halmstad" / role).rglob("*.mp4"))[::10]:
            for path in (clip, clip.with_suffix(".csv")):
                (scratch / "video1" / role / path.name).symlink_to(path.resolve())
    (scratch / "cod").symlink_to(data.resolve() / "COD-samples")
    (scratch / "tiny.toml").write_text('extends = "fmnet-tiny"\n')
    (scratch / "paper.toml").write_text('extends = "fmnet"\ntraining.phases = [{ crop = 416, batch = 2 }]\n')


def cost(command: str, scratch: Path) -> str:
    """Time and peak memory. A failed gate has done all of the work, and counts."""
    started, environment = time.perf_counter(), os.environ | {"EDGE_CACHE": str(scratch / "cache")}
    process = subprocess.Popen([EDGE, *shlex.split(command)], cwd=scratch, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        sys.exit(f"This failed: edge {command}")
    return f"{time.perf_counter() - started:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.1f} GB"


def main(data: Path, word: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(data, scratch := Path(folder))
        for label, command, sizes in ROWS:
            if word in label:
                print(f"| {label} | {' | '.join(cost(command.format(s), scratch) for s in sizes)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
