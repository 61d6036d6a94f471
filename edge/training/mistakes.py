"""Finds where a network goes wrong on its training frames, so that crops can show those places: hard example mining."""

import cv2
import numpy as np

from edge.metrics.components import find_detections
from edge.runtime.predictor import Predictor
from edge.training.scenes import Scene, Scenes

FRAMES_DRAWN = 4000
MOST_IN_A_FRAME = 6
# An alarm that is surer than the second score is more likely a target that nobody labelled.
ALARM_SCORES = 0.15, 0.97
DOUBTFUL_SCORE = 0.7  # A target with a lower score counts as missed.

Mistake = tuple[int, int]  # This is a scene's number, and a flat place in it.


def find_mistakes(predictor: Predictor, scenes: Scenes, random: np.random.Generator) -> list[Mistake]:
    """Video is left out. Its mistakes are mostly faint moving things, which are labelled in only some clips."""
    mistakes = []
    for number in sorted({scenes.draw_number(random) for _ in range(FRAMES_DRAWN)}):
        scene = scenes[number]
        if scene.is_labelled and scene.history is None:
            probability = predictor.from_planes(scene.whole().planes(predictor.preprocessing))
            places = _misses(scene, probability) + _alarms(scene, probability)
            mistakes += [(number, int(place)) for place in random.permutation(places)[:MOST_IN_A_FRAME]]
    return mistakes


def _misses(scene: Scene, probability: np.ndarray) -> list[int]:
    targets = cv2.connectedComponents((scene.labels == 1).view(np.uint8))[1].ravel()[scene.targets]
    found = targets[probability.ravel()[scene.targets] > DOUBTFUL_SCORE]
    numbers, firsts = np.unique(targets, return_index=True)
    return scene.targets[firsts[~np.isin(numbers, found)]].tolist()


def _alarms(scene: Scene, probability: np.ndarray) -> list[int]:
    least, most = ALARM_SCORES
    places = []
    for detection in find_detections(probability > least, probability):
        left, top, width, height = detection.box
        if detection.score < most and not scene.labels[top : top + height, left : left + width].any():
            places.append(round(detection.y) * probability.shape[1] + round(detection.x))
    return places
