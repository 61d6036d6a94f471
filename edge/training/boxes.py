"""Turns any kind of label into the map that a network learns from."""

import cv2
import numpy as np

from edge.data.labels import Box, Truth
from edge.networks.base import VOID

LEAST_SIDE = 7  # A point, or a smaller box, becomes a box with sides of this many pixels.
BOX_MARGIN, SURROUND = 2, 4  # Boxes are drawn loosely, so the first pixels outside count neither way.


def label_map(truth: Truth, grey: np.ndarray, difference: np.ndarray | None) -> np.ndarray:
    """1 on targets, 0 on the background and VOID where the label does not tell.

    A box tells where a target is, but not its outline. Only its brightest part is taught, and the rest is void.
    """
    labels = np.zeros(grey.shape, np.int8)
    if truth.void is not None:
        labels[truth.void] = VOID
    for box in truth.boxes:
        labels[_region(box, BOX_MARGIN)] = VOID
    pictures = [grey] if difference is None else [grey, difference]
    for box in truth.boxes:
        if labels[_region(box, 0)].size:
            _, core = max((_core(picture, box) for picture in pictures), key=lambda found: found[0])
            labels[_region(box, 0)][core] = 1
    if truth.mask is not None:
        labels[truth.mask] = 1
    return labels


def _core(picture: np.ndarray, box: Box) -> tuple[float, np.ndarray]:
    """How far the box's peak stands out from its surround, and the connected pixels above half of that peak."""
    inside = picture[_region(box, 0)].astype(np.float32)
    around = picture[_region(box, SURROUND)]
    rim = np.concatenate([around[0], around[-1], around[:, 0], around[:, -1]]).astype(np.float32)
    contrast = inside - np.median(rim)
    # Something brighter at the box's edge is more likely a neighbour than the target.
    nearness = np.outer(*(np.hanning(side + 4)[2:-2] for side in inside.shape)) ** 0.5
    smooth = cv2.GaussianBlur(contrast, (3, 3), 0)
    peak = np.unravel_index(np.argmax((smooth - min(smooth.min(), 0)) * nearness), inside.shape)
    is_bright = contrast >= min(contrast[peak] / 2, contrast[peak])
    _, components = cv2.connectedComponents(is_bright.view(np.uint8))
    return float(smooth[peak] / (rim.std() + 1)), components == components[peak]


def _region(box: Box, margin: int) -> tuple[slice, slice]:
    def span(start: float, length: float) -> slice:
        centre, reach = start + max(length, 1) / 2, max(length, LEAST_SIDE) / 2 + margin
        return slice(max(0, round(centre - reach)), max(0, round(centre + reach)))

    return span(box.top, box.height), span(box.left, box.width)
