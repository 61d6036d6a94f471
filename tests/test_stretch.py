import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spot_engines import Spots

from edge.bundle.views import FIRST_VIEWS
from edge.data.cases import Case
from edge.data.demo import demo_scene
from edge.data.preprocess import Preprocessing
from edge.data.stretch import SPAN
from edge.gate.scoring import view_probabilities
from edge.runtime.predictor import Predictor

PLAIN = Preprocessing(mean=(0,), std=(1 / 255,), history=True)  # Its first plane is in grey levels.
STRETCHING = PLAIN.model_copy(update={"most_stretch": 4})


def ramp(low, high):
    return np.rint(np.linspace(low, high, 64 * 64)).astype(np.uint8).reshape(64, 64)


@given(st.integers(0, 255), st.integers(0, 255))
def test_a_stretch_gives_whole_levels_clips_none_and_stops_at_its_limit(one, other):
    low, high = sorted((one, other))
    frame = ramp(low, high)
    levels = STRETCHING.planes(frame)[0]
    wanted_span = min(4 * (high - low), max(high - low, SPAN))
    assert np.ptp(levels) == pytest.approx(wanted_span, abs=1.01) and np.allclose(levels, levels.round(), atol=1e-3)
    assert len(np.unique(levels)) == len(np.unique(frame)) and np.array_equal(frame, ramp(low, high))


def test_frames_with_enough_contrast_or_more_bits_are_left_alone():
    deep = demo_scene(0, 64, 64)[0].astype(np.uint16) * 3 + 7000
    for frame in (ramp(20, 20 + SPAN), deep):
        assert np.array_equal(STRETCHING.planes(frame), PLAIN.planes(frame))


def test_ignored_text_does_not_hold_the_stretch_back():
    frame, ignore = ramp(10, 50), np.zeros((64, 64), bool)
    frame[30:34, 5:20], ignore[28:36, 3:22] = 255, True
    assert np.ptp(STRETCHING.planes(frame, ignore=ignore)[0]) == pytest.approx(SPAN)


def test_the_difference_is_stretched_too_and_a_glint_leaves_the_background_as_it_was():
    scene, history = ramp(10, 40), STRETCHING.new_history()
    glint, faint = scene.copy(), scene.copy()
    glint[5, 5], faint[30, 30] = 255, scene[30, 30] + 5
    for frame in [scene] * 20 + [glint]:
        STRETCHING.planes(frame, history)
    _, difference, known = STRETCHING.planes(faint, history)
    assert difference[30, 30] == pytest.approx(4 * 5 / 16, abs=0.02) and known.min() == 1
    assert np.abs(difference[35:]).max() < 0.02


def test_the_gates_dim_views_stay_dim():
    backend, spans = Spots(planes=3), []
    for view in FIRST_VIEWS:
        next(view_probabilities(Predictor(backend, STRETCHING, 0.5), [Case("ramp", ramp(20, 100), None)], view))
        spans.append(np.ptp(backend.input[0, 0]))
    assert spans == pytest.approx([SPAN, 40, 40])
