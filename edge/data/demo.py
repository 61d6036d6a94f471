"""Generated infrared scenes, for a first run and for tests: cloud, sea, clutter, noise, few-pixel targets."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from edge.data.images import encode
from edge.data.labels import Box, Truth

CLIP_FPS = 30.0
CLIP_PERIOD = 12.0  # After this many seconds every target is back at its start.
TARGET_EDGE = 0.3  # A target ends where it has fallen to this share of its peak.


def demo_scene(number: int, width: int = 256, height: int = 256) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit frame and its mask. A number always gives the same scene."""
    random = np.random.default_rng(number)
    scene = _background(random, number, width, height)
    mask = np.zeros((height, width), bool)
    for _ in range(random.choice((0, 1, 1, 2, 3))):
        x, y = random.uniform(6, (width - 6, height - 6))
        spot = _spot(x, y, random.uniform(0.9, 1.8, 2), width, height)
        scene += random.uniform(45, 110) * spot
        mask |= spot > TARGET_EDGE
    scene += random.normal(0, random.uniform(0.5, 2), scene.shape) + random.normal(0, 0.4, width)
    return _eight_bit(scene), mask


def demo_clip(
    count: int = 150, width: int = 320, height: int = 256, number: int = 0, targets: int = 3
) -> Iterator[tuple[np.ndarray, Truth]]:
    """`count` 8-bit frames at CLIP_FPS, each with its targets' boxes and ids. A number always gives the same clip.

    Each target flies round a flat ellipse in its own strip of the sky, so it is always in view and meets no other.
    """
    random = np.random.default_rng(number)
    background = _background(random, number, width, height) + random.normal(0, 0.4, width).astype(np.float32)
    strip = 0.6 * height / max(targets, 1)
    starts, peaks = random.uniform(0, 2 * np.pi, targets), random.uniform(70, 110, targets)
    spreads, spans = random.uniform(1.1, 1.7, (targets, 2)), random.uniform(0.25, 0.4, targets) * width
    for index in range(count):
        scene, boxes = background + random.standard_normal(background.shape, np.float32), []
        for target in range(targets):
            angle = starts[target] + (-1) ** target * 2 * np.pi * index / (CLIP_FPS * CLIP_PERIOD)
            x = width / 2 + spans[target] * np.cos(angle)
            y = strip * (target + 0.6 + 0.2 * np.sin(angle))
            spot = _spot(x, y, spreads[target], width, height)
            scene += peaks[target] * spot
            left, top, across, down = cv2.boundingRect((spot > TARGET_EDGE).view(np.uint8))
            boxes.append(Box(left, top, across, down, target + 1))
        yield _eight_bit(scene), Truth(boxes=tuple(boxes))


def write_demo(root: Path, counts: tuple[int, int, int] = (48, 48, 96), size: tuple[int, int] = (256, 256)) -> Path:
    """A data set with that many train, tune and test frames."""
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    first = 0
    for role, count in zip(("train", "val", "test"), counts, strict=True):
        numbers, first = range(first, first + count), first + count
        (root / f"{role}.txt").write_text("".join(f"scene{number}\n" for number in numbers))
        for number in numbers:
            frame, mask = demo_scene(number, *size)
            (root / f"images/scene{number}.png").write_bytes(encode(frame))
            (root / f"masks/scene{number}.png").write_bytes(encode(mask.astype(np.uint8) * 255))
    return root


def write_demo_clip(path: Path, clip: Iterable[tuple[np.ndarray, Truth]]) -> Path:
    """Writes a `demo_clip` as lossless video, such as `clip.mkv`, with its labels in a CSV file beside it."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ["frame,x,y,w,h,id"]
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("ffv1", round(CLIP_FPS))
        stream.codec_context.pix_fmt = "gray"
        for index, (frame, truth) in enumerate(clip):
            if not index:
                stream.codec_context.height, stream.codec_context.width = frame.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
            rows += [",".join(map(str, (index, *box))) for box in truth.boxes]
        container.mux(stream.encode())
    path.with_suffix(".csv").write_text("\n".join(rows) + "\n")
    return path


def _background(random: np.random.Generator, number: int, width: int, height: int) -> np.ndarray:
    """A cloudy sky: alone, over sea or over ground clutter, as the number says."""
    rows, columns = np.mgrid[:height, :width].astype(np.float32)

    def texture(*cells: tuple[int, int]) -> np.ndarray:
        layers = (random.standard_normal((height // h + 2, width // w + 2), np.float32) * h**0.5 for h, w in cells)
        total = np.asarray(sum(cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) for layer in layers))
        return total / np.std(total)

    scene = random.uniform(50, 110) + random.uniform(-25, 25) * rows / height
    scene += random.uniform(8, 22) * np.tanh(2 * texture((96, 128), (40, 56), (16, 20))).clip(-0.3)
    horizon = height * random.uniform(0.6, 0.9) + random.uniform(-0.1, 0.1) * (columns - width / 2)
    below = ((rows - horizon) / 2).clip(0, 1)
    if number % 3 == 1:  # sea
        scene += below * (random.uniform(-25, 25) + 3 * texture((3, 24), (8, 48)))
    elif number % 3 == 2:  # ground clutter
        scene += below * (random.uniform(10, 30) + 7 * texture((24, 24), (10, 10)))
    return scene


def _spot(x: float, y: float, spread: np.ndarray, width: int, height: int) -> np.ndarray:
    across = np.exp(-(((np.arange(width) - x) / spread[0]) ** 2) / 2)
    down = np.exp(-(((np.arange(height) - y) / spread[1]) ** 2) / 2)
    return np.outer(down, across)


def _eight_bit(scene: np.ndarray) -> np.ndarray:
    return np.rint(scene).clip(0, 255).astype(np.uint8)
