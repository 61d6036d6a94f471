"""Paints over pixels that hold no picture, so that a network sees nothing there."""

import cv2
import numpy as np


def filled(pixels: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    """Returns `pixels` with those under the bool array `gaps` made from their surroundings, in the same type."""
    if gaps is None or not gaps.any():
        return pixels
    if pixels.ndim == 3:
        return cv2.merge([filled(channel, gaps) for channel in cv2.split(pixels)])
    if gaps.all():
        return np.zeros_like(pixels)
    known = pixels.astype(np.float32)
    known[gaps] = 0
    smooth = _spread(known, (~gaps).astype(np.float32))
    result = pixels.copy()
    result[gaps] = smooth[gaps] if pixels.dtype.kind == "f" else np.rint(smooth[gaps])
    # An average would leave a dead pixel beside an edge looking like a spot. A median follows the edge.
    np.copyto(result, cv2.medianBlur(result, 3), where=gaps)
    return result


def _spread(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Averages the known pixels over ever larger cells until each cell has one: push-pull interpolation."""
    height, width = sums.shape
    half = (width + 1) // 2, (height + 1) // 2
    sums, weights = (cv2.resize(plane, half, interpolation=cv2.INTER_AREA) for plane in (sums, weights))
    is_known = weights > 0
    means = np.zeros_like(sums) if is_known.all() else _spread(sums, weights)
    np.divide(sums, weights, out=means, where=is_known)
    return cv2.resize(means, (width, height), interpolation=cv2.INTER_LINEAR)
