"""Makes the README's two pictures: .venv/bin/python scripts/pictures.py DATA_FOLDER

DATA_FOLDER holds Halmstad, whose clips are CC0. It needs Chromium on the PATH.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from pages import DOCS

import edge
from edge.data.video import read_video
from edge.stream.overlay import Painter

MOMENTS = {"IR_DRONE": 100, "IR_BIRD": 100, "IR_HELICOPTER": 100}  # A frame of the first test clip of each kind.


def tracked(detector: edge.Detector, clip: Path, moment: int) -> np.ndarray:
    stream, painter = detector.stream(), Painter()
    for _, frame in zip(range(moment), read_video(clip), strict=False):
        result = stream(frame)
        picture = painter.draw(frame, result.detections, result.tracks)
    return picture


def screenshot(page: Path, scratch: Path) -> np.ndarray:
    flags = ["--headless", "--disable-gpu", "--hide-scrollbars", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={scratch / 'profile'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    shot = scratch / "report.png"
    subprocess.run(["chromium", *flags, "--window-size=960,760", f"--screenshot={shot}", page.as_uri()], check=True)
    return cv2.imread(str(shot))


def main(root: Path, scratch: Path) -> None:
    bundle = edge.build("cpu", data=root / "Halmstad", out=scratch / "bundle").bundle
    clips = {kind: min((root / "Halmstad/test").rglob(f"{kind}*.mp4")) for kind in MOMENTS}
    with edge.Detector(bundle) as detector:
        pictures = [tracked(detector, clips[kind], moment) for kind, moment in MOMENTS.items()]
    cv2.imwrite(str(DOCS / "tracks.webp"), np.hstack(pictures), [cv2.IMWRITE_WEBP_QUALITY, 90])
    cv2.imwrite(str(DOCS / "report.webp"), screenshot(bundle / "report.html", scratch), [cv2.IMWRITE_WEBP_QUALITY, 70])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
