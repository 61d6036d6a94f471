"""Lifts masked targets off their backgrounds, so that training can show them on other ones."""

from typing import NamedTuple

import cv2
import numpy as np

GLOW, RIM = 2, 2  # A target's light reaches this far past its mask, and the next pixels show its background.
LONGEST_SIDE = 24
LEAST_CONTRAST = 12  # This is the peak over the background's roughness. Below it, clutter would come along.


class Cutout(NamedTuple):
    light: np.ndarray  # This is what the target adds to its background, in grey levels.
    mask: np.ndarray


def cutouts(grey: np.ndarray, mask: np.ndarray) -> list[Cutout]:
    """The targets that stand alone on a smooth background, and away from the frame's edge."""
    _, targets, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    margin, found = GLOW + RIM, []
    for number, (left, top, width, height, _) in enumerate(boxes[1:], 1):
        region = np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
        own = targets[region] == number
        is_whole = own.shape == (height + 2 * margin, width + 2 * margin)
        if not is_whole or max(width, height) > LONGEST_SIDE or (mask[region] != own).any():
            continue
        picture = grey[region].astype(np.float32)
        lit = cv2.dilate(own.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * GLOW + 1,) * 2))
        background = cv2.inpaint(picture, lit, RIM, cv2.INPAINT_NS)
        light = picture - background
        if light[own].max() > LEAST_CONTRAST * (roughness(background) + 1):
            found.append(Cutout(light, own))
    return found


def roughness(levels: np.ndarray) -> float:
    """The standard deviation of the detail that is about as fine as a target."""
    return float(np.std(levels - cv2.blur(levels, (7, 7))))
