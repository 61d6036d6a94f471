import dataclasses
import html
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from toy_models import edit_manifest, failed_checks, ruin_scales, tamper, write_toy

from edge import Detector
from edge.bundle import engines
from edge.errors import EdgeError, GateFailed
from edge.gate.trial import Trial
from edge.metrics.budgets import Budgets
from edge.metrics.tasks import TASKS
from edge.quantize import quantizer as quantize
from edge.runtime.open_vino import OpenVino

TASK = TASKS["small-target"]


def scores(count, missed=(), alarms=()):
    """For frames of a million pixels' worth in all, each with one large target."""
    truth = np.zeros((50, 50), bool)
    truth[5:25, 5:25] = True
    hit, alarmed = truth.astype(np.float32), truth.astype(np.float32)
    alarmed[40, 40] = 1
    kinds = [TASK.score(probability, truth, 0.5) for probability in (hit, 0 * hit, alarmed)]
    return [kinds[1 if n in missed else 2 if n in alarms else 0] for n in range(count)]


def failures(**stages):
    return {(check.scope, check.name) for check in Trial(TASK, stages).checks(Budgets()) if not check.passed}


@pytest.mark.parametrize(("count", "allowed"), [(50, 1), (400, 4)])
def test_one_percent_of_targets_may_be_lost_and_at_least_one(count, allowed):
    for lost in (allowed, allowed + 1):
        failed = failures(reference=scores(count), engine=scores(count, missed=range(lost)))
        assert (("quantization", "lost") in failed) == (lost > allowed)


def test_gains_do_not_offset_losses():
    assert failures(reference=scores(50, missed=(0, 1)), engine=scores(50, missed=(2, 3))) == {("quantization", "lost")}


@pytest.mark.parametrize(("alarms", "failed"), [(3, set()), (4, {"false_alarms"}), (6, {"false_alarms", "fa"})])
def test_false_alarms_are_budgeted_by_number_and_by_area(alarms, failed):
    assert {name for _, name in failures(reference=scores(400), engine=scores(400, alarms=range(alarms)))} == failed


def test_pruning_is_judged_in_total_and_quantization_against_the_pruned_weights():
    worse = scores(400, missed=range(9))
    assert failures(reference=scores(400), pruned=worse, engine=worse) == {("total", "lost"), ("total", "miou")}


def shifted_logit(shift):
    return lambda name, array: array + np.float32(shift) if name.endswith("logit.bias") else array


@pytest.mark.parametrize(
    ("precision", "change", "expected"),
    [
        ("int8", ruin_scales, "miou"),
        ("fp32", shifted_logit(-60), "lost"),
        ("fp32", shifted_logit(14), "false_alarms"),
        ("fp32", shifted_logit(np.nan), "finite"),
    ],
    ids=["ruined quantization", "drops targets", "adds false alarms", "NaN"],
)
def test_a_spoiled_engine_fails_the_gate_and_is_refused(edge, bundle, precision, change, expected):
    tamper(bundle, precision, change)
    report = edge("verify", bundle, "--json", code=3).json
    assert report["status"] == "failed" and expected in failed_checks(report) and report["advice"]
    with pytest.raises(GateFailed):
        Detector(bundle)


def test_a_blind_model_fails_although_it_matches_its_reference(edge, demo_data, tmp_path):
    blind = write_toy(tmp_path / "blind.onnx", bias=-1000)
    options = ["--data", demo_data, "--out", tmp_path / "b", "--json"]
    report = edge("build", "--target", "cpu", "--onnx", blind, *options, code=3).json
    assert failed_checks(report) == {"min_pd"} and "preprocessing options are probably wrong" in report["advice"][0]
    assert not (tmp_path / "b").exists() and (tmp_path / "b.failed/model.int8.onnx").exists()


def test_an_fp16_overflow_is_kept_in_fp32_and_would_otherwise_fail_the_gate(edge, demo_data, tmp_path, monkeypatch):
    hot = write_toy(tmp_path / "hot.onnx", gain=3e5)
    command = ["build", "--target", "jetson-orin", "--onnx", hot, "--fit", "native", "--precision", "fp16"]
    command += ["--data", demo_data, "--out", tmp_path / "b", "--json"]
    assert "too near FP16's limit" in edge(*command).json["float_layers"]["mix"]
    monkeypatch.setenv("EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(quantize, "fp32_nodes", lambda *_: {"contrast": "its weights would not fit"})
    assert "finite" in failed_checks(edge(*command, code=3).json)


def test_the_layer_that_spoils_int8_is_found_and_kept_in_float(edge, demo_data, tmp_path, monkeypatch):
    calibrate = quantize.calibrate

    def spoiled(*arguments):
        scales = calibrate(*arguments)
        return scales | {"mix": dataclasses.replace(scales["mix"], input_scale=0.5)}

    monkeypatch.setenv("EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(quantize, "calibrate", spoiled)
    options = ["--fit", "native", "--precision", "int8", "--budget", "quantization.miou=5", "--json"]
    toy, out = write_toy(tmp_path / "toy.onnx"), tmp_path / "b"
    report = edge("build", "--target", "cpu", "--onnx", toy, "--data", demo_data, "--out", out, *options).json
    assert [name for name, reason in report["float_layers"].items() if "misses the budget" in reason] == ["mix"]


def test_the_faster_graph_is_kept_only_if_it_holds_on_the_tune_frames(edge, bundle):
    tamper(bundle, "int8", ruin_scales)
    edit_manifest(bundle, lambda manifest: manifest["graphs"].update(fp32={}))
    report = edge("verify", bundle, "--json").json
    assert (report["status"], report["precision"]) == ("verified", "fp32")
    assert Detector(bundle).precision == "fp32"


def test_int8_is_passed_over_where_it_is_slower(edge, bundle, monkeypatch):
    monkeypatch.setattr("edge.gate.verify.race", lambda *_: [9.0, 2.0])
    assert edge("verify", bundle, "--json").json["precision"] == "fp32"


def test_latency_budgets_and_strict_mode(edge, bundle):
    assert "insufficient" in edge("verify", bundle, "--strict", code=3).error
    edit_manifest(bundle, lambda manifest: manifest["budgets"]["quantization"].update(lost_share=0.5, miou=20))
    assert edge("verify", bundle, "--strict", "--json").json["evidence"] == "sufficient"
    edit_manifest(bundle, lambda manifest: manifest["budgets"].update(max_p99_ms=0.001))
    assert failed_checks(edge("verify", bundle, "--json", code=3).json) == {"max_p99_ms"}


@pytest.mark.parametrize("difference", [None, "machine", "runtime", "engine file"])
def test_an_engine_is_gated_again_unless_it_is_the_one_that_passed_here(bundle, monkeypatch, capsys, difference):
    if difference == "machine":
        monkeypatch.setattr(engines, "_machine", lambda: ["another"])
    elif difference == "runtime":
        upgraded = OpenVino()
        upgraded.name += " and one"
        monkeypatch.setattr("edge.detector.runtime_for", lambda _: upgraded)
    elif difference == "engine file":
        for path in bundle.glob("engines/*.engine"):
            path.write_bytes(path.read_bytes()[:-9])
    Detector(bundle)
    said = capsys.readouterr().err
    assert ("Gating it first" in said, "Compiling" in said) == (bool(difference), difference not in (None, "machine"))
    Detector(bundle)
    assert not capsys.readouterr().err


def test_a_changed_file_is_refused(edge, bundle):
    next(bundle.glob("validation/*")).write_bytes(b"x")
    assert "has changed since the build" in edge("verify", bundle, code=2).error
    for graph in bundle.glob("*.onnx"):
        graph.write_bytes(b"x")
    with pytest.raises(EdgeError, match="has changed since the build"):
        Detector(bundle)


def test_the_page_shows_each_lost_target_in_a_browser_and_names_stay_text(edge, bundle, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs Chromium")
    tamper(bundle, "fp32", shifted_logit(-60))
    hostile = "<script>document.title = 'ran'</script>.png"
    edit_manifest(bundle, lambda manifest: [frame.update(name=hostile) for frame in manifest["validation"]])
    lost = sum(change["kind"] == "lost" for change in edge("verify", bundle, "--json", code=3).json["changes"])
    page = (bundle / "report.html").read_text()
    assert "<script>" not in page and page.count("src=") == page.count('src="data:') and "href" not in page

    # The same page, let to run one script of ours that says what the browser made of it.
    probe = """<script>onload = () => document.body.textContent = JSON.stringify({
        first: document.body.innerText.split("\\n")[0], text: document.querySelector("#changes").innerText,
        drawn: [...document.images].filter(image => image.naturalWidth && image.width > 100).length})</script>"""
    (tmp_path / "probe.html").write_text(page.replace("default-src 'none'", "script-src 'unsafe-inline'") + probe)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    flags = ["--headless", "--disable-gpu", "--disable-quic", f"--user-data-dir={tmp_path / 'profile'}", *quiet]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.check_output([browser, *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()], text=True)
    seen = json.loads(html.unescape(dom.split("<body>")[1].split("</body>")[0]))
    assert seen["first"].startswith("Failed") and seen["text"].count(hostile) == lost > 10
    assert seen["drawn"] == 4 * lost + 1
