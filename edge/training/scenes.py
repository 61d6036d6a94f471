"""The frames that crops are cut from, each with its labels and, if it comes from a video, its history."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from edge.data.history import DIFFERENCE_UNIT
from edge.data.images import to_grey
from edge.data.labels import Truth
from edge.data.preprocess import Preprocessing
from edge.data.samples import Sample, read_samples, runs
from edge.networks.base import VOID
from edge.progress import progress
from edge.training.boxes import label_map
from edge.training.cutouts import Cutout, cutouts
from edge.training.movers import faint_movers
from edge.training.picture import DIFFERENCE_STEP, KNOWN_STEP

CACHE_BYTES = 768 << 20  # This much of decoded stills is kept.
VIDEO_PIXELS = 400_000_000  # Videos are thinned to this many pixels, of four bytes each.
LEAST_STRIDE = 4  # Closer frames of a video are near copies.
CLIP_WEIGHT, FRAMES_FOR_A_STILL = 4, 75  # A clip is drawn as often as four stills, or more if it is long.
UNLABELLED_SHARE = 0.5
DECOYS = 12


@dataclass(frozen=True)
class Scene:
    data_set: str  # This is its folder's name.
    levels: np.ndarray
    labels: np.ndarray  # int8, as `label_map` gives them
    is_labelled: bool
    has_outlines: bool  # Its labels are a mask, not boxes.
    targets: np.ndarray  # These are the flat places of target pixels.
    decoys: np.ndarray  # These are the flat places of the spots that look most like a target but are none.
    history: np.ndarray | None  # int8 (height, width, 2): the difference and "known", in steps

    @property
    def size(self) -> int:
        return self.levels.nbytes + self.labels.nbytes

    @cached_property
    def cutouts(self) -> list[Cutout]:
        return cutouts(to_grey(self.levels), self.labels == 1) if self.has_outlines else []


class Scenes:
    """Videos are read at once, since history needs their frames in order. Stills are read when they are drawn."""

    def __init__(
        self,
        samples: list[Sample],
        preprocessing: Preprocessing,
        data_weights: Mapping[str, float] | None = None,
        ignore_faint_movers: bool = False,
    ) -> None:
        self._preprocessing, self._ignore_faint_movers = preprocessing, ignore_faint_movers
        self._loaded: dict[Sample, Scene] = {}
        self._cached_bytes = 0
        self._load_videos([sample for sample in samples if sample.clip])
        self.samples = [sample for sample in samples if not sample.clip or sample in self._loaded]
        self.has_video = any(sample.clip for sample in samples)
        self._odds = np.cumsum(self._weights(samples, data_weights or {}))
        self._data_sets = defaultdict(list)
        for sample in self.samples:
            self._data_sets[_data_set(sample)].append(sample)

    def draw(self, random: np.random.Generator) -> Scene:
        return self._read(self.samples[np.searchsorted(self._odds, random.uniform(0, self._odds[-1]))])

    def draw_cutouts(self, data_set: str, random: np.random.Generator) -> list[Cutout]:
        """The targets of one frame of that set. A recipe may name a set that this run does not have."""
        samples = self._data_sets[data_set]
        return self._read(samples[random.integers(len(samples))]).cutouts if samples else []

    def _read(self, sample: Sample) -> Scene:
        if sample in self._loaded:
            return self._loaded[sample]
        _, frame, truth = next(read_samples([sample]))
        scene = self._scene(sample, frame, truth, None)
        if self._cached_bytes < CACHE_BYTES:
            self._loaded[sample] = scene
            self._cached_bytes += scene.size
        return scene

    def _load_videos(self, samples: list[Sample]) -> None:
        pixels = sum(math.prod(sample.identity().size) for sample in samples)
        stride, done = max(math.ceil(pixels / VIDEO_PIXELS), LEAST_STRIDE if len(samples) > 2000 else 1), 0
        with progress("Reading videos") as update:
            for run in runs(samples):
                history = self._preprocessing.new_history()
                for sample, frame, truth in read_samples(run):
                    planes = self._preprocessing.planes(frame, history) if history else None
                    if done % stride == 0:
                        self._loaded[sample] = self._scene(sample, frame, truth, planes)
                    done += 1
                    update(done / len(samples), "")

    def _weights(self, everything: list[Sample], data_weights: Mapping[str, float]) -> np.ndarray:
        lengths = Counter(sample.recording for sample in everything if sample.clip)
        kept = Counter(sample.recording for sample in self.samples if sample.clip)

        def weight(sample: Sample) -> float:
            if not sample.clip:
                return 1.0
            return max(CLIP_WEIGHT, lengths[sample.recording] / FRAMES_FOR_A_STILL) / kept[sample.recording]

        weights = np.array([weight(sample) for sample in self.samples])
        weights *= [data_weights.get(_data_set(sample), 1.0) for sample in self.samples]
        is_labelled = np.array([sample.is_labelled for sample in self.samples])
        for chosen, share in ((is_labelled, 1 - UNLABELLED_SHARE), (~is_labelled, UNLABELLED_SHARE)):
            if chosen.any():
                weights[chosen] *= share / weights[chosen].sum()
        return weights

    def _scene(self, sample: Sample, frame: np.ndarray, truth: Truth | None, planes: np.ndarray | None) -> Scene:
        levels, history, difference = self._preprocessing.levels(frame), None, None
        levels = self._preprocessing.stretch(levels).applied(levels)
        grey = to_grey(levels)
        if planes is not None:
            difference = planes[1] * DIFFERENCE_UNIT
            steps = np.dstack([difference / DIFFERENCE_STEP, planes[2] / KNOWN_STEP])
            history = steps.round().clip(-127, 127).astype(np.int8)
        if grey.shape == frame.shape[:2]:
            labels = label_map(truth or Truth(), grey, difference)
        else:  # Labels are in the frame's own pixels.
            labels = label_map(truth or Truth(), cv2.resize(grey, (frame.shape[1], frame.shape[0])), None)
            labels = cv2.resize(labels, (grey.shape[1], grey.shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)
        if self._ignore_faint_movers and truth is not None and planes is not None:
            _void_unboxed_movers(labels, truth, grey, planes)
        has_outlines = truth is not None and truth.mask is not None
        targets = np.flatnonzero(labels == 1)
        decoys = _decoys(grey, labels)
        return Scene(_data_set(sample), levels, labels, truth is not None, has_outlines, targets, decoys, history)


def _data_set(sample: Sample) -> str:
    return sample.name.partition("/")[0]


def _void_unboxed_movers(labels: np.ndarray, truth: Truth, grey: np.ndarray, planes: np.ndarray) -> None:
    """A frame with no box is taken at its word. Until the camera is still, the tip of any pole seems to move."""
    _, difference, known = planes
    if truth.boxes and known.min() == 1:
        movers = faint_movers(grey, difference * DIFFERENCE_UNIT)
        labels[movers & (labels == 0)] = VOID


def _decoys(grey: np.ndarray, labels: np.ndarray) -> np.ndarray:
    picture = grey.astype(np.float32)
    contrast = cv2.blur(picture, (3, 3)) - cv2.blur(picture, (11, 11))
    is_peak = (contrast == cv2.dilate(contrast, np.ones((15, 15), np.uint8))) & (labels == 0)
    peaks = np.flatnonzero(is_peak)
    return peaks[np.argsort(-contrast.flat[peaks], kind="stable")[:DECOYS]]
