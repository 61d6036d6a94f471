"""Geometry and high-bit-depth frames, through the real INT8 engine where that matters."""

import functools
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge import Detector
from edge.bundle import released_gain
from edge.data.agc import automatic_gain
from edge.data.datasets import load_datasets
from edge.data.demo import demo_scene
from edge.data.images import read_frame, to_grey
from edge.data.preprocess import Preprocessing
from edge.errors import EdgeError, GateFailed
from edge.metrics.components import find_detections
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


def test_the_widest_frame_takes_tiles_in_proportion_to_its_area_and_a_larger_one_is_refused():
    predictor = echoing(256, 256)
    predictor.probability(np.zeros((2048, 8192), np.uint8))
    assert predictor.backend.calls <= 1.35 * 2048 * 8192 / 256**2
    for shape in ((8193, 64), (31, 64)):
        with pytest.raises(EdgeError, match="from 32x32 to 8192x8192"):
            predictor(np.zeros(shape, np.uint8))


def test_a_nan_output_is_an_error_not_an_empty_scene():
    predictor = echoing(32, 32)
    predictor.backend.infer = lambda: np.full((1, 1, 32, 32), np.nan, np.float32)
    with pytest.raises(GateFailed, match="NaN"):
        predictor(np.zeros((32, 32), np.uint8))


def test_a_result_outlives_the_next_call(toy_bundle):
    detector = Detector(toy_bundle)
    first = detector(demo_scene(1, 64, 64)[0])
    kept = first.probability.copy()
    detector(demo_scene(2, 64, 64)[0])
    np.testing.assert_array_equal(first.probability, kept)


@pytest.mark.parametrize("marked", [True, np.uint8(1), np.uint8(255), 1.0])
def test_an_ignore_array_of_any_type_hides_only_what_it_marks(toy_bundle, marked):
    frame = scene((20, 1, 90), (40, 40, 90), size=(64, 64), level=90, noise=1).astype(np.uint8)
    ignore = np.zeros((64, 64), type(marked))
    ignore[30:50, 30:50] = marked
    assert [x for x, _ in places(Detector(toy_bundle)(frame, ignore))] == [20]


def test_a_released_bundle_of_16_bit_frames_is_gated_with_its_own_window_and_runs_with_the_new_gain(
    request, tmp_path, monkeypatch
):
    released = request.path.parent / "formats/bundle-1-16-bit"
    detector = Detector(shutil.copytree(released, tmp_path / "old"))
    frame = replaced(scene((30, 20, 300), size=(64, 64)).astype(np.uint16), np.s_[:, 8], 0)
    assert places(detector(frame)) == [(30, 20)]

    monkeypatch.setattr(released_gain, "_found_window", automatic_gain)
    with pytest.raises(GateFailed):
        Detector(shutil.copytree(released, tmp_path / "with-the-wrong-window"))


@pytest.mark.slow
@pytest.mark.parametrize("offset", [-2, 0, 1])
def test_a_target_on_a_seam_is_found_once(detector, offset):
    place = 200 + offset, 200 - offset  # tiles of 256 meet at the middle of a frame of 400
    assert places(detector(scene((*place, 90), size=(400, 400), level=90, noise=1).astype(np.uint8))) == [place]


@pytest.mark.slow
@pytest.mark.parametrize("size", [(32, 32), (50, 300), (141, 97)])
def test_padding_invents_no_target(detector, size):
    frame = scene((12, 9, 90), size=size, level=60, noise=1) + np.arange(size[1]) / 4
    assert places(detector(frame.astype(np.uint8))) == [(12, 9)]


def as_counts(grey):
    return (grey * 23.7 + 4100).astype(np.uint16)


def replaced(frame, where, value):
    frame = frame.copy()
    frame[where] = value
    return frame


def hot_ground(counts):
    counts[int(0.7 * len(counts)) :] += 4000
    return counts


@pytest.fixture(scope="module")
def targets_found(detector, real_data):
    """Counts the targets found in SIRST's validation frames, after a change to each frame."""
    cases = [(to_grey(sample.frame()), sample.truth().mask) for sample in load_datasets([real_data / "SIRST"]).tune]

    @functools.cache
    def count(change):
        found = 0
        for grey, mask in cases:
            detections = detector(change(grey)).detections
            for target in find_detections(mask):
                found += any(math.hypot(hit.x - target.x, hit.y - target.y) < 3 for hit in detections)
        return found

    return count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "share"),
    [
        (as_counts, 0.95),
        (lambda grey: replaced(as_counts(grey).astype(np.float32), np.s_[:8], -9999), 0.95),
        (lambda grey: as_counts(grey) * np.float32(2e-8), 0.95),
        (lambda grey: replaced(as_counts(grey), (11, 13), 16383), 0.95),
        (lambda grey: hot_ground(as_counts(grey)), 0.85),
    ],
    ids=["counts", "no data", "tiny floats", "hot pixel", "hot ground"],
)
def test_high_bit_depth_frames_keep_the_targets_that_8_bit_ones_give(targets_found, change, share):
    assert targets_found(change) >= share * targets_found(np.asarray) > 60


@pytest.mark.slow
@pytest.mark.parametrize("is_ignored", [False, True])
@pytest.mark.parametrize("defect", ["column", "border", "pixels", "telemetry"])
def test_a_real_frame_with_a_defect_keeps_its_nine_planted_targets(detector, real_data, defect, is_ignored):
    spots = [(x, y) for y in (100, 250, 400) for x in (120, 320, 520)]
    planted = scene(*((x, y, 150) for x, y in spots), size=(512, 640), level=0, noise=0)
    frame = (read_frame(real_data / "thermal16/radiometric.tiff") + planted).astype(np.uint16)
    random, (rows, columns) = np.random.default_rng(0), np.mgrid[:512, :640]
    bad = {
        "column": columns == 8,
        "border": np.pad(np.zeros((472, 600), bool), 20, constant_values=True),
        "pixels": (random.random(frame.shape) < 0.007) & (planted < 100),
        "telemetry": rows >= 510,
    }[defect]
    frame[bad] = random.integers(0, 65536, bad.sum()) if defect == "telemetry" else 0
    found = places(detector(frame, bad * np.uint8(255) if is_ignored else None))
    assert set(spots) <= set(found) and len(found) < 15


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_faint_target_is_found_beside_saturated_glint(detector):
    frame = scene((100, 80, 75))
    frame[70:90, 130:150] = 16383
    beside_the_glint = [(x, y) for x, y in places(detector(frame.astype(np.uint16))) if frame[y, x] < 16383]
    assert beside_the_glint == [(100, 80)]


@pytest.mark.slow
def test_a_faint_target_is_found_above_a_sky_and_sea_step(detector):
    frame = scene((100, 80, 75))
    frame[150:] += 600
    assert places(detector(frame.astype(np.uint16))) == [(100, 80)]


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, (7900, 8300)])
def test_a_target_brighter_than_any_calibration_frame_is_found(sirst_bundle, window):
    assert places(Detector(sirst_bundle, window=window)(scene((100, 80, 50_000)).astype(np.uint16))) == [(100, 80)]


@pytest.mark.slow
def test_gaps_in_a_float_frame_do_not_poison_it(detector):
    frame = scene((100, 80, 1.0), level=20.3, noise=0.03).astype(np.float32)
    frame[::37, ::41], frame[200:230, 10:60], frame[5, 5] = np.nan, np.nan, np.inf
    assert places(detector(frame)) == [(100, 80)]
    assert not detector(np.full((64, 64), np.nan, np.float32)).detections


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "top", "level"), [("u1", 255, 100), ("u2", 16383, 8000), ("f4", 0.5, 20.3)])
def test_black_hot_frames_give_what_white_hot_ones_do(detector, sirst_bundle, dtype, top, level):
    frame = scene((100, 80, 90), level=level, noise=2).astype(dtype)
    inverted = Detector(sirst_bundle, polarity="black-hot")((top - frame).astype(dtype))
    assert places(inverted) == places(detector(frame)) == [(100, 80)]


def test_ctrl_c_is_an_interrupt_and_no_crash_after_two_detectors_are_dropped_oldest_first(built_bundle):
    program = """import gc, signal, sys, edge
signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
detectors = [edge.Detector(sys.argv[1]) for _ in range(2)]
while detectors:
    del detectors[0]
    gc.collect()
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.check_output([sys.executable, "-c", program, built_bundle], text=True) == "interrupted\n"
