"""Augmented training crops. Crop number N is always the same crop, so a run resumes exactly."""

import cv2
import numpy as np
from torch.utils.data import Dataset

from edge.data.agc import BRIGHTEST, found_window
from edge.data.preprocess import Preprocessing
from edge.data.samples import Sample
from edge.training.recipe import Training

CACHE_BYTES = 512 << 20  # of decoded frames, in each loading process
UNLABELLED_SHARE = 0.5
JITTER = 16  # pixels that a crop may reach past the frame, so that the network learns reflected padding


class Crops(Dataset):
    """Yields the normalized crop, its mask, and whether that mask is known."""

    def __init__(self, samples: list[Sample], preprocessing: Preprocessing, training: Training, size: int) -> None:
        self.labelled = [sample for sample in samples if sample.mask]
        self.unlabelled = [sample for sample in samples if not sample.mask]
        self.preprocessing, self.size = preprocessing, size
        self.seed, self.settings = training.seed, training.augmentation
        self._cache: dict[Sample, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self._cached_bytes = 0

    def __getitem__(self, number: int) -> tuple[np.ndarray, np.ndarray, bool]:
        random = np.random.default_rng([self.seed, number])
        is_labelled = bool(self.labelled) and not (self.unlabelled and random.random() < UNLABELLED_SHARE)
        pool = self.labelled if is_labelled else self.unlabelled
        levels, mask, target_pixels = self._read(pool[random.integers(len(pool))])
        transform, size = self._placement(random, mask.shape, target_pixels), (self.size, self.size)
        levels, mask = (
            cv2.warpAffine(image, transform, size, flags=kind | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REFLECT_101)
            for image, kind in ((levels, cv2.INTER_LINEAR), (mask, cv2.INTER_NEAREST))
        )
        if random.random() < self.settings.blank_share:
            levels, mask, is_labelled = self._blank(random, levels.shape), np.zeros_like(mask), True
        return self.preprocessing.normalize(self._other_camera(random, levels)), mask[None], is_labelled

    def _read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if sample in self._cache:
            return self._cache[sample]
        frame, truth = sample.read()
        levels = self.preprocessing.levels(frame)
        mask: np.ndarray = np.zeros(frame.shape[:2], np.uint8) if truth is None else truth.view(np.uint8)
        mask = cv2.resize(mask, (levels.shape[1], levels.shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)
        entry = levels, mask, np.flatnonzero(mask)
        if self._cached_bytes < CACHE_BYTES:
            self._cache[sample] = entry
            self._cached_bytes += sum(array.nbytes for array in entry)
        return entry

    def _placement(self, random: np.random.Generator, shape: tuple[int, ...], targets: np.ndarray) -> np.ndarray:
        """The affine map from the crop's pixels to the frame's."""
        settings, zoom = self.settings, 1.0
        if random.random() < settings.zoom_share:
            zoom = _log_uniform(random, settings.zoom)
        axes = np.diag([random.choice((-1, 1)), random.choice((-1, 1)) if settings.turn else 1]) / zoom
        if settings.turn and random.random() < 0.5:
            axes = axes[::-1]
        extent, slack = self.size / zoom, np.array(shape[::-1]) - self.size / zoom
        low, high = np.minimum(slack, 0) - JITTER, np.maximum(slack, 0) + JITTER
        corner = random.uniform(low, high)
        if targets.size and random.random() < settings.on_target:
            target = np.array(divmod(random.choice(targets), shape[1])[::-1])
            corner = np.clip(target - random.uniform(0.05, 0.95, 2) * extent, low, high)
        centre = np.rint(corner) + (extent - 1) / 2  # whole pixels, so that unzoomed crops are not blurred
        return np.column_stack([axes, centre - axes @ np.full(2, (self.size - 1) / 2)])

    def _blank(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        noise = random.standard_normal(shape, np.float32) * random.uniform(0, 3 * self.settings.noise)
        return np.rint(noise + random.uniform(0, 255)).clip(0, 255)

    def _other_camera(self, random: np.random.Generator, levels: np.ndarray) -> np.ndarray:
        settings, levels = self.settings, levels.astype(np.float32)
        if random.random() < settings.window_share and levels.ndim == 2:
            levels = found_window(levels)
        elif random.random() < settings.gain_share:
            low, mean, high = float(levels.min()), float(levels.mean()), float(levels.max())
            gain = min(_log_uniform(random, settings.gain), BRIGHTEST / max(high - low, 1))
            offset = mean * (1 - gain) + random.uniform(-settings.offset, settings.offset)
            levels = levels * gain + min(max(offset, -low * gain), BRIGHTEST - high * gain)
        if random.random() < settings.noise_share:
            deviation = random.uniform(0, settings.noise)
            columns = random.standard_normal(levels.shape[1:], np.float32) * random.uniform(0, 0.5)
            levels += deviation * (random.standard_normal(levels.shape, np.float32) + columns)
        return levels


def _log_uniform(random: np.random.Generator, bounds: tuple[float, float]) -> float:
    return float(np.exp(random.uniform(*np.log(sorted(bounds)))))
