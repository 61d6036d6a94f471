"""Frames on disk, with their labels: how to read them, and how to recognise them again."""

import atexit
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.data.clips import Clip
from edge.data.images import pixel_digest, read_frame
from edge.data.labels import Annotation, Truth
from edge.data.masks import read_mask
from edge.files import as_text, content_key
from edge.progress import progress


class Identity(NamedTuple):
    pixels: str  # A digest of a still's pixels. For a clip's frame, a digest of the file and the frame number.
    mask: str | None  # A digest of the labels, of any kind.
    size: tuple[int, int]  # width, height


@dataclass(frozen=True)
class Sample:
    """One frame: a still picture, or frame number `index` of a clip."""

    name: str  # For people: the data set's folder and the path below it.
    image: Path
    mask: Path | None = None
    recording: str | None = None  # Its clip, or the sub-folder of a still.
    index: int | None = None
    clip: Clip | None = field(default=None, compare=False, repr=False)
    annotation: Annotation | None = field(default=None, compare=False, repr=False)
    scene: str | None = field(default=None, compare=False, repr=False)  # The frames of one scene stay in one role.
    _identity: list[Identity] = field(default_factory=list, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not self.name.isascii():
            object.__setattr__(self, "name", as_text(self.name))
            object.__setattr__(self, "recording", self.recording and as_text(self.recording))

    @property
    def fps(self) -> float | None:
        return self.clip.fps if self.clip else None

    @property
    def is_labelled(self) -> bool:
        return self.mask is not None or self.annotation is not None

    @property
    def has_boxes(self) -> bool:
        """Whether the truth is boxes or points, from which no pixel metric can be computed."""
        return self.annotation is not None and not self.annotation.is_mask

    def follows(self, previous: "Sample | None") -> bool:
        """Whether this is the frame right after `previous` in one clip, so that history and tracks carry on."""
        if previous is None or previous.index is None:
            return False
        return self.index == previous.index + 1 and self.recording == previous.recording

    def frame(self) -> np.ndarray:
        """A clip is decoded from its start to go back or to change clips, so read its frames in order."""
        return _shared_reader.frame(self)

    def truth(self) -> Truth | None:
        return self._truth(*self.identity().size) if self.is_labelled else None

    def identity(self) -> Identity:
        if self.clip:
            return Identity(f"{self.clip.digest}#{self.index}", self.clip.labels_digest, self.clip.size)
        if not self._identity:
            self._identity.append(self._identify_still())
        return self._identity[0]

    def _identify_still(self) -> Identity:
        frame = read_frame(self.image)
        height, width = frame.shape[:2]
        truth = self._truth(width, height)
        return Identity(pixel_digest(frame), _truth_digest(truth) if truth else None, (width, height))

    def _truth(self, width: int, height: int) -> Truth | None:
        if self.mask:
            return read_mask(self.mask, (height, width))
        return None if self.annotation is None else self.annotation.truth(width, height)


@dataclass
class Splits:
    """Train frames fit weights and calibrate, tune frames make every choice, test frames are only scored."""

    train: list[Sample] = field(default_factory=list)
    tune: list[Sample] = field(default_factory=list)
    test: list[Sample] = field(default_factory=list)

    def __add__(self, other: "Splits") -> "Splits":
        return Splits(self.train + other.train, self.tune + other.tune, self.test + other.test)


def read_samples(samples: Iterable[Sample]) -> Iterator[tuple[Sample, np.ndarray, Truth | None]]:
    """Each sample with its frame and truth. A clip whose samples come together and in order is decoded once."""
    reader = _Reader()
    for sample in samples:
        frame = reader.frame(sample)
        yield sample, frame, sample._truth(frame.shape[1], frame.shape[0])


def runs(samples: Iterable[Sample]) -> list[list[Sample]]:
    """The samples in their order, cut into runs of consecutive frames. A still is a run of one."""
    found: list[list[Sample]] = []
    previous = None
    for sample in samples:
        if not sample.follows(previous):
            found.append([])
        found[-1].append(sample)
        previous = sample
    return found


def identify(samples: Sequence[Sample]) -> list[Identity]:
    """Reads every still once, so that a bad one stops a command before its long steps. No clip is decoded."""
    stills = [sample for sample in samples if not sample.clip and not sample._identity]
    if stills:
        with ThreadPoolExecutor(4) as pool, progress("Reading frames") as update:
            for done, _ in enumerate(pool.map(Sample.identity, stills), 1):
                update(done / len(stills), "")
    return [sample.identity() for sample in samples]


def training_keys(samples: Sequence[Sample]) -> set[str]:
    """What a checkpoint records: a pixel digest for each still, and `DIGEST:FIRST-LAST` for each clip."""
    keys = {identity.pixels for identity in identify([sample for sample in samples if not sample.clip])}
    numbers: dict[str, list[int]] = {}
    for sample in samples:
        if sample.clip and sample.index is not None:
            numbers.setdefault(sample.clip.digest, []).append(sample.index)
    return keys | {f"{digest}:{min(used)}-{max(used)}" for digest, used in numbers.items()}


class TrainedOn:
    """`sample in TrainedOn(keys)` says whether the sample is among those whose `training_keys` were recorded."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._stills: set[str] = set()
        self._spans: dict[str, list[range]] = {}
        for key in keys:
            digest, _, span = key.partition(":")
            if span:
                first, last = span.split("-")
                self._spans.setdefault(digest, []).append(range(int(first), int(last) + 1))
            else:
                self._stills.add(digest)

    def __contains__(self, sample: Sample) -> bool:
        if sample.clip:
            return any(sample.index in span for span in self._spans.get(sample.clip.digest, ()))
        return sample.identity().pixels in self._stills


class _Reader(threading.local):
    """It keeps its place in the last clip that it read, so that going forward costs no second decoding."""

    def __init__(self) -> None:
        self.close()

    def close(self) -> None:
        self._clip: Clip | None = None
        self._frames: Iterator[np.ndarray] = iter(())
        self._next_index = 0

    def frame(self, sample: Sample) -> np.ndarray:
        if sample.clip is None or sample.index is None:
            return read_frame(sample.image)
        if sample.clip is not self._clip or sample.index < self._next_index:
            self._frames, self._next_index = sample.clip.frames(), 0
        self._clip = None  # After an error the place is unknown.
        frame = next(itertools.islice(self._frames, sample.index - self._next_index, None))
        self._clip, self._next_index = sample.clip, sample.index + 1
        return frame


_shared_reader = _Reader()
atexit.register(_shared_reader.close)  # A video cannot be closed once Python has begun to unload its modules.


def _truth_digest(truth: Truth) -> str:
    maps = [None if each is None else pixel_digest(each.view(np.uint8)) for each in (truth.mask, truth.void)]
    return content_key(truth.boxes, maps)
