import html
import json
import os
import shutil
import subprocess

import cv2
import numpy as np
import pytest
from spot_engines import SpotRuntime, spot_bundle, spot_model
from toy_models import edit_manifest, failed_checks, ruin_scales, tamper, write_toy

from edge import Detector
from edge.bundle import engines
from edge.bundle.folder import Bundle
from edge.bundle.validation import Validation
from edge.data.datasets import load_datasets
from edge.data.demo import demo_clip, demo_scene, write_demo, write_demo_clip
from edge.data.samples import training_keys
from edge.errors import EdgeError, GateFailed
from edge.gate.judge import Judge
from edge.gate.terminal import print_report
from edge.gate.verify import verify
from edge.metrics.budgets import Budgets
from edge.metrics.checks import Check
from edge.metrics.tasks import TASKS
from edge.runtime.open_vino import OpenVino

TASK = TASKS["small-target"]
BLIND = {"contrast": 500}


def failed(report):
    return {(check.scope, check.name) for check in report.checks if not check.passed}


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("data") / "stills", (2, 8, 12), (96, 96))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "clips"
    for number, (role, frames) in enumerate([("train", 4), ("val", 32), ("test", 112), ("test", 20)]):
        write_demo_clip(root / role / f"clip{number}.mkv", demo_clip(frames, 96, 96, number, targets=2))
    return root


@pytest.fixture
def toy(toy_bundle, tmp_path):
    return shutil.copytree(toy_bundle, tmp_path / "toy")


@pytest.fixture
def few_views(monkeypatch):
    monkeypatch.setattr("edge.pipeline.baselines.MOST_VIEWS", 3)


def test_more_views_are_scored_only_while_they_could_change_the_verdict(stills, tmp_path):
    exact = verify(spot_bundle(tmp_path / "exact", [stills]), SpotRuntime())
    near_the_budget = verify(
        spot_bundle(tmp_path / "near", [stills], graphs={"int8": {"contrast": 21.9}, "fp32": {}}), SpotRuntime()
    )
    assert (exact.status, exact.basis.views) == ("simulated", 3) and near_the_budget.basis.views > 3
    assert exact.basis.objects == near_the_budget.basis.objects == exact.stages["engine"]["targets"]
    assert exact.multiply_add_shares == {"int8": 90, "fp32": 10}


def test_an_fp32_graph_that_differs_from_the_original_model_is_no_baseline_for_more_views(stills, tmp_path):
    both_wrong = {"int8": {"contrast": 24}, "fp32": {"contrast": 24}}
    report = verify(spot_bundle(tmp_path / "b", [stills], graphs=both_wrong), SpotRuntime())
    assert (report.status, report.basis.views) == ("failed", 3)


def test_an_engine_that_is_blind_only_on_dim_frames_fails(stills, few_views, tmp_path):
    bundle = spot_bundle(tmp_path / "b", [stills], model=spot_model(16), graphs={"int8": {"blind_below": 38}})
    report = verify(bundle, SpotRuntime())
    assert failed(report) == {("quantization, dim", "lost")} and "dim frames" in report.advice[0]
    assert not report.changes and {change.view for change in report.dim_changes} == {"dark", "low contrast"}


def test_the_next_graph_is_taken_when_one_passes_on_tune_frames_and_fails_on_test_frames(
    stills, few_views, tmp_path, monkeypatch
):
    bundle = spot_bundle(tmp_path / "b", [stills], graphs={"int8": BLIND, "fp32": {}})
    monkeypatch.setattr(Judge, "checks", lambda *_: [])
    monkeypatch.setattr("edge.gate.verify.race", lambda *_: [2.0, 9.0])
    report = verify(bundle, SpotRuntime(is_simulated=False))
    assert (report.status, report.precision, report.candidates["int8"].holds_on_test) == ("verified", "fp32", False)
    assert "INT8 fails on the test frames" in report.notes[0] and "9 ms in place of 2 ms" in report.notes[0]


def test_a_graph_is_scored_on_the_tune_frames_once_and_not_tested_if_it_fails_there(stills, few_views, tmp_path):
    bundle, runtime = spot_bundle(tmp_path / "b", [stills], graphs={"int8": BLIND, "fp32": {}}), SpotRuntime()
    judge = Judge(TASK, Validation.of(bundle), runtime, bundle.manifest.preprocessing, 0.5, Budgets())
    assert not judge.passes(bundle.graph("int8"))
    report = verify(bundle, runtime, judge)
    assert (report.status, report.precision, report.candidates["int8"].holds_on_tune) == ("simulated", "fp32", False)
    assert runtime.calls == {bundle.graph("int8"): 8 * 3, bundle.graph("fp32"): 12 * 3}


@pytest.mark.parametrize(
    ("int8_fails", "fp32_fails", "int8", "chosen"),
    [
        ("total", "total", {"contrast": 22}, "int8"),
        ("total", "total", BLIND, "fp32"),
        ("total", None, {"contrast": 22}, "fp32"),
        ("quantization", "total", {"contrast": 22}, "fp32"),
    ],
)
def test_int8_is_not_given_up_for_a_failure_on_the_tune_frames_that_fp32_shares(
    stills, few_views, tmp_path, monkeypatch, int8_fails, fp32_fails, int8, chosen
):
    bundle = spot_bundle(tmp_path / "b", [stills], graphs={"int8": int8, "fp32": {}})
    scopes = {bundle.graph("int8"): int8_fails, bundle.graph("fp32"): fp32_fails}

    def checks(_, graph, __):
        failure = {"name": "lost", "label": "Targets lost", "value": 9, "limit": 2}
        return [Check(**failure, against=scopes[graph])] if scopes[graph] else []

    monkeypatch.setattr(Judge, "checks", checks)
    report = verify(bundle, SpotRuntime())
    assert (report.status, report.precision) == ("simulated", chosen)
    assert ("INT8 fails there too" in report.notes[0]) == (chosen == "int8")


def test_int8_is_passed_over_where_it_is_slower(stills, few_views, tmp_path, monkeypatch):
    monkeypatch.setattr("edge.gate.verify.race", lambda *_: [9.0, 2.0])
    bundle = spot_bundle(tmp_path / "b", [stills], graphs={"int8": {}, "fp32": {}})
    assert verify(bundle, SpotRuntime(is_simulated=False)).precision == "fp32"


def test_a_limit_that_a_simulation_cannot_check_shows_as_not_checked_yet(stills, few_views, tmp_path, capsys):
    bundle = spot_bundle(tmp_path / "b", [stills], min_fps=30)
    report = verify(bundle, SpotRuntime())
    print_report(report)
    assert [limit.name for limit in report.not_checked] == ["min_fps"]
    assert (
        "not checked yet" in capsys.readouterr().out and "not checked yet" in (tmp_path / "b/report.html").read_text()
    )


def test_near_copies_of_one_target_are_no_evidence_however_many(few_views, tmp_path):
    data = write_demo(tmp_path / "copies", (2, 2, 30), (96, 96))
    frame, mask = demo_scene(3, 96, 96)
    for number in range(4, 34):
        noise = np.random.default_rng(number).normal(0, 1, frame.shape)
        cv2.imwrite(str(data / f"images/scene{number}.png"), (frame + noise).astype(np.uint8))
        cv2.imwrite(str(data / f"masks/scene{number}.png"), 255 * mask.astype(np.uint8))
    report = verify(spot_bundle(tmp_path / "b", [data], quantization={"lost_share": 0.5}), SpotRuntime())
    assert (report.evidence, report.basis.recordings) == ("insufficient", 1)
    assert 30 * report.basis.objects == report.stages["engine"]["targets"] > 0
    assert "more test targets" in report.answers[-1].text and "other recordings" in report.answers[-1].text


def test_the_evidence_is_sufficient_only_if_no_interval_crosses_its_budget(demo_data, few_views, tmp_path):
    def report_with(miou):
        budgets = {"lost_share": 0.5, "miou": miou, "fa": 1000, "false_alarms": 50}
        bundle = spot_bundle(tmp_path / str(miou), [demo_data], graphs={"int8": {"contrast": 25}}, quantization=budgets)
        return verify(bundle, SpotRuntime())

    clear = report_with(50)
    drift = next(check for check in clear.checks if check.name == "miou")
    close = report_with(max(drift.value + drift.interval[1], 0) / 2)
    assert (clear.evidence, close.status, close.evidence) == ("sufficient", "simulated", "insufficient")
    assert close.targets_needed > close.basis.objects


def test_video_is_gated_on_short_runs_with_history_and_boxes_invent_no_miou(clips, few_views, tmp_path):
    model, graphs = spot_model(history=True), {"int8": {"blind_with_history": True}, "fp32": {}}
    bundle = spot_bundle(tmp_path / "b", [clips], model=model, graphs=graphs)
    runs = list(Validation.of(bundle).runs("test", ""))
    assert [len(run.cases) for run in runs] == [16] * 4 and bundle.manifest.data.test_frames == 132
    originals = {sample.name: sample for sample in load_datasets([clips]).test}
    first = originals[runs[1].cases[0].name].index
    assert [originals[case.name].index for case in runs[1].cases] == list(range(first, first + 16))
    assert all(np.array_equal(case.frame, originals[case.name].frame()) for case in runs[1].cases)

    report = verify(bundle, SpotRuntime())
    assert (report.status, report.precision, report.candidates["int8"].holds_on_tune) == ("simulated", "fp32", False)
    assert report.stages["engine"]["miou"] is None and report.stages["engine"]["false_alarms_per_minute"] is not None
    names = {check.name for check in report.checks}
    assert "agreement_miou" in names and "miou" not in names
    assert (report.basis.objects, report.basis.recordings, len(report.recordings)) == (4, 2, 2)


def test_the_report_gives_the_false_alarms_that_the_short_runs_miss(clips, few_views, tmp_path):
    data, frames = shutil.copytree(clips, tmp_path / "clips"), list(demo_clip(112, 96, 96, 2, targets=2))
    for frame, _ in frames[:16] + frames[96:]:
        frame[3:6, 3:6] = 255
    write_demo_clip(data / "test/clip2.mkv", frames)
    report = verify(spot_bundle(tmp_path / "b", [data]), SpotRuntime())
    assert report.stages["engine"]["false_alarms"] == 0 and report.long_runs.frames == 132
    assert report.long_runs.false_alarms_per_frame == pytest.approx(32 / 132)
    assert report.answers[2].text.startswith("About 0.24 a frame, or 436 a minute")


def test_with_boxes_an_engine_must_still_agree_with_fp32_on_outlines(clips, few_views, tmp_path):
    report = verify(spot_bundle(tmp_path / "b", [clips], graphs={"int8": {"contrast": 32}}), SpotRuntime())
    assert ("quantization", "agreement_miou") in failed(report) and report.stages["engine"]["pd"] == 100


def test_a_false_alarm_limit_chooses_the_threshold_on_tune_frames_and_is_gated(clips, few_views, tmp_path):
    jumpy = spot_model(contrast=3.5)
    loose = verify(spot_bundle(tmp_path / "loose", [clips], model=jumpy), SpotRuntime())
    assert loose.stages["engine"]["false_alarms_per_minute"] > 100

    report = verify(spot_bundle(tmp_path / "b", [clips], model=jumpy, max_false_alarms="50/min"), SpotRuntime())
    limit = next(check for check in report.checks if check.name == "max_false_alarms")
    assert report.threshold > 0.5 and report.operating_point.tune_false_alarms <= 50 and limit.limit == 50
    assert limit.value == report.operating_point.test_false_alarms and report.stages["engine"]["pd"] == 100


def test_a_false_alarm_limit_fails_an_engine_or_says_what_is_reachable(stills, few_views, tmp_path):
    bundle = spot_bundle(tmp_path / "b", [stills], graphs={"int8": {"contrast": 2}}, max_false_alarms="0.5/frame")
    assert ("absolute", "max_false_alarms") in failed(verify(bundle, SpotRuntime()))
    with pytest.raises(EdgeError, match="N/frame"):
        spot_bundle(tmp_path / "minutes", [stills], max_false_alarms="2/min")

    unlabelled_targets = shutil.copytree(stills, tmp_path / "data")
    for path in sorted(unlabelled_targets.glob("masks/*"))[::3]:
        cv2.imwrite(str(path), np.zeros((96, 96), np.uint8))
    with pytest.raises(GateFailed, match=r"What is reachable is [\d.]+ a frame"):
        spot_bundle(tmp_path / "none", [unlabelled_targets], max_false_alarms="0/frame", min_pd=90)


@pytest.mark.parametrize(
    ("source", "contrast", "floor", "cause"),
    [
        ("stills", 1.5, "max_stray_detections", "--mean"),
        ("stills", -50, "min_miou", "--output"),
        ("clips", -50, "max_coverage", "--output"),
        ("unlabelled", -50, "max_coverage", "--output"),
        ("unlabelled", 1.5, "max_detections", "--mean"),
        ("stills", 500, "min_pd", "--mean"),
        ("unlabelled", 500, "min_pd", "detects nothing"),
    ],
)
def test_a_flooding_or_blind_model_fails_although_it_matches_its_reference(
    request, stills, few_views, tmp_path, source, contrast, floor, cause
):
    frames = (
        {"unlabelled": [stills / "images"]} if source == "unlabelled" else {"data": [request.getfixturevalue(source)]}
    )
    report = verify(spot_bundle(tmp_path / "b", **frames, model=spot_model(contrast, is_onnx=True)), SpotRuntime())
    assert ("absolute", floor) in failed(report) and cause in report.advice[0]
    assert all(scope == "absolute" for scope, _ in failed(report))


def test_a_camouflage_model_is_gated_on_its_own_measures(stills, tmp_path):
    model, graphs = spot_model(task="camouflage"), {"int8": BLIND, "fp32": {}}
    report = verify(spot_bundle(tmp_path / "b", [stills], model=model, graphs=graphs), SpotRuntime())
    assert (report.status, report.precision, report.basis.views) == ("simulated", "fp32", 1)
    assert "f_measure" in {check.name for check in report.candidates["int8"].failures}


def test_frames_that_were_trained_on_can_show_agreement_but_never_accuracy(stills, tmp_path):
    splits = load_datasets([stills])
    model = spot_model(trained_on=frozenset(training_keys(splits.train + splits.tune + splits.test)))
    with pytest.raises(EdgeError, match="trained on every"):
        spot_bundle(tmp_path / "labelled", [stills], model=model)
    report = verify(spot_bundle(tmp_path / "b", unlabelled=[stills / "images"], model=model), SpotRuntime())
    assert report.status == "simulated" and any("trained on these frames" in note for note in report.notes)


def test_with_no_labels_the_page_speaks_of_agreement_and_never_of_accuracy(stills, few_views, tmp_path):
    report = verify(spot_bundle(tmp_path / "b", unlabelled=[stills / "images"]), SpotRuntime())
    page = (tmp_path / "b/report.html").read_text()
    assert report.status == "simulated" and "Agreement with FP32" in page and "Accuracy" not in page
    assert report.hashes.graph in page and report.hashes.data in page and report.hashes.models["reference"] in page


@pytest.mark.parametrize(
    "edit",
    [
        lambda manifest: manifest.update(format=99),
        lambda manifest: manifest.update(novelty=1),
        lambda manifest: manifest["preprocessing"].update(novelty=1),
        lambda manifest: manifest["target"].update(backend="novel"),
    ],
)
def test_a_manifest_from_a_newer_release_says_to_upgrade(toy, edit):
    edit_manifest(toy, edit)
    with pytest.raises(EdgeError, match="Upgrade edge"):
        Bundle(toy)


def shifted_logit(shift):
    return lambda name, array: array + np.float32(shift) if name.endswith("bias") else array


@pytest.mark.parametrize(("shift", "expected"), [(-60, "lost"), (5.5, "false_alarms"), (np.nan, "finite")])
def test_a_spoiled_engine_fails_the_gate_and_is_refused(edge, toy, shift, expected):
    tamper(toy, "fp32", shifted_logit(shift))
    report = edge("verify", toy, "--json", code=3).json
    assert report["status"] == "failed" and expected in failed_checks(report) and report["advice"]
    with pytest.raises(GateFailed):
        Detector(toy)


def test_ruined_quantization_fails_alone_and_gives_way_to_fp32(edge, bundle):
    tamper(bundle, "int8", ruin_scales)
    assert "miou" in failed_checks(edge("verify", bundle, "--json", code=3).json)
    edit_manifest(bundle, lambda manifest: manifest["graphs"].update(fp32={}))
    report = edge("verify", bundle, "--json").json
    assert (report["status"], report["precision"], Detector(bundle).precision) == ("verified", "fp32", "fp32")


def test_a_blind_onnx_model_leaves_no_bundle(edge, stills, few_views, tmp_path):
    blind = write_toy(tmp_path / "blind.onnx", bias=-1000)
    options = ["--data", stills, "--out", tmp_path / "b", "--precision", "fp32", "--output", "logits", "--json"]
    report = edge("build", "--target", "cpu", "--onnx", blind, *options, code=3).json
    assert failed_checks(report) == {"min_pd", "min_miou"} and "--mean" in report["advice"][0]
    assert not (tmp_path / "b").exists() and (tmp_path / "b.failed/report.html").exists()


def test_latency_budgets_and_strict_mode(edge, bundle):
    assert "insufficient" in edge("verify", bundle, "--strict", code=3).error
    generous = {"lost_share": 0.6, "miou": 20, "fa": 1000, "false_alarms": 20}
    edit_manifest(bundle, lambda manifest: manifest["budgets"]["quantization"].update(generous))
    assert edge("verify", bundle, "--strict", "--json").json["evidence"] == "sufficient"
    edit_manifest(bundle, lambda manifest: manifest["budgets"].update(max_p99_ms=0.001))
    assert failed_checks(edge("verify", bundle, "--json", code=3).json) == {"max_p99_ms"}


@pytest.mark.parametrize("difference", [None, "machine", "runtime", "engine file"])
def test_an_engine_is_gated_again_unless_it_is_the_one_that_passed_here(toy, monkeypatch, capsys, difference):
    if difference == "machine":
        monkeypatch.setattr(engines, "_machine", lambda: ["another"])
    elif difference == "runtime":
        upgraded = OpenVino()
        upgraded.name += " and one"
        monkeypatch.setattr("edge.detector.runtime_for", lambda _: upgraded)
    elif difference == "engine file":
        for path in toy.glob("engines/*.engine"):
            path.write_bytes(path.read_bytes()[:-9])
    Detector(toy)
    said = capsys.readouterr().err
    assert ("Gating it first" in said, "Compiling" in said) == (bool(difference), difference not in (None, "machine"))
    Detector(toy)
    assert not capsys.readouterr().err


def test_a_changed_file_is_refused(edge, toy):
    next(toy.glob("validation/*")).write_bytes(b"x")
    assert "has changed since the build" in edge("verify", toy, code=2).error
    for graph in toy.glob("*.onnx"):
        graph.write_bytes(b"x")
    with pytest.raises(EdgeError, match="has changed since the build"):
        Detector(toy)


@pytest.mark.slow
def test_the_page_fits_a_phone_shows_each_lost_target_and_keeps_names_as_text(stills, few_views, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs Chromium")
    folder = spot_bundle(tmp_path / "b", [stills], graphs={"int8": BLIND}).folder
    name = "<script>document.title = 'ran'</script>" + "long" * 20
    edit_manifest(folder, lambda manifest: [frame.update(name=name) for frame in manifest["validation"]])
    report = verify(Bundle(folder), SpotRuntime())
    lost = sum(change.kind == "lost" for change in report.changes + report.dim_changes)
    page = (folder / "report.html").read_text()
    assert "<script>" not in page and page.count("src=") == page.count('src="data:') and "href" not in page

    # This is the same page, let to run one script of ours that says what the browser made of it.
    probe = """<script>onload = () => document.body.textContent = JSON.stringify({
        first: document.body.innerText.split("\\n")[0], text: document.querySelector("#changes").textContent,
        spill: document.documentElement.scrollWidth - innerWidth,
        broken: [...document.images].filter(image => !image.naturalWidth).length})</script>"""
    (tmp_path / "probe.html").write_text(page.replace("default-src 'none'", "script-src 'unsafe-inline'") + probe)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    flags = ["--headless", "--disable-gpu", "--disable-quic", f"--user-data-dir={tmp_path / 'profile'}", *quiet]
    flags += ["--window-size=400,800", "--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.check_output([browser, *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()], text=True)
    seen = json.loads(html.unescape(dom.split("<body>")[1].split("</body>")[0]))
    assert seen["first"].startswith("Failed") and seen["text"].count(name) == lost > 10
    assert seen["broken"] == 0 and seen["spill"] <= 0
