import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle import packing
from edge.bundle.views import PLAIN, first_views
from edge.data.labels import Box, Truth
from edge.gate.evidence import Evidence, ViewScores
from edge.metrics.budgets import Budgets
from edge.metrics.tasks import TASKS

TASK = TASKS["small-target"]


def scores(count, missed=(), alarms=()):
    """Each frame has one large target. 400 frames make a million pixels."""
    truth = np.zeros((50, 50), bool)
    truth[5:25, 5:25] = True
    hit, alarmed = truth.astype(np.float32), truth.astype(np.float32)
    alarmed[40, 40] = 1
    kinds = [TASK.score(probability, Truth(truth), 0.5) for probability in (hit, 0 * hit, alarmed)]
    return [kinds[1 if n in missed else 2 if n in alarms else 0] for n in range(count)]


def evidence_of(*views, recordings=None):
    recordings = recordings or [str(number) for number in range(len(views[0]["engine"]))]
    return Evidence(TASK, [ViewScores(PLAIN, stages) for stages in views], recordings)


def failures(**stages):
    return {(check.scope, check.name) for check in evidence_of(stages).checks(Budgets()) if not check.passed}


@pytest.mark.parametrize(("count", "allowed"), [(50, 1), (400, 4)])
def test_one_percent_of_targets_may_be_lost_and_at_least_one(count, allowed):
    for lost in (allowed, allowed + 1):
        failed = failures(reference=scores(count), engine=scores(count, missed=range(lost)))
        assert (("quantization", "lost") in failed) == (lost > allowed)


def test_gains_do_not_offset_losses():
    assert failures(reference=scores(50, missed=(0, 1)), engine=scores(50, missed=(2, 3))) == {("quantization", "lost")}


@pytest.mark.parametrize(("alarms", "failed"), [(3, set()), (4, {"false_alarms"}), (11, {"false_alarms", "fa"})])
def test_false_alarms_are_budgeted_by_number_and_by_area(alarms, failed):
    assert {name for _, name in failures(reference=scores(400), engine=scores(400, alarms=range(alarms)))} == failed


def test_pruning_is_judged_in_total_and_quantization_against_the_pruned_weights():
    worse = scores(400, missed=range(12))
    assert failures(reference=scores(400), pruned=worse, engine=worse) == {("total", "lost"), ("total", "miou")}


def test_views_average_the_drift_and_add_no_targets():
    unlucky, lucky = ({"reference": scores(50), "engine": scores(50, missed=range(lost))} for lost in (2, 0))
    evidence = evidence_of(unlucky, lucky, lucky, lucky)
    lost = next(check for check in evidence.checks(Budgets()) if check.name == "lost")
    assert (lost.value, lost.limit, evidence.objects) == (0.5, 1, 50)


def test_recordings_are_resampled_whole_and_their_objects_count_once():
    stages = {"reference": scores(400), "engine": scores(400, missed=range(4))}
    by_frame, by_clip = evidence_of(stages), evidence_of(stages, recordings=[str(n // 40) for n in range(400)])
    narrow, wide = (next(c for c in each.checks(Budgets()) if c.name == "miou") for each in (by_frame, by_clip))
    assert narrow.value == wide.value == 1 and wide.interval[1] > 1.4 * narrow.interval[1]
    assert (by_frame.objects, by_clip.objects) == (400, 10)


@given(st.integers(0, 31), st.sampled_from([np.uint8, np.uint16, np.float32]))
def test_a_prediction_on_any_view_goes_back_onto_the_frames_own_pixels(number, dtype):
    frame, view = np.full((40, 56), 20, dtype), first_views(32)[number]
    frame[17, 30] = 200
    seen = view(frame)
    restored = view.restore((seen == seen.max()).astype(np.float32))
    assert (seen.shape, seen.dtype, np.argwhere(restored).tolist()) == (frame.shape, dtype, [[17, 30]])


@given(st.sampled_from([np.uint8, np.uint16, np.float32]), st.sampled_from([(33, 35), (33, 35, 3)]), st.integers(0, 99))
def test_frames_labels_and_predictions_are_stored_without_loss(dtype, shape, seed):
    random = np.random.default_rng(seed)
    first = random.uniform(0, 255 if dtype == np.uint8 else 65535, shape).astype(dtype)
    frames = [first, first + dtype(3), first[::-1].copy()]
    assert all(map(np.array_equal, packing.unpack_frames(packing.pack_frames(frames), 3), frames))
    maps = random.random((3, *shape[:2]), np.float32) * (random.random(shape[:2]) < 0.1)
    assert np.array_equal(packing.unpack_maps(packing.pack_maps(list(maps)), maps.shape), maps)
    truth = Truth(None, (Box(1.5, 2, 3, 4, 7), Box(5, 6)), maps[0] > 0)
    back = packing.unpack_truth(packing.pack_truth(truth, 0), 0)
    assert (back.mask, back.boxes) == (None, truth.boxes) and np.array_equal(back.void, truth.void)
