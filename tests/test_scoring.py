import json
import shutil
import subprocess

import numpy as np
import pytest
from spot_engines import Spots, spot_model
from toy_models import edit_manifest, write_toy

from edge.bundle.validation import TRAINED_ON
from edge.data.cases import read_cases
from edge.data.datasets import load_datasets
from edge.data.demo import demo_clip, write_demo, write_demo_clip
from edge.data.labels import Box, Truth
from edge.data.samples import training_keys
from edge.data.unlabelled import load_unlabelled
from edge.errors import EdgeError
from edge.files import file_digest
from edge.gate.sampling import short_runs
from edge.gate.scoring import Playback, score_samples
from edge.metrics.tasks import TASKS
from edge.pipeline.baselines import write_validation
from edge.pipeline.compare import compare
from edge.pipeline.evaluate import evaluate
from edge.runtime.predictor import Predictor

TASK = TASKS["small-target"]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """In one clip of the three, the labels lie where there is nothing."""
    root = tmp_path_factory.mktemp("data") / "clips"
    for number in (0, 1):
        write_demo_clip(root / f"test/good{number}.mkv", demo_clip(20, 96, 96, number, targets=1))
    wrong = ((frame, Truth(boxes=(Box(2, 85, 4, 4),))) for frame, _ in demo_clip(20, 96, 96, 2, targets=1))
    write_demo_clip(root / "test/wrong.mkv", wrong)
    return root


def test_each_run_of_frames_has_its_own_history_and_a_still_has_none(clips, demo_data):
    known = []
    backend = Spots(planes=3, on_call=lambda: known.append(bool(backend.input[0, 1:].any())))
    clip = load_datasets([clips]).test
    samples = clip[:4] + clip[10:14] + load_datasets([demo_data]).test[:1] + clip[18:24]
    score_samples(Predictor(backend, spot_model(history=True).preprocessing, 0.5), TASK, samples)
    assert [number for number, is_known in enumerate(known) if not is_known] == [0, 4, 8, 9, 11]


def test_frames_that_are_passed_over_still_feed_the_history(clips):
    cases, planes = list(read_cases(load_datasets([clips]).test[:30])), []
    for show in (Playback.probability, Playback.pass_over):
        predictor = spot_model(history=True).predictor()
        playback = Playback(predictor)
        for case in cases[:-1]:
            show(playback, case)
        playback.probability(cases[-1])
        planes.append(predictor.backend.input)
    assert np.array_equal(*planes) and planes[0][0, 2].max() == 9 / 16


def test_frames_with_no_labels_are_scored_against_a_teacher(demo_data):
    samples, model = load_unlabelled([demo_data / "images"])[:6], spot_model()
    assert score_samples(model.predictor(), TASK, samples, model.predictor())["miou"] == 100
    assert score_samples(spot_model(500).predictor(), TASK, samples, model.predictor())["pd"] == 0


def test_thinned_video_keeps_a_rare_target(tmp_path):
    frames = ((frame, truth if n in (2, 3) else Truth()) for n, (frame, truth) in enumerate(demo_clip(160, 48, 48)))
    write_demo_clip(tmp_path / "test/rare.mkv", frames)
    kept = short_runs(load_datasets([tmp_path]).test, 64)
    assert len(kept) <= 64 and any(sample.truth().boxes for sample in kept)


def test_eval_of_video_gives_users_units_and_a_row_for_each_recording_worst_first(edge, toy_bundle, clips):
    scores = edge("eval", toy_bundle, "--data", clips, "--json").json
    assert (scores["frames"], scores["found"], scores["targets"], scores["graph"]) == (60, 40, 60, "fp32")
    assert scores["miou"] is scores["niou"] is scores["f1"] is scores["fa_pixels"] is None
    assert scores["false_alarms"] >= 20 and scores["false_alarms_per_frame"] == scores["false_alarms"] / 60
    assert scores["false_alarms_per_minute"] == pytest.approx(1800 * scores["false_alarms_per_frame"])
    assert scores["precision"] == pytest.approx(100 * 40 / (40 + scores["false_alarms"]))
    assert [row["pd"] for row in scores["recordings"]] == [0, 100, 100]
    assert [row["tracks_per_target"] for row in scores["recordings"]] == [0, 1, 1]
    assert scores["recordings"][0]["false_tracks_per_minute"] >= 90 and scores["false_tracks_per_minute"] >= 30
    table = edge("eval", toy_bundle, "--data", clips, "--curve").out
    assert "mIoU" not in table and table.index("wrong.mkv") < table.index("good0.mkv") and "0.9999" in table


def test_target_free_frames_alone_give_false_alarms_and_nothing_else(toy_bundle, demo_data):
    metrics = evaluate(toy_bundle, empty=demo_data / "images", split="all").metrics
    assert metrics["pd"] is metrics["miou"] is metrics["false_alarms_per_minute"] is None
    assert metrics["false_alarms_per_frame"] > 0.5 and metrics["precision"] == 0


def test_the_page_shows_misses_and_false_alarms_and_replaces_only_itself(toy_bundle, clips, tmp_path):
    for _ in range(2):
        evaluate(toy_bundle, clips, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert 'id="missed"' in page and 'id="false-alarms"' in page and "wrong.mkv" in page and "mIoU" not in page
    (tmp_path / "mine.html").write_text("mine")
    for name in ("mine.html", "labels.csv"):
        with pytest.raises(EdgeError):
            evaluate(toy_bundle, clips, report=tmp_path / name)
    assert (tmp_path / "mine.html").read_text() == "mine"


def test_eval_of_a_bundle_warns_of_frames_that_it_was_trained_on(edge, toy_bundle, clips, tmp_path):
    bundle, samples = shutil.copytree(toy_bundle, tmp_path / "b"), load_datasets([clips]).test
    write_validation(bundle, {}, {"reference": spot_model(trained_on=frozenset(training_keys(samples[:25])))}, 0.5)
    edit_manifest(bundle, lambda manifest: manifest["files"].update({TRAINED_ON: file_digest(bundle / TRAINED_ON)}))
    finished = edge("eval", bundle, "--data", clips, "--json")
    assert finished.json["trained_on"] == 25 and "on 25 of these frames" in finished.err


def test_eval_and_build_score_a_checkpoint_alike(built_bundle, demo_data):
    reference = json.loads((built_bundle / "report.json").read_text())["stages"]["reference"]
    metrics = evaluate("cfgmnet-edge", demo_data).metrics
    assert {name: metrics[name] for name in reference} == pytest.approx(reference)


def test_compare_gives_paired_differences_and_the_frames_that_changed(edge, tmp_path):
    data = write_demo(tmp_path / "scenes", (1, 1, 16), (96, 96))
    good, dull = write_toy(tmp_path / "good.onnx"), write_toy(tmp_path / "dull.onnx", bias=-18)
    same = compare(good, good, data, fit="native")
    assert not same.changed_frames and same.differences["miou"][2:] == (0, (0, 0))

    result = edge("compare", good, dull, "--data", data, "--fit", "native", "--json").json
    pd, alone = result["differences"]["pd"], evaluate(dull, data, fit="native").metrics
    assert pd["b"] == alone["pd"] and pd["difference"] == pytest.approx(pd["b"] - pd["a"])
    assert pd["interval"][0] < pd["difference"] < pd["interval"][1] < 0
    lost, gained = (sum(frame[key] for frame in result["changed_frames"]) for key in ("lost", "gained"))
    assert lost - gained == result["a"]["found"] - result["b"]["found"] > 0
    assert "B is worse" in edge("compare", good, dull, "--data", data, "--fit", "native").out


def test_an_unknown_option_is_refused(toy_bundle, clips):
    with pytest.raises(EdgeError, match="treshold"):
        evaluate(toy_bundle, clips, treshold=0.7)


@pytest.mark.slow
def test_a_device_with_no_torch_scores_and_compares_bundles(device_python, toy_bundle, clips, tmp_path):
    def on_device(*arguments):
        return json.loads(subprocess.check_output([device_python, "-m", "edge", *arguments, "--data", clips, "--json"]))

    bundle = shutil.copytree(toy_bundle, tmp_path / "b")
    assert on_device("eval", bundle, "--report", tmp_path / "page.html")["found"] == 40
    assert on_device("compare", bundle, bundle)["changed_frames"] == []
