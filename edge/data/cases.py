"""A frame in memory, ready to be scored, whether it comes from a data set or from a bundle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edge.data.labels import Truth
from edge.data.samples import Sample, read_samples


@dataclass(frozen=True)
class Case:
    name: str
    frame: np.ndarray
    truth: Truth | None
    recording: str | None = None
    place_in_run: int | None = None  # It counts from 0 in each run of consecutive frames. A still has none.
    fps: float | None = None


def read_cases(samples: Iterable[Sample]) -> Iterator[Case]:
    previous, place = None, 0
    for sample, frame, truth in read_samples(samples):
        place = place + 1 if sample.follows(previous) else 0
        yield Case(sample.name, frame, truth, sample.recording, None if sample.index is None else place, sample.fps)
        previous = sample
