"""Draws detections so that a three-pixel target can be seen."""

import cv2
import numpy as np

from edge.data.preprocess import Preprocessing
from edge.metrics.components import Detection

COLOUR = (40, 220, 255)  # BGR amber, which stands out on grey
_DISPLAY = Preprocessing(mean=(0, 0, 0), std=(1, 1, 1))


def draw_overlay(frame: np.ndarray, detections: list[Detection]) -> np.ndarray:
    """Boxes stand clear of their targets, so as not to hide them."""
    picture: np.ndarray = _DISPLAY.levels(frame).clip(0, 255).astype(np.uint8)
    if picture.ndim == 2:
        picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
    weight = max(1, min(frame.shape[:2]) // 400)
    for detection in detections:
        left, top, width, height = detection.box
        margin, label = 7 * weight, f"{detection.score:.2f}"
        corners = (left - margin, top - margin), (left + width - 1 + margin, top + height - 1 + margin)
        cv2.rectangle(picture, *corners, (0, 0, 0), weight + 2)
        cv2.rectangle(picture, *corners, COLOUR, weight)
        baseline = corners[0][1] - 4 * weight if corners[0][1] > 14 * weight else corners[1][1] + 13 * weight
        cv2.putText(
            picture, label, (max(corners[0][0], 0), baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.4 * weight, COLOUR, weight
        )
    return picture
