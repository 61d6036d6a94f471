import json

import cv2
import numpy as np
import py_irstd_metrics as irstd
import py_sod_metrics as sod
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from skimage import measure

from edge import Detector
from edge.data.datasets import load_datasets
from edge.data.labels import Box, Truth
from edge.data.samples import read_samples
from edge.gate.scoring import with_noise
from edge.metrics.budgets import Budgets
from edge.metrics.components import find_detections
from edge.metrics.curve import Curve
from edge.metrics.intervals import binomial_interval, trials_to_resolve
from edge.metrics.tasks import TASKS

SMALL, CAMOUFLAGE = TASKS["small-target"], TASKS["camouflage"]


def summary(task, pairs):
    return task.summary([task.score(probability, Truth(mask), 0.5) for probability, mask in pairs])


def oracle(pairs):
    binary = {"with_dynamic": False, "with_binary": True}
    pixels = irstd.CMMetrics(
        metric_handlers={
            "miou": irstd.IoUHandler(**binary, sample_based=False),
            "niou": irstd.IoUHandler(**binary, sample_based=True),
            "f1": irstd.FmeasureHandler(**binary, sample_based=False, beta=1),
        }
    )
    targets = irstd.ProbabilityDetectionAndFalseAlarmRate(num_bins=1, distance_threshold=3)
    for probability, truth in pairs:
        pixels.update(probability, truth)
        targets.update(probability, truth)
    values = {name: 100 * float(np.ravel(value["binary"])[0]) for name, value in pixels.get().items()}
    found = targets.get()
    return values | {"pd": 100 * found["probability_detection"].item(), "fa": 1e6 * found["false_alarm"].item()}


def assert_equals_oracle(pairs):
    ours, theirs = summary(SMALL, pairs), oracle(pairs)
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=1e-5)


def blobs(seed, density):
    specks = (np.random.default_rng(seed).random((40, 48)) < density).astype(np.uint8)
    return cv2.dilate(specks, np.eye(2, dtype=np.uint8)) > 0


@given(st.integers(0, 10_000), st.floats(0.01, 0.2))
def test_matching_equals_the_oracle_in_crowded_scenes(seed, density):
    assert_equals_oracle([(blobs(seed + n, density).astype(np.float32), blobs(seed + 9 + n, 0.03)) for n in (0, 1)])


@given(st.integers(0, 10_000), st.floats(0, 0.3))
def test_components_equal_scikit_images_in_its_order(seed, density):
    mask = blobs(seed, density)
    probability = mask * np.random.default_rng(seed).random(mask.shape, np.float32)
    regions = measure.regionprops(measure.label(mask, connectivity=2), probability)
    for ours, theirs in zip(find_detections(mask, probability), regions, strict=True):
        top, left, bottom, right = theirs.bbox
        assert (ours.y, ours.x, ours.score) == pytest.approx((*theirs.centroid, theirs.intensity_max))
        assert (ours.area, ours.box) == (theirs.area, (left, top, right - left, bottom - top))


@pytest.mark.slow
def test_metrics_equal_the_oracle_on_real_predictions(sirst_bundle, real_data):
    detector, frames = Detector(sirst_bundle), read_samples(load_datasets([real_data / "SIRST"]).tune)
    assert_equals_oracle([(detector(frame).probability, truth.mask) for _, frame, truth in frames])


def test_metrics_equal_the_published_vectors(real_data):
    folder = real_data / "metric-vectors/PyIRSTDMetrics"
    images = [[cv2.imread(str(folder / f"{n}-{kind}.png"), 0) for kind in ("pred", "mask")] for n in (0, 1)]
    ours = summary(SMALL, [(prediction / 255, mask > 127) for prediction, mask in images])
    expected = json.loads((folder / "expected.json").read_text())["v1_0_0"]
    for name, theirs in {"miou": "iou", "niou": "niou", "f1": "f1", "pd": "basic_pd"}.items():
        assert ours[name] == pytest.approx(100 * expected[theirs])
    assert ours["fa"] == pytest.approx(1e6 * expected["basic_fa"])


def test_a_false_blob_as_large_as_a_matched_one_counts_and_the_two_kinds_of_fa_differ():
    truth, probability = np.zeros((100, 100), bool), np.zeros((100, 100), np.float32)
    truth[10:12, 10:12] = True
    probability[10:12, 10:13] = probability[50:52, 50:53] = 1
    metrics = summary(SMALL, [(probability, truth)])
    assert (metrics["pd"], metrics["fa"], metrics["fa_pixels"]) == (100, 600, 800)


@pytest.mark.parametrize(("distance", "found"), [(2, 1), (3, 0)])
def test_a_match_must_be_strictly_nearer_than_three_pixels(distance, found):
    truth = np.zeros((32, 32), bool)
    truth[5, 5] = True
    assert summary(SMALL, [(np.roll(truth, distance, 1).astype(np.float32), truth)])["found"] == found


def spots(*places, shape=(100, 100)):
    probability = np.zeros(shape, np.float32)
    for x, y, score in places:
        probability[y, x] = score
    return probability


def scored(probability, truth, fps=None):
    return SMALL.summary([SMALL.score(probability, truth, 0.5, fps)])


@pytest.mark.parametrize(("x", "found"), [(7, 0), (8, 1), (15, 1), (22, 1), (23, 0)])
def test_a_box_is_found_by_a_centroid_in_it_or_within_two_pixels(x, found):
    metrics = scored(spots((x, 15, 1)), Truth(boxes=(Box(10, 10, 10, 10),)))
    assert (metrics["found"], metrics["false_alarms"]) == (found, 1 - found)


def test_a_second_detection_in_a_box_is_no_false_alarm_and_boxes_give_no_overlap():
    truth = Truth(boxes=(Box(10, 10, 10, 10), Box(50, 50), Box(70, 70)))
    metrics = scored(spots((11, 11, 1), (18, 18, 1), (52, 50, 1), (73, 70, 1)), truth, fps=30)
    assert (metrics["found"], metrics["false_alarms"], metrics["fa"]) == (2, 1, 100)
    assert metrics["false_alarms_per_minute"] == pytest.approx(1800) and metrics["precision"] == pytest.approx(200 / 3)
    assert metrics["miou"] is metrics["niou"] is metrics["f1"] is metrics["fa_pixels"] is None


def test_void_pixels_count_neither_way():
    mask, void = spots((5, 5, 1)) > 0, np.zeros((100, 100), bool)
    void[50:] = True
    metrics = scored(spots((5, 5, 1), (20, 20, 1), (70, 70, 1)), Truth(mask, void=void))
    assert (metrics["false_alarms"], metrics["fa"], metrics["miou"]) == (1, 200, 50)


def test_overlap_comes_from_the_frames_with_masks_alone():
    probability, boxes = spots((5, 5, 1)), Truth(boxes=(Box(50, 50, 3, 3),))
    boxed, masked, empty = (
        SMALL.score(probability, t, 0.5) for t in (boxes, Truth(probability > 0), Truth(probability > 1))
    )
    assert SMALL.summary([boxed, masked])["miou"] == 100 and SMALL.summary([boxed, empty])["miou"] is None


def curve_of(probability, truth):
    curve, score = Curve(0.5), SMALL.score(probability, truth, 0.5)
    curve.add(probability, truth, score)
    return {point.threshold: point for point in curve.points()}, SMALL.summary([score])


def test_the_curve_follows_the_detections_scores():
    points, _ = curve_of(spots((5, 5, 0.75), (50, 50, 0.25)), Truth(spots((5, 5, 1)) > 0))
    assert [(points[at].pd, points[at].fa) for at in (0.2, 0.5, 0.8)] == [(100, 100), (100, 0), (0, 0)]


@given(st.integers(0, 10_000))
def test_the_curve_never_turns_back_and_passes_through_the_scores(seed):
    probability = cv2.blur(np.random.default_rng(seed).random((40, 48), np.float32) ** 8, (2, 2)) ** 0.5
    points, metrics = curve_of(probability, Truth(blobs(seed + 1, 0.02)))
    for name in ("pd", "fa", "false_alarms_per_frame"):
        values = [getattr(point, name) for point in points.values()]
        assert values == sorted(values, reverse=True) and getattr(points[0.5], name) == pytest.approx(metrics[name])


@pytest.mark.parametrize(("text", "rate"), [("2/min", (2, "minute")), (" .05 / Frame", (0.05, "frame")), ("2", None)])
def test_a_false_alarm_limit_needs_its_unit(text, rate):
    if rate:
        assert Budgets(max_false_alarms=text).alarm_rate == rate
    else:
        with pytest.raises(ValueError, match="2/min"):
            Budgets(max_false_alarms=text)


def sod_oracle(pairs):
    measures = sod.Smeasure(), sod.Emeasure(), sod.Fmeasure(), sod.MAE()
    for prediction, truth in pairs:
        for each in measures:
            each.step(prediction, truth, normalize=False)
    s, e, f, mae = (each.get_results() for each in measures)
    return {"s_measure": s["sm"], "e_measure": e["em"]["curve"].mean(), "f_measure": f["fm"]["curve"].mean(), **mae}


@pytest.mark.filterwarnings("ignore:This class will be removed")
@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_camouflage_metrics_equal_the_oracle(share):
    random = np.random.default_rng(0)
    truth = random.random((40, 50)) < share
    pairs = [(0.6 * truth + 0.3 * random.random(truth.shape), truth)]
    assert summary(CAMOUFLAGE, pairs) == pytest.approx(sod_oracle(pairs) | {"frames": 1}, abs=1e-6)


@pytest.mark.parametrize(("share", "passes"), [(0, False), (0.3, True), (1, False)])
def test_without_labels_a_camouflage_model_must_outline_something(share, passes):
    mask = np.arange(400).reshape(20, 20) < 400 * share
    (floor,) = CAMOUFLAGE.flooding_floors([CAMOUFLAGE.score(1.0 * mask, Truth(mask), 0.5)], Budgets(), False)
    assert floor.passed == passes


def test_camouflage_metrics_equal_the_published_vectors(real_data):
    folder = real_data / "metric-vectors/PySODMetrics"
    pairs = [  # these figures are for stretched predictions
        sod.utils.prepare_data(cv2.imread(str(path), 0), cv2.imread(str(folder / "masks" / path.name), 0))
        for path in (folder / "preds").iterdir()
    ]
    expected = json.loads((folder / "version_performance.json").read_text())["v1_4_0"]
    names = {"s_measure": "Smeasure", "e_measure": "meanEm", "f_measure": "meanFm", "mae": "MAE"}
    assert summary(CAMOUFLAGE, pairs) == pytest.approx({k: expected[v] for k, v in names.items()} | {"frames": 3}, 1e-5)


@pytest.mark.parametrize(("events", "trials"), [(1, 109), (20, 1000), (5, 5)])
def test_the_binomial_interval_is_exact(events, trials):
    assert binomial_interval(events, trials) == pytest.approx(stats.binomtest(events, trials).proportion_ci(), abs=1e-8)


def test_one_percent_takes_299_trials_to_resolve():
    assert trials_to_resolve(0.01) == 299 < trials_to_resolve(0.01, seen=0.004) <= trials_to_resolve(0.01, 0.02) < 2000
    assert binomial_interval(0, 299)[1] < 0.01 < binomial_interval(0, 298)[1]


def test_added_noise_has_the_stated_ratio():
    frame = np.full((256, 256), 100, np.uint8)
    assert with_noise(frame, 20, seed=0).std() == pytest.approx(10, rel=0.02)
