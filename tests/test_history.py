import cv2
import numpy as np
import pytest

from edge.data.demo import demo_scene
from edge.data.history import DIFFERENCE_UNIT, History

WORLD = cv2.GaussianBlur(demo_scene(2, 700, 420)[0].astype(np.float32), (0, 0), 1)
WORLD += 12 * cv2.resize(np.random.default_rng(1).standard_normal((42, 70), np.float32), (700, 420))


class Camera:
    def __init__(self):
        self.history, self.random = History(), np.random.default_rng(0)

    def see(self, left=20.0, top=60.0, spot=None, gain=1.0, offset=0.0, world=WORLD):
        """Returns the difference in grey levels, and "known"."""
        frame = cv2.warpAffine(world, np.array([[1, 0, -left], [0, 1, -top]], float), (320, 256))
        if spot:
            frame[spot[1] - 1 : spot[1] + 2, spot[0] - 1 : spot[0] + 2] += 30
        frame = frame * gain + offset + self.random.normal(0, 0.5, frame.shape)
        difference, known = np.empty((2, 256, 320), np.float32)
        self.history.advance(frame.astype(np.float32), difference, known)
        return difference * DIFFERENCE_UNIT, known


@pytest.fixture
def camera():
    camera = Camera()
    for _ in range(20):
        camera.see()
    return camera


def assert_shows_only(difference, spot):
    x, y = spot
    assert difference[y, x] > 15
    difference[y - 3 : y + 4, x - 3 : x + 4] = 0
    assert difference.max() < 5


def test_the_first_frame_is_unknown_and_later_ones_are_known():
    camera = Camera()
    known = [camera.see()[1].mean() for _ in range(20)]
    assert known[0] == 0 and known == sorted(known) and known[-1] == 1


@pytest.mark.parametrize("speed", [0, 0.3, 2.5, 6])
def test_a_turning_camera_is_followed_through_dropped_frames(speed):
    camera = Camera()
    for number in (*range(20), 21, 22):
        difference, known = camera.see(20 + speed * number, 60 + speed * number / 3, spot=(60 + 7 * number, 100))
    assert_shows_only(difference, (214, 100))
    assert known[100, 100] == 1 and (known[100, -1] < 1) == (speed > 0)
    assert camera.history.shift == pytest.approx((-speed, -speed / 3), abs=0.3)


@pytest.mark.parametrize(("gain", "offset"), [(1, 25), (1.4, -30), (0.7, 10)])
def test_a_gain_step_leaves_only_the_target(camera, gain, offset):
    difference, known = camera.see(spot=(90, 70), gain=gain, offset=offset)
    assert known.all()
    assert_shows_only(difference, (90, 70))


@pytest.mark.parametrize("jump", [{"left": 300, "top": 150}, {"gain": 0, "offset": 100}], ids=["jump", "shutter"])
def test_after_a_jump_or_a_shutter_nothing_is_known(camera, jump):
    difference, known = camera.see(**jump)
    assert not known.any() and not difference.any()
    for _ in range(20):
        difference, known = camera.see()
    assert known.all() and difference.max() < 5


def test_a_target_that_stops_still_shows_after_five_seconds(camera):
    for _ in range(150):
        difference, _ = camera.see(spot=(90, 70))
    assert_shows_only(difference, (90, 70))


def test_a_lone_target_in_an_empty_sky_is_not_taken_for_the_camera():
    camera, sky = Camera(), np.full_like(WORLD, 80)
    for number in range(40):
        difference, _ = camera.see(spot=(50 + number, 100), world=sky)
    assert_shows_only(difference, (89, 100))
    assert camera.history.shift == pytest.approx((0, 0), abs=0.1)
