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
from edge.data.datasets import load_dataset
from edge.gate.scoring import with_noise
from edge.metrics.components import find_detections
from edge.metrics.curve import Curve
from edge.metrics.intervals import binomial_interval, trials_to_resolve
from edge.metrics.tasks import TASKS

SMALL, CAMOUFLAGE = TASKS["small-target"], TASKS["camouflage"]


def summary(task, pairs):
    return task.summary([task.score(probability, truth, 0.5) for probability, truth in pairs])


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


def test_metrics_equal_the_oracle_on_real_predictions(sirst_bundle, real_data):
    detector, frames = Detector(sirst_bundle), [sample.read() for sample in load_dataset(real_data / "SIRST").tune]
    assert_equals_oracle([(detector(frame).probability, truth) for frame, truth in frames])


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


def test_the_curve_follows_the_threshold():
    truth, probability = np.zeros((100, 100), bool), np.zeros((100, 100), np.float32)
    truth[5, 5], probability[5, 5], probability[50, 50] = True, 0.75, 0.25
    curve = Curve()
    curve.add(probability, find_detections(truth))
    points = {point.threshold: (point.pd, point.fa) for point in curve.points()}
    assert [points[threshold] for threshold in (0.2, 0.5, 0.8)] == [(100, 100), (100, 0), (0, 0)]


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


def test_camouflage_metrics_equal_the_published_vectors(real_data):
    folder = real_data / "metric-vectors/PySODMetrics"
    pairs = [  # these figures are for stretched predictions
        sod.utils.prepare_data(cv2.imread(str(path), 0), cv2.imread(str(folder / "masks" / path.name), 0))
        for path in (folder / "preds").iterdir()
    ]
    expected = json.loads((folder / "version_performance.json").read_text())["v1_4_0"]
    names = {"s_measure": "Smeasure", "e_measure": "meanEm", "f_measure": "meanFm", "mae": "MAE"}
    assert summary(CAMOUFLAGE, pairs) == pytest.approx({k: expected[v] for k, v in names.items()} | {"frames": 3}, 1e-5)


@pytest.mark.parametrize(("events", "trials"), [(0, 109), (1, 109), (20, 1000), (5, 5)])
def test_the_binomial_interval_is_exact(events, trials):
    assert binomial_interval(events, trials) == pytest.approx(stats.binomtest(events, trials).proportion_ci(), abs=1e-8)


def test_one_percent_takes_299_trials_to_resolve():
    assert trials_to_resolve(0.01) == 299


def test_added_noise_has_the_stated_ratio():
    frame = np.full((256, 256), 100, np.uint8)
    assert with_noise(frame, 20, seed=0).std() == pytest.approx(10, rel=0.02)
