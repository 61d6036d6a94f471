"""Chooses the tiles that calibrate a network."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from edge.data.images import to_grey
from edge.data.preprocess import Preprocessing
from edge.data.samples import Sample
from edge.progress import tracked
from edge.runtime.tiling import tiles
from edge.settings import Settings


class CalibrationRecipe(Settings):
    frames: int = Field(ge=1, le=4096)
    ranges: Literal["extremes", "percentile"]
    float_layers: tuple[str, ...]
    fp32_layers: tuple[str, ...]
    screen: bool = True


@dataclass(frozen=True)
class CalibrationSet:
    """Iterating reads the tiles afresh as network inputs, so they need not fit in memory."""

    choices: list[tuple[Sample, int, str]]  # frame, tile number, reason
    preprocessing: Preprocessing

    def __len__(self) -> int:
        return len(self.choices)

    def __iter__(self) -> Iterator[np.ndarray]:
        for sample, number, _ in tracked(self.choices, "Calibrating"):
            covering = tiles(self.preprocessing.levels(sample.read()[0]), *self.preprocessing.shape[1:])
            yield self.preprocessing.normalize(next(itertools.islice(covering, number, None)).pixels)[None]


@dataclass(frozen=True)
class _Candidate:
    sample: Sample
    tile: int
    has_target: bool | None  # unknown without a mask
    spot: float  # the strongest point of local contrast, which is what a target looks like
    brightness: float
    clutter: float


def choose_calibration(samples: list[Sample], preprocessing: Preprocessing, count: int) -> CalibrationSet:
    candidates = [
        c for sample in tracked(samples, "Choosing calibration frames") for c in _measure(sample, preprocessing)
    ]

    def ranked(key: Callable[[_Candidate], float], unless_target: bool | None = None) -> Iterator[_Candidate]:
        fitting = [c for c in candidates if unless_target is None or c.has_target is not unless_target]
        return iter(sorted(fitting, key=key, reverse=True))

    order = np.random.default_rng(0).permutation(len(candidates))
    queues = {
        "target": ranked(lambda c: c.spot, unless_target=False),
        "bright": ranked(lambda c: c.brightness),
        "clutter": ranked(lambda c: c.clutter, unless_target=True),
        "spread": (candidates[index] for index in order),
    }
    chosen: dict[_Candidate, str] = {}
    for reason in itertools.cycle(queues):
        if len(chosen) == min(count, len(candidates)):
            break
        if candidate := next((c for c in queues[reason] if c not in chosen), None):
            chosen[candidate] = reason
    return CalibrationSet([(c.sample, c.tile, reason) for c, reason in chosen.items()], preprocessing)


def _measure(sample: Sample, preprocessing: Preprocessing) -> Iterator[_Candidate]:
    frame, truth = sample.read()
    for number, tile in enumerate(tiles(to_grey(preprocessing.levels(frame)), *preprocessing.shape[1:])):
        pixels = tile.pixels.astype(np.float32)
        local = cv2.blur(pixels, (3, 3))
        contrast = local - cv2.blur(pixels, (11, 11))
        seen = truth if truth is None or preprocessing.fit == "resize" else truth[tile.target]
        has_target = None if seen is None else bool(seen.any())
        yield _Candidate(sample, number, has_target, float(contrast.max()), float(local.max()), float(contrast.std()))
