"""Finds the pixels of a high-bit-depth frame that are no part of its picture."""

import cv2
import numpy as np

LARGEST_VALUE = 1e30  # Anything beyond it is a file format's mark for "no data".
TELEMETRY_ROWS = 8  # the most that a camera adds, at the top or the bottom
FULL_SCALES = (1023, 4095, 16383, 32767, 65520, 65532, 65535)
# How far a defect lies from the scene, in grey levels. A stuck pixel lies at the sensor's full scale.
DEAD, TELEMETRY, STUCK, HOT = 40, 100, 100, 1000
LEAST_SPILL = 0.03  # Optics spill at least this share of a real point onto the pixels beside it.


def missing_pixels(grey: np.ndarray, ignore: np.ndarray | None) -> np.ndarray | None:
    """Returns the pixels that are ignored or hold no number, or None if there are none."""
    if grey.dtype.kind != "f" or (grey.min() > -LARGEST_VALUE and grey.max() < LARGEST_VALUE):
        return ignore
    is_missing = ~(np.abs(grey) < LARGEST_VALUE)
    return is_missing if ignore is None else is_missing | ignore


def picture_rows(height: int) -> slice:
    """Returns the rows that cannot be telemetry."""
    margin = min(TELEMETRY_ROWS, height // 8)
    return slice(margin, height - margin)


def telemetry_rows(grey: np.ndarray, low: float, high: float, gain: float) -> np.ndarray | None:
    """Returns the rows at the top and bottom in which most values lie far outside the scene, or None."""
    inner = picture_rows(len(grey))
    rows = np.r_[: inner.start, inner.stop : len(grey)]
    values = grey[rows]
    is_wild = (values < low - TELEMETRY / gain) | (values > high + TELEMETRY / gain)
    rows = rows[np.count_nonzero(is_wild, axis=1) > grey.shape[1] / 2]
    if not rows.size:
        return None
    is_telemetry = np.zeros(grey.shape, bool)
    is_telemetry[rows] = True
    return is_telemetry


def repaired(grey: np.ndarray, smoothed: np.ndarray, low: float, gain: float) -> np.ndarray:
    """Gives dead and hot pixels, and lines of them, the value of `smoothed`, which is the frame's 3x3 median."""
    darkest, brightest = float(grey.min()), float(grey.max())
    has_dead = darkest < low - DEAD / gain
    has_hot = brightest in FULL_SCALES or brightest > low + HOT / gain
    if not has_dead and not has_hot:
        return grey
    result = np.where(grey < low - DEAD / gain, smoothed, grey) if has_dead else grey.copy()
    if has_hot:
        rows, columns = _hot_pixels(result, smoothed, gain)
        result[rows, columns] = smoothed[rows, columns]
    return result


def _hot_pixels(grey: np.ndarray, smoothed: np.ndarray, gain: float) -> tuple[np.ndarray, np.ndarray]:
    """Finds pixels that are very bright while those on both sides of them are not lit at all."""
    height, width = grey.shape
    excess = cv2.subtract(grey, smoothed)
    rows, columns = np.divmod(np.flatnonzero(excess > STUCK / gain), width)
    is_extreme = np.isin(grey[rows, columns], FULL_SCALES) | (excess[rows, columns] > HOT / gain)
    rows, columns = rows[is_extreme], columns[is_extreme]

    def beside(down: int, across: int) -> np.ndarray:
        # At the frame's edge, the pixel on the other side stands in.
        row = height - 1 - np.abs(height - 1 - np.abs(rows + down))
        column = width - 1 - np.abs(width - 1 - np.abs(columns + across))
        return grey[row, column].astype(np.float32)

    def spill(down: int, across: int) -> np.ndarray:
        before = beside(-down, -across) - beside(-2 * down, -2 * across)
        after = beside(down, across) - beside(2 * down, 2 * across)
        return np.maximum(before, after)

    is_alone = np.minimum(spill(0, 1), spill(1, 0)) < LEAST_SPILL * excess[rows, columns]
    return rows[is_alone], columns[is_alone]
