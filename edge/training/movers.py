"""Finds the small moving things that a video's labels have left out, such as a distant bird."""

import cv2
import numpy as np

SPOT_SIGMA, SURROUND_SIDE = 0.9, 11  # A spot's contrast is its smoothed level over the mean of this square.
CONTRAST = 1.0, 14.0  # These are grey levels. A brighter spot is taken to have no box on purpose.
RING_SIDES = 11, 25  # Clutter is measured between these two squares.
OVER_MOVING_CLUTTER, OVER_CLUTTER = 5, 4  # A spot stands out from the clutter by this many standard deviations.
LEAST_SHARE_SEEN = 0.6  # With less of its difference in the frame itself, a spot is a ghost in the background.
GAP_SIDES = 9, 13  # A twig or a pole goes on between these two squares, and a lone spot does not.
MOVER_SIDE = 11  # The result covers a square of this side around each spot.


def faint_movers(grey: np.ndarray, difference: np.ndarray) -> np.ndarray:
    """The pixels around each faint, lone spot that shows in the frame but is not part of its background."""
    seen, moving = _contrast(grey), _contrast(difference)
    is_peak = moving == cv2.dilate(moving, _square(GAP_SIDES[0]))
    is_faint = moving < CONTRAST[1]
    has_moved = (moving > CONTRAST[0] + OVER_MOVING_CLUTTER * _clutter(moving)) & (seen > LEAST_SHARE_SEEN * moving)
    is_lone = (seen > OVER_CLUTTER * _clutter(seen)) & (seen > 2 * cv2.dilate(seen, _ring(*GAP_SIDES)))
    # Part of a spot on the border is out of view, so it may be the tip of anything.
    spots = np.pad((is_peak & is_faint & has_moved & is_lone)[2:-2, 2:-2], 2)
    return cv2.dilate(spots.view(np.uint8), _square(MOVER_SIDE)) > 0


def _contrast(picture: np.ndarray) -> np.ndarray:
    smooth = cv2.GaussianBlur(picture.astype(np.float32), (0, 0), SPOT_SIGMA)
    return smooth - cv2.blur(smooth, (SURROUND_SIDE, SURROUND_SIDE))


def _clutter(contrast: np.ndarray) -> np.ndarray:
    ring = _ring(*RING_SIDES).astype(np.float32)
    mean_square = cv2.filter2D(np.square(contrast), -1, ring / ring.sum())
    return np.sqrt(mean_square.clip(min=0))


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def _ring(inner: int, outer: int) -> np.ndarray:
    return np.pad(np.zeros((inner, inner), np.uint8), (outer - inner) // 2, constant_values=1)
