"""Turns a probability map into detections: its 8-connected components above a threshold."""

from typing import NamedTuple

import cv2
import numpy as np


class Detection(NamedTuple):
    x: float  # centroid; pixel centres are whole numbers
    y: float
    box: tuple[int, int, int, int]  # left, top, width, height
    area: int  # pixels
    score: float  # the highest probability in it


def find_detections(mask: np.ndarray, probability: np.ndarray | None = None) -> list[Detection]:
    """In the order in which a row-by-row scan meets them."""
    occupied = np.asarray(mask.any(axis=1))
    if not occupied.any():
        return []
    # Targets are sparse: label only the rows that hold one, with an empty row left between runs.
    occupied[1:] |= occupied[:-1].copy()
    rows = occupied.nonzero()[0]
    packed = mask[rows]
    count, labels, stats, centroids = cv2.connectedComponentsWithStatsWithAlgorithm(
        packed.view(np.uint8), 8, cv2.CV_32S, cv2.CCL_SAUF
    )
    scores = np.ones(count, np.float32)
    if probability is not None:
        scores[:] = 0
        np.maximum.at(scores, labels[packed], probability[rows][packed])
    detections = []
    for (left, top, width, height, area), (x, y), score in zip(
        stats[1:].tolist(), centroids[1:].tolist(), scores[1:].tolist(), strict=True
    ):
        frame_top = int(rows[top])
        detections.append(Detection(x, y + (frame_top - top), (left, frame_top, width, height), area, score))
    return detections
