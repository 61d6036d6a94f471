"""Generated infrared scenes, for a first run and for tests: cloud, sea, clutter, noise, few-pixel targets."""

from pathlib import Path

import cv2
import numpy as np

from edge.data.images import encode


def demo_scene(number: int, width: int = 256, height: int = 256) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit frame and its mask. A number always gives the same scene."""
    random = np.random.default_rng(number)
    rows, columns = np.mgrid[:height, :width].astype(np.float32)

    def texture(*cells: tuple[int, int]) -> np.ndarray:
        layers = (random.standard_normal((height // h + 2, width // w + 2), np.float32) * h**0.5 for h, w in cells)
        total = sum(cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC) for layer in layers)
        return total / np.std(total)

    scene = random.uniform(50, 110) + random.uniform(-25, 25) * rows / height
    scene += random.uniform(8, 22) * np.tanh(2 * texture((96, 128), (40, 56), (16, 20))).clip(-0.3)
    horizon = height * random.uniform(0.6, 0.9) + random.uniform(-0.1, 0.1) * (columns - width / 2)
    below = ((rows - horizon) / 2).clip(0, 1)
    if number % 3 == 1:  # sea
        scene += below * (random.uniform(-25, 25) + 3 * texture((3, 24), (8, 48)))
    elif number % 3 == 2:  # ground clutter
        scene += below * (random.uniform(10, 30) + 7 * texture((24, 24), (10, 10)))

    mask = np.zeros((height, width), bool)
    for _ in range(random.choice((0, 1, 1, 2, 3))):
        x, y = random.uniform(6, (width - 6, height - 6))
        spread = random.uniform(0.9, 1.8, 2)
        spot = np.exp(-(((columns - x) / spread[0]) ** 2 + ((rows - y) / spread[1]) ** 2) / 2)
        scene += random.uniform(45, 110) * spot
        mask |= spot > 0.3
    scene += random.normal(0, random.uniform(0.5, 2), scene.shape) + random.normal(0, 0.4, width)
    return np.rint(scene).clip(0, 255).astype(np.uint8), mask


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
