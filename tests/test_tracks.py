"""The tracker on made-up detections, its scoring, and the stream that users call."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge import Detector
from edge.data.demo import demo_clip
from edge.data.labels import Box, Truth
from edge.errors import EdgeError
from edge.metrics.components import Detection, find_detections
from edge.metrics.tracks import TrackScorer, track_metrics
from edge.tracking import Track, Tracker
from edge.tracking.grid import Grid

SETTLED = 15  # By this frame every steady object has its track.


def blob(x, y, width=3, height=3, score=0.99):
    return Detection(x, y, (round(x - width // 2), round(y - height // 2), width, height), width * height, score)


def follow(scene, frames, noise=0.3, shift=lambda frame: (0, 0), fps=30):
    """`scene` gives each frame's points. The result holds each frame's tracks."""
    tracker, random, tracks = Tracker(fps), np.random.default_rng(0), {}
    for frame in range(frames) if isinstance(frames, int) else frames:
        points = np.reshape(scene(frame), (-1, 2))
        detections = [blob(x, y) for x, y in (points + random.normal(0, noise, points.shape)).tolist()]
        tracks[frame] = tracker.update(detections, seconds=frame / fps, shift=shift(frame))
    return tracks


def ids(tracks):
    return {track.id for frame in tracks.values() for track in frame}


def nearest(tracks, x, y):
    track = min(tracks, key=lambda track: abs(track.x - x) + abs(track.y - y))
    assert (track.x, track.y) == pytest.approx((x, y), abs=2)
    return track


def assert_ids_are_kept(scene, tracks):
    last = max(tracks)
    before = [nearest(tracks[SETTLED], *point).id for point in scene(SETTLED)]
    assert [nearest(tracks[last], *point).id for point in scene(last)] == before
    assert len(ids(tracks)) == len(before)


@pytest.mark.parametrize(("fps", "speed"), [(30, 10), (30, 60), (30, 600), (9, 60), (1, 10), (200, 300)])
def test_a_steady_target_has_one_id_and_its_velocity_in_pixels_a_second(fps, speed):
    tracks = follow(lambda frame: (speed * frame / fps, 90 - speed * frame / fps / 2), 60, fps=fps)
    assert ids(tracks) == {1} and not tracks[0] and tracks[5] and tracks[59][0].moving
    assert (tracks[59][0].vx, tracks[59][0].vy) == pytest.approx((speed, -speed / 2), rel=0.05, abs=4)


def test_flashes_start_no_track():
    assert not ids(follow(lambda frame: [(50, 50)] if frame % 20 < 2 else [], 100))


def test_a_doubtful_detection_needs_longer_to_start_a_track():
    def frames_needed(score, threshold=0.5):
        tracker = Tracker(threshold=threshold)
        return next(frame for frame in range(1, 200) if tracker.update([blob(9, 9, score=score)]))

    assert frames_needed(1.0) == 3 < frames_needed(0.9) < frames_needed(0.51) < 120
    assert frames_needed(0.51, threshold=0.05) < 10


def test_a_fast_target_with_a_false_alarm_in_its_wake_passes_a_slow_one():
    tracker, tracks = Tracker(), {}
    for frame in range(30):
        mask = np.zeros((64, 200), bool)
        mask[30:33, 100:104] = mask[30:33, 5 * frame : 5 * frame + 3] = True
        mask[31:33, 93:96] |= frame == 20
        tracks[frame] = tracker.update(find_detections(mask))
    assert_ids_are_kept(lambda frame: [(101.5, 31), (5 * frame + 1, 31)], tracks)


def test_random_false_alarms_start_no_track():
    random = np.random.default_rng(0)
    assert not ids(follow(lambda frame: random.uniform(0, 512, (20, 2)), 150))


def test_a_track_coasts_through_a_short_gap_and_takes_its_id_back_after_a_long_one():
    hidden = {*range(30, 38), *range(60, 110), *range(130, 260)}
    tracks = follow(lambda frame: [] if frame in hidden else [(frame, 50)], 280)
    assert nearest(tracks[37], 37, 50).id == 1
    assert not tracks[100] and nearest(tracks[125], 125, 50).id == 1
    assert nearest(tracks[279], 279, 50).id == 2


def test_dropped_frames():
    tracks = follow(lambda frame: (4 * frame, 50), [*range(20), *range(35, 60, 3), 90, 91])
    assert ids(tracks) == {1} and nearest(tracks[91], 364, 50).vx == pytest.approx(120, abs=5)


@pytest.mark.parametrize("speed", [1, 8])
def test_a_target_that_stops_keeps_its_track_and_is_no_longer_moving(speed):
    tracks = follow(lambda frame: (speed * min(frame, 30), 50), 300)
    assert ids(tracks) == {1} and all(tracks[frame] for frame in range(5, 300))
    assert tracks[30][0].moving and not any(tracks[frame][0].moving for frame in range(90, 300))


def test_a_sharp_turn():
    tracks = follow(lambda frame: (200 - 5 * abs(frame - 30), 50), 60)
    assert ids(tracks) == {1} and all(nearest(tracks[frame], 350 - 5 * frame, 50) for frame in range(35, 60))


@pytest.mark.parametrize(("speed", "slope"), [(0.4, 0), (1, 0), (3, 0), (1, 1), (1, 3)])
def test_targets_that_merge_into_one_blob_keep_their_ids(speed, slope):
    def scene(frame):
        along = speed * (frame - 40)
        return [(150 + along, 150 + slope * along / 2), (150 - along, 150 + slope * along / 2)]

    tracker, tracks = Tracker(), {}
    for frame in range(70):
        mask = np.zeros((300, 300), bool)
        for x, y in np.rint(scene(frame)).astype(int):
            mask[y - 1 : y + 2, x - 1 : x + 2] = True
        tracks[frame] = tracker.update(find_detections(mask))
    assert_ids_are_kept(scene, tracks)


@pytest.mark.parametrize("points", [[(100, 100)], [(100, 100), (112, 100), (124, 100), (150, 30)]])
@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize("pan", [[3] * 30, [12] * 15, [30], [2, 5, 9, 14, 18, 18, 14, 9, 5, 2], [7, -7] * 8])
def test_a_turning_camera(points, is_told, pan):
    steps = np.array([0] * 25 + pan + [0] * 25)

    def scene(frame):
        return [(x + steps[: frame + 1].sum(), y) for x, y in points]

    tracks = follow(scene, len(steps), shift=lambda frame: (steps[frame] * is_told, 0))
    assert_ids_are_kept(scene, tracks)
    if is_told:
        assert not any(track.moving for frame in range(SETTLED, len(steps)) for track in tracks[frame])


def test_velocity_is_that_in_the_frame():
    tracks = follow(lambda frame: (3 * frame, 50), 40, shift=lambda frame: (3, 0))
    assert tracks[39][0].vx == pytest.approx(90, abs=4) and not tracks[39][0].moving


def test_weak_detections_continue_a_track_but_start_none():
    tracker = Tracker(threshold=0.5)
    for frame in range(80):
        probability = np.zeros((64, 128), np.float32)
        probability[20:23, 10 + frame : 13 + frame] = 0.99 if frame < 10 else 0.3
        probability[50:53, 60:63] = 0.3
        tracks = tracker.update(find_detections(probability > 0.5, probability), probability)
    assert [(track.id, track.box) for track in tracks] == [(1, (89, 20, 3, 3))]


def test_a_track_ends_at_the_edge_of_the_frame():
    tracker, probability = Tracker(), np.zeros((64, 64), np.float32)
    tracks = [tracker.update([blob(x, 9)] if x < 64 else [], probability) for x in range(2, 70, 4)]
    assert tracks[-2] and not tracks[-1]


def test_the_fragments_of_a_large_object_give_one_track_but_small_neighbours_stay_apart():
    tracker, tracks = Tracker(), {}
    for frame in range(60):
        x = 100 + frame
        parts = [blob(x, 50, 20, 8), blob(x + 20, 48), blob(x - 17, 52, 6, 2)]
        shown = parts[: 1 + frame % 3] if frame % 10 else [blob(x - 6, 50, 5, 5), blob(x + 6, 50, 5, 5)]
        tracks[frame] = tracker.update([*shown, blob(x, 150), blob(x + 7, 150)])
    assert len(ids(tracks)) == 3 and max(track.box[2] for track in tracks[59]) > 35


def test_five_hundred_targets_keep_their_ids():
    places = np.mgrid[:25, :20].reshape(2, -1).T * 24.0
    speeds = np.random.default_rng(0).uniform(-0.3, 0.3, places.shape) + np.array([2, 1])

    def scene(frame):
        return places + speeds * frame

    assert_ids_are_kept(scene, follow(scene, 22))


def test_state_is_bounded():
    tracker, random, sizes = Tracker(fps=3), np.random.default_rng(0), []
    for frame in range(300):
        if frame % 6 == 0:
            points = random.uniform(0, 2000, (10, 2)).tolist()
        tracker.update([blob(x, y) for x, y in points])
        if frame % 60 == 59:
            sizes.append(len(pickle.dumps(tracker)))
    assert max(sizes) < 1.5 * sizes[0]


@pytest.mark.parametrize("jump", [-100, 100])
def test_a_jump_in_time_starts_afresh_with_new_ids(jump):
    tracker = Tracker()
    tracks = [tracker.update([blob(9, 9)], seconds=frame / 30 + jump * (frame >= 20)) for frame in range(40)]
    assert (tracks[19][0].id, tracks[20], tracks[39][0].id) == (1, [], 2)


coordinates = st.floats(-50, 300)


@given(st.lists(st.tuples(coordinates, coordinates), max_size=40), coordinates, coordinates, st.floats(0, 90))
def test_the_grid_misses_no_neighbour(points, x, y, radius):
    near = {number for number, (px, py) in enumerate(points) if max(abs(px - x), abs(py - y)) < radius}
    assert near <= set(Grid([blob(*point) for point in points]).near(x, y, radius))


def test_scoring():
    def track(number, x):
        return Track(number, x, 12, 0, 0, (0, 0, 1, 1), 1, False)

    scorer, void = TrackScorer(fps=1), np.zeros((32, 64), bool)
    void[:, 60:] = True
    for frame in range(30):
        tracks = [track(3, 40), track(4, 62)] + [track(1, 15.9)] * (frame < 10) + [track(2, 9)] * (frame >= 16)
        scorer.add(Truth(boxes=(Box(10, 10, 4, 4),), void=void), tracks)
    expected = {"track_coverage": 80, "false_tracks_per_minute": 2, "tracks_per_target": 2}
    assert track_metrics([scorer.counts()] * 2) == expected
    assert track_metrics([]) == dict.fromkeys(expected)


def test_each_stream_follows_its_own_clip(built_bundle):
    with Detector(built_bundle) as detector:
        streams, scorers = [detector.stream(), detector.stream()], [TrackScorer(30), TrackScorer(30)]
        for frames in zip(*(demo_clip(50, 96, 96, number, targets=2) for number in (0, 3)), strict=True):
            for stream, scorer, (frame, truth) in zip(streams, scorers, frames, strict=True):
                scorer.add(truth, stream(frame).tracks)
        streams[0].reset()
        assert not streams[0](frames[0][0]).tracks
    metrics = track_metrics(scorer.counts() for scorer in scorers)
    assert metrics["track_coverage"] > 85 and metrics["tracks_per_target"] == 1


def test_an_operating_point_of_ones_own_is_said_once_to_be_ungated(toy_bundle, capsys):
    Detector(toy_bundle, threshold=0.5, min_area=1)
    assert not capsys.readouterr().err
    detector, probability = Detector(toy_bundle, threshold=0.8, min_area=6), np.zeros((32, 32), np.float32)
    probability[range(5), range(5)] = probability[0:2, 4:7] = 0.9  # The second reaches into the box of the first.
    probability[20:24, 20:24] = 0.7
    for _ in range(2):
        result = detector.result(probability)
    assert [detection.box for detection in result.detections] == [(4, 0, 3, 2)] and result.mask.sum() == 6
    assert capsys.readouterr().err.count("not gated") == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda bundle: Detector(bundle, threshold=50),
        lambda bundle: Detector(bundle, threshold=float("nan")),
        lambda bundle: Detector(bundle, min_area=-1),
        lambda bundle: Detector(bundle).stream(fps=0),
        lambda bundle: Detector(bundle).stream()(np.zeros((32, 32), np.uint8), seconds=float("nan")),
    ],
)
def test_impossible_settings_are_refused(toy_bundle, call):
    with pytest.raises(EdgeError, match="Give"):
        call(toy_bundle)
