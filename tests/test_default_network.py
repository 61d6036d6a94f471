"""What the shipped weights promise, on generated scenes."""

import cv2
import numpy as np
import pytest

from edge.data.demo import demo_scene
from edge.detector import Stream
from edge.training.checkpoint import Checkpoint
from edge.training.torch_backend import torch_predictor

SKY = cv2.medianBlur(demo_scene(3, 192, 128)[0], 15).astype(np.float32)
ROWS, COLUMNS = np.mgrid[:128, :192]


@pytest.fixture(params=["cfgmnet-edge", "cfgmnet-video"])
def predictor(request):
    checkpoint = Checkpoint.load(request.param)

    def of_size(size=(192, 128)):
        return torch_predictor(checkpoint.network, checkpoint.recipe.preprocessing.adapted({"size": size}, 16), 0.5)

    return of_size


def sky_with(places, height=60, seed=0):
    frame = SKY + np.random.default_rng(seed).normal(0, 1, SKY.shape)
    for x, y in places:
        frame += height * np.exp(-((COLUMNS - x) ** 2 + (ROWS - y) ** 2) / 3)
    return frame.clip(0, 255).astype(np.uint8)


def places_of(result):
    return {(round(detection.x), round(detection.y)) for detection in result.detections}


def test_a_crowd_with_far_more_targets_than_mask_cells_loses_none(predictor):
    places = {(x, y) for x in range(14, 180, 22) for y in range(14, 120, 22)}
    assert places_of(predictor()(sky_with(places))) == places


def test_engines_of_two_sizes_give_the_same_mask(predictor):
    frame = sky_with([(50, 40), (120, 90)])[:110, :150]
    small, large = predictor()(frame), predictor((320, 256))(frame)
    assert len(small.detections) == 2 and np.array_equal(small.mask, large.mask)


@pytest.mark.parametrize(("width", "height", "gain"), [(32, 32, 1), (64, 48, 1), (192, 128, 0.25)])
def test_a_small_or_dark_frame_keeps_its_target(predictor, width, height, gain):
    frame = np.rint(gain * sky_with([(16, 14)])[:height, :width]).astype(np.uint8)
    assert places_of(predictor()(frame)) == {(16, 14)}


@pytest.mark.parametrize("offset", [0, 100])
def test_a_faint_target_is_kept_at_a_quarter_of_the_gain(predictor, offset):
    frame = np.rint(sky_with([(90, 60)], height=30) / 4 + offset).astype(np.uint8)
    assert places_of(predictor()(frame)) == {(90, 60)}


def test_a_target_that_stops_is_still_detected_four_seconds_later(predictor):
    stream = Stream(predictor())
    for number in range(150):
        result = stream(sky_with([(30 + 2 * min(number, 30), 60)], 35, number))
    assert places_of(result) == {(90, 60)} and [(track.id, track.moving) for track in result.tracks] == [(1, False)]
