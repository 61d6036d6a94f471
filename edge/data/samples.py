"""Frames on disk, and the three roles that they play."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.data.images import pixel_digest, read_frame, read_mask
from edge.files import as_text, content_key, file_digest
from edge.progress import progress

TUNE_SHARE = TEST_SHARE = 0.1


class Identity(NamedTuple):
    pixels: str
    mask: str | None
    size: tuple[int, int]  # width, height


@dataclass(frozen=True)
class Sample:
    name: str  # for people: the data set's folder and the path below it
    image: Path
    mask: Path | None = None
    recording: str | None = None  # its sub-folder or video
    _identity: list[Identity] = field(default_factory=list, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", as_text(self.name))

    def read(self) -> tuple[np.ndarray, np.ndarray | None]:
        frame = read_frame(self.image)
        return frame, read_mask(self.mask, frame.shape) if self.mask else None

    def identity(self) -> Identity:
        if not self._identity:
            frame, _ = self.read()
            size = frame.shape[1], frame.shape[0]
            self._identity.append(Identity(pixel_digest(frame), file_digest(self.mask) if self.mask else None, size))
        return self._identity[0]


@dataclass
class Splits:
    """Train frames fit weights and calibrate, tune frames make every choice, test frames are only scored."""

    train: list[Sample] = field(default_factory=list)
    tune: list[Sample] = field(default_factory=list)
    test: list[Sample] = field(default_factory=list)

    def __add__(self, other: "Splits") -> "Splits":
        return Splits(self.train + other.train, self.tune + other.tune, self.test + other.test)


def identify(samples: list[Sample]) -> list[Identity]:
    """Reads every file once, so that a bad one stops a command before its long steps."""
    identities = []
    with ThreadPoolExecutor(4) as pool, progress("Reading frames") as update:
        for identity in pool.map(Sample.identity, samples):
            identities.append(identity)
            update(len(identities) / len(samples), "")
    return identities


def hold_out(samples: list[Sample], shares: list[float]) -> list[list[Sample]]:
    """One list for each share, then the rest. The same names always split in the same way.

    Neighbouring frames are near copies, so recordings stay whole. If there are too few to go round, each
    gives up its end instead.
    """
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.recording or sample.image.stem, []).append(sample)
    if len(groups) > np.count_nonzero(shares):
        queues = [[groups[name] for name in sorted(groups, key=content_key)]]
    else:
        queues = [[[sample] for sample in group] for group in groups.values()]
    role: dict[Sample, int] = {}
    for queue in queues:
        total = sum(map(len, queue))
        for index, share in enumerate(shares):
            taken = 0
            while taken < share * total and len(queue) > np.count_nonzero(shares[index:]):
                taken += len(group := queue.pop())
                role |= dict.fromkeys(group, index)
    return [[s for s in samples if role.get(s, len(shares)) == index] for index in range(len(shares) + 1)]
