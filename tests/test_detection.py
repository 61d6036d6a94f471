"""Geometry and deep frames, through the real INT8 engine where that matters."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge import Detector
from edge.data.datasets import load_dataset
from edge.data.demo import demo_scene
from edge.data.images import to_grey
from edge.data.preprocess import Preprocessing
from edge.errors import EdgeError, GateFailed
from edge.metrics.tasks import TASKS
from edge.runtime.backend import Backend
from edge.runtime.predictor import Predictor


class Echo(Backend):
    def __init__(self, height, width):
        self.input, self.calls = np.zeros((1, 1, height, width), np.float32), 0

    def infer(self):
        self.calls += 1
        return self.input


def echoing(height, width):
    return Predictor(Echo(height, width), Preprocessing(mean=(0,), std=(1,)), 0.5)


def scene(*spots, size=(256, 256), level=8000, noise=5):
    rows, columns = np.mgrid[: size[0], : size[1]]
    frame = np.random.default_rng(0).normal(level, noise, size)
    for x, y, height in spots:
        frame += height * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 3)
    return frame


def places(result):
    return [(round(detection.x), round(detection.y)) for detection in result.detections]


@pytest.fixture(scope="module")
def detector(sirst_bundle):
    detector = Detector(sirst_bundle)
    assert detector.precision == "int8"
    return detector


@given(st.integers(32, 400), st.integers(32, 400), st.sampled_from([32, 64, 96, 256]), st.sampled_from([48, 128]))
def test_tiles_put_every_pixel_back_where_it_was(height, width, tile_height, tile_width):
    frame = np.random.default_rng(height).integers(0, 256, (height, width), np.uint8)
    np.testing.assert_allclose(echoing(tile_height, tile_width).probability(frame), frame / 255, rtol=1e-6)


def test_the_largest_frame_takes_tiles_in_proportion_to_its_area_and_a_larger_one_is_refused():
    predictor = echoing(256, 256)
    predictor.probability(np.zeros((8192, 8192), np.uint8))
    assert predictor.backend.calls <= 1.35 * (8192 / 256) ** 2
    for shape in ((8193, 64), (31, 64)):
        with pytest.raises(EdgeError, match="from 32x32 to 8192x8192"):
            predictor(np.zeros(shape, np.uint8))


def test_a_nan_output_is_an_error_not_an_empty_scene():
    predictor = echoing(32, 32)
    predictor.backend.infer = lambda: np.full((1, 1, 32, 32), np.nan, np.float32)
    with pytest.raises(GateFailed, match="NaN"):
        predictor(np.zeros((32, 32), np.uint8))


def test_a_result_outlives_the_next_call(built_bundle):
    detector = Detector(built_bundle)
    first = detector(demo_scene(1, 96, 96)[0])
    kept = first.probability.copy()
    detector(demo_scene(2, 96, 96)[0])
    np.testing.assert_array_equal(first.probability, kept)


@pytest.mark.parametrize("offset", [-2, 0, 1])
def test_a_target_on_a_seam_is_found_once(detector, offset):
    place = 200 + offset, 200 - offset  # tiles of 256 meet at the middle of a frame of 400
    assert places(detector(scene((*place, 90), size=(400, 400), level=90, noise=1).astype(np.uint8))) == [place]


@pytest.mark.parametrize("size", [(32, 32), (50, 300), (141, 97)])
def test_padding_invents_no_target(detector, size):
    frame = scene((12, 9, 90), size=size, level=60, noise=1) + np.arange(size[1]) / 4
    assert places(detector(frame.astype(np.uint8))) == [(12, 9)]


def test_14_bit_counts_score_as_the_8_bit_frames_do(detector, real_data):
    task, frames = TASKS["small-target"], [sample.read() for sample in load_dataset(real_data / "SIRST").test]

    def score(convert):
        return task.summary([task.score(detector.probability(convert(to_grey(f))), t, 0.5) for f, t in frames])

    plain, deep = score(lambda grey: grey), score(lambda grey: (grey * 23.7 + 4100).astype(np.uint16))
    assert abs(deep["found"] - plain["found"]) <= 3 and abs(deep["miou"] - plain["miou"]) <= 5


@pytest.mark.parametrize(
    ("dtype", "level", "noise"),
    [
        ("u1", 0, 0),
        ("u1", 255, 0),
        ("u1", 100, 6),
        ("u2", 8000, 0),
        ("u2", 8000, 0.3),
        ("u2", 8000, 200),
        ("f4", 20.1, 0.01),
    ],
)
def test_flat_and_noise_only_frames_give_nothing(detector, dtype, level, noise):
    assert not detector(scene(size=(512, 640), level=level, noise=noise).astype(dtype)).detections


def test_a_faint_target_is_found_beside_saturated_glint(detector):
    frame = scene((100, 80, 75))
    frame[70:90, 130:150] = 16383
    assert places(detector(frame.astype(np.uint16))) == [(100, 80)]


def test_a_faint_target_is_found_above_a_sky_and_sea_step(detector):
    frame = scene((100, 80, 75))
    frame[150:] += 600
    assert places(detector(frame.astype(np.uint16))) == [(100, 80)]


@pytest.mark.parametrize("window", [None, (7900, 8300)])
def test_a_target_brighter_than_any_calibration_frame_is_found(sirst_bundle, window):
    assert places(Detector(sirst_bundle, window=window)(scene((100, 80, 50_000)).astype(np.uint16))) == [(100, 80)]


def test_gaps_in_a_float_frame_do_not_poison_it(detector):
    frame = scene((100, 80, 1.0), level=20.3, noise=0.03).astype(np.float32)
    frame[::37, ::41], frame[200:230, 10:60], frame[5, 5] = np.nan, np.nan, np.inf
    assert places(detector(frame)) == [(100, 80)]
    assert not detector(np.full((64, 64), np.nan, np.float32)).detections


@pytest.mark.parametrize(("dtype", "top", "level"), [("u1", 255, 100), ("u2", 16383, 8000), ("f4", 0.5, 20.3)])
def test_black_hot_frames_give_what_white_hot_ones_do(detector, sirst_bundle, dtype, top, level):
    frame = scene((100, 80, 90), level=level, noise=2).astype(dtype)
    inverted = Detector(sirst_bundle, polarity="black-hot")((top - frame).astype(dtype))
    assert places(inverted) == places(detector(frame)) == [(100, 80)]


def test_a_window_keeps_the_bright_tail_in_order():
    frame = np.tile(np.uint16([7000, 8000, 9000, 9100, 12000, 60000]), (32, 8))
    levels = Preprocessing(window=(7000, 9000)).levels(frame)[0, :6]
    assert levels[:3] == pytest.approx([0, 127.5, 255]) and (np.diff(levels) > 0).all()
