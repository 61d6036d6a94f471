"""Measures a high-bit-depth frame, in ways that a few wild pixels cannot move."""

from dataclasses import dataclass

import cv2
import numpy as np

SAMPLES = 8192  # pixels that the statistics look at
SHARES = np.linspace(0.01, 0.99, 50)  # of the pixels, at which quantiles are taken
TILES = 4, 4
WIDEST_INTERVAL = 6.0  # An interval between quantiles that is this many times wider than most is an empty gap.
EDGE_SHARE = 0.1  # The largest differences between neighbours are edges and defects, and not noise.
TRIMMED_DIFFERENCE = 0.93  # the mean of the other differences, for Gaussian noise of deviation 1


@dataclass(frozen=True)
class Scene:
    """Everything is in the frame's own units."""

    quantiles: np.ndarray  # rising, from the scene's dark end to its bright end
    packed: np.ndarray  # the same, counted from the dark end, with the empty gaps between them closed
    noise: float  # a standard deviation, to which fine texture adds
    quiet_noise: float  # the same in the frame's smoothest part, which is usually the sky
    step: float  # the finest difference that the frame can hold, or 0

    @property
    def span(self) -> float:
        """The range that the scene occupies. A no-data border, the sun or the gap from sky to ground add little."""
        return float(self.packed[-1])


def measure(grey: np.ndarray, smoothed: np.ndarray, ignore: np.ndarray | None) -> Scene:
    """`smoothed` is the frame's 3x3 median, in which dead pixels and lines do not show."""
    stride = max(1, round((grey.size / SAMPLES) ** 0.5))
    here = np.s_[:-1:stride, :-1:stride]
    right = np.s_[:-1:stride, 1::stride]
    below = np.s_[1::stride, :-1:stride]
    is_used = np.ones(grey[here].shape, bool)
    if ignore is not None and not ignore[here].all():
        is_used = ~ignore[here]
    centres = grey[here].astype(np.float32)
    across, down = np.abs(centres - grey[right]), np.abs(centres - grey[below])
    is_flat = (across == 0) & (down == 0)  # Borders and clipped areas say nothing about the sensor's noise.
    is_noisy = is_used & ~is_flat
    noise, step = _noise_and_step(across[is_noisy], is_counts=grey.dtype.kind == "u")
    quiet_noise = max(noise * _quiet_share(np.minimum(across, 4 * noise), is_noisy), step / 2)

    ordered = np.sort(smoothed[here][is_used].astype(np.float32))
    quantiles = ordered[(SHARES * ordered.size).astype(int)].astype(float)
    return Scene(quantiles, _without_gaps(quantiles, noise), noise, quiet_noise, step)


def _noise_and_step(differences: np.ndarray, is_counts: bool) -> tuple[float, float]:
    ordered = np.sort(differences)
    nonzero = ordered[ordered > 0]
    if nonzero.size < 100:  # These few are the edges of whatever lies on a constant frame.
        return float(is_counts) / 2, float(is_counts)
    step = float(nonzero[0])
    deviation = float(ordered[: int((1 - EDGE_SHARE) * ordered.size)].mean()) / TRIMMED_DIFFERENCE
    return max(deviation, step / 2), step


def _quiet_share(differences: np.ndarray, is_used: np.ndarray) -> float:
    """Returns the mean difference in the smoothest quarter of the frame's tiles, over that in all of them."""
    sums = cv2.resize(differences * is_used, TILES, interpolation=cv2.INTER_AREA)
    shares = cv2.resize(is_used.astype(np.float32), TILES, interpolation=cv2.INTER_AREA)
    means = np.sort(sums[shares > 0.5] / shares[shares > 0.5])
    if means.size < 4 or not means[0]:
        return 1.0
    return float(means[: means.size // 4].mean() / means.mean())


def _without_gaps(quantiles: np.ndarray, noise: float) -> np.ndarray:
    intervals = np.diff(quantiles)
    occupied = np.sort(intervals[intervals > 0])
    usual = occupied[int(0.8 * (occupied.size - 1))] if occupied.size else 0.0
    widest = WIDEST_INTERVAL * max(usual, noise)
    return np.concatenate([[0.0], np.cumsum(np.minimum(intervals, widest))])
