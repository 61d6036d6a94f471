"""The automatic gain alone, with no network."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from edge.data.agc import BRIGHTEST, as_eight_bit, automatic_gain
from edge.data.preprocess import Preprocessing

ROWS, COLUMNS = np.mgrid[:120, :160]
X, Y = 70, 40
NOISE = 5


def scene(seed=0, spot=200, x=X):
    """Clouds of a few hundred counts, noise, and one spot."""
    clouds = 80 * np.sin(COLUMNS / 23) + 60 * np.cos(ROWS / 17)
    noise = np.random.default_rng(seed).normal(0, NOISE, ROWS.shape)
    return 8000 + clouds + noise + spot * np.exp(-((COLUMNS - x) ** 2 + (ROWS - Y) ** 2) / 3)


def contrast(levels):
    return levels[Y, X] - np.median(levels[Y - 5 : Y + 6, X - 5 : X + 6])


def scattered(share):
    return np.random.default_rng(1).random(ROWS.shape) < share


def replaced(where, values, dtype="u2"):
    return np.where(where, values, scene()).astype(dtype)


WORDS = np.random.default_rng(2).integers(0, 65536, ROWS.shape)
BORDER = (np.minimum(ROWS, 119 - ROWS) < 20) | (np.minimum(COLUMNS, 159 - COLUMNS) < 20)
THIN_DEFECTS = {
    "dead column": replaced(COLUMNS == 8, 0),
    "dead row through the target's edge": replaced(ROWS == Y + 2, 0),
    "dead pixels": replaced(scattered(0.007), 0),
    "many weak pixels": replaced(scattered(0.03), 3000),
    "stuck pixel": replaced((ROWS == 90) & (COLUMNS == 9), 16383),
    "hot pixels": replaced(scattered(0.005), 40000),
    "hot column": replaced(COLUMNS == 100, 65535),
    "telemetry below": replaced(ROWS >= 118, WORDS),
    "sparse telemetry above": replaced(ROWS < 3, WORDS * scattered(0.2)),
    "no data": replaced(ROWS < 8, -9999, "f4"),
    "huge no data": replaced(ROWS < 8, -3.4e38, "f4"),
    "not a number": replaced(scattered(0.05) & (ROWS != Y), np.nan, "f4"),
}
WIDE_SCENES = {
    "black border": replaced(BORDER, 0),
    "white border": replaced(BORDER, 65535),
    "round lens": replaced(np.hypot(ROWS - 60, COLUMNS - 80) > 50, 0),
    "sun": replaced(np.hypot(ROWS - 80, COLUMNS - 120) < 14, 16383),
    "hot ground": (scene() + 4000 * (ROWS > 80)).astype("u2"),
    "mostly hot ground": (scene() + 20000 * (ROWS > 55)).astype("u2"),
    "rough hot ground": (scene() + (ROWS > 60) * (4000 + WORDS / 200)).astype("u2"),
    "steep gradient": (scene() + 20 * ROWS).astype("u2"),
}
CLEAN = automatic_gain(scene().astype("u2"))


@pytest.mark.parametrize("name", THIN_DEFECTS)
def test_a_defect_leaves_the_target_as_it_was_and_looks_like_no_other(name):
    levels = automatic_gain(THIN_DEFECTS[name])
    assert contrast(levels) == pytest.approx(contrast(CLEAN), rel=0.15)
    standing_out = np.abs(levels - cv2.medianBlur(levels, 5)) > 20
    assert np.hypot(ROWS - Y, COLUMNS - X)[standing_out].max() < 4


@pytest.mark.parametrize("name", WIDE_SCENES)
def test_a_target_keeps_its_contrast_in_a_scene_that_is_too_wide_for_the_grey_levels(name):
    assert contrast(automatic_gain(WIDE_SCENES[name])) > 0.4 * contrast(CLEAN) > 20


@given(st.floats(-12, 12), st.floats(-3, 3))
def test_the_units_do_not_matter(exponent, offset):
    frame = ((scene() + 8000 * offset) * 10**exponent).astype("f4")
    assert np.abs(Preprocessing().levels(frame) - automatic_gain(scene().astype("f4"))).max() < 0.1


@pytest.mark.parametrize("value", [1e-4, 1e-6, 1e-9])
def test_tiny_floats_are_not_taken_for_an_8_bit_picture(value):
    assert as_eight_bit(np.full((32, 32), value, "f4")) is None


@settings(max_examples=10)
@given(st.integers(0, 140), st.integers(1, 160), st.sampled_from(["u1", "u2", "f4"]), st.booleans())
def test_what_is_ignored_has_no_effect_at_any_depth(left, width, dtype, has_window):
    ignore = (left <= COLUMNS) & (left + width > COLUMNS) & (ROWS > 50)
    frame = (scene() / 40 if dtype == "u1" else scene()).astype(dtype)
    preprocessing = Preprocessing(window=(7800, 8400) if has_window else None)
    written_over = np.where(ignore, WORDS.astype(dtype), frame)
    np.testing.assert_array_equal(preprocessing.levels(written_over, ignore), preprocessing.levels(frame, ignore))


@pytest.mark.parametrize("ground", [0, 4000])
def test_the_background_holds_still_while_a_target_comes_flares_and_goes(ground):
    frames = [scene(seed, spot, 20 * seed) for seed, spot in enumerate((0, 100, 50_000, 3000, 0, 400))]
    backgrounds = [cv2.blur(automatic_gain((frame + ground * (ROWS > 90)).astype("u2")), (9, 9)) for frame in frames]
    assert np.ptp(backgrounds, axis=0)[60:].mean() < 2


@given(st.floats(0, 500))
def test_noise_alone_stays_faint(noise):
    frame = np.random.default_rng(0).normal(8000, noise, (64, 64)).astype("u2")
    assert automatic_gain(frame).std() < 3.3


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize("side", [1, 2, 3])
def test_a_square_on_a_constant_frame_is_kept(dtype, side):
    frame = np.full(ROWS.shape, 8000, dtype)
    frame[Y : Y + side, X : X + side] = 8300
    assert contrast(automatic_gain(frame)) > 100


@pytest.mark.parametrize("spread", [0.5, 1, 3])
def test_a_sharp_point_that_saturates_the_sensor_is_no_hot_pixel(spread):
    frame = scene(spot=0) + 9000 * np.exp(-((COLUMNS - X) ** 2 + (ROWS - Y) ** 2) / (2 * spread**2))
    assert automatic_gain(frame.clip(0, 16383).astype("u2"))[Y, X] > 255


@pytest.mark.filterwarnings("error")
@given(arrays(st.sampled_from(["u2", "f4"]), st.tuples(st.integers(32, 40), st.integers(32, 40))), st.integers(0, 40))
def test_any_frame_gives_finite_grey_levels_and_is_left_unchanged(frame, ignored_rows):
    before, ignore = frame.copy(), np.zeros(frame.shape, bool)
    ignore[:ignored_rows] = True
    levels = automatic_gain(frame, ignore)
    assert levels.dtype == np.float32 and 0 <= levels.min() <= levels.max() <= BRIGHTEST
    np.testing.assert_array_equal(frame, before)


def test_a_window_keeps_the_bright_tail_in_order():
    frame = np.tile(np.uint16([7000, 8000, 9000, 9100, 12000, 60000]), (32, 8))
    levels = Preprocessing(window=(7000, 9000)).levels(frame)[0, :6]
    assert levels[:3] == pytest.approx([0, 127.5, 255]) and (np.diff(levels) > 0).all()
