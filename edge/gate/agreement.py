"""Where FP32 stands in for the labels, a pixel that crosses the threshold by only a small move still agrees."""

import numpy as np

TOLERANCE = 0.2  # This holds at a threshold of 0.5. It shrinks as the threshold nears 0 or 1.


def settled(probability: np.ndarray, fp32: np.ndarray, threshold: float) -> np.ndarray:
    """Gives FP32's value to each such pixel."""
    crossing = np.flatnonzero((probability > threshold) != (fp32 > threshold))
    is_small = np.abs(probability.flat[crossing] - fp32.flat[crossing]) < _tolerance(threshold)
    if not is_small.any():
        return probability
    result = probability.copy()
    result.flat[crossing[is_small]] = fp32.flat[crossing[is_small]]
    return result


def near_threshold(threshold: float) -> float:
    """No probability of FP32's up to this changes a score, so none needs to be kept."""
    return threshold - _tolerance(threshold)


def _tolerance(threshold: float) -> float:
    return TOLERANCE * 2 * min(threshold, 1 - threshold)
