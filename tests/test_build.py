import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from toy_models import failed_checks, write_toy

from edge import Detector
from edge.data.datasets import load_dataset
from edge.data.demo import demo_scene
from edge.files import file_digest
from edge.metrics.tasks import TASKS
from edge.pipeline import build as pipeline


def read(folder, name="report.json"):
    return json.loads((folder / name).read_text())


def contents(folder):
    return {path: file_digest(path) for path in folder.rglob("*") if path.is_file()}


def test_the_cpu_engine_for_sirst_is_verified_in_int8_and_its_masks_agree_with_the_report(
    edge, sirst_bundle, real_data, tmp_path
):
    report, samples, task = read(sirst_bundle), load_dataset(real_data / "SIRST").test, TASKS["small-target"]
    assert (report["status"], report["precision"], report["evidence"]) == ("verified", "int8", "insufficient")
    edge("run", sirst_bundle, *(sample.image for sample in samples), "--masks", tmp_path)
    masks = [cv2.imread(str(tmp_path / sample.image.name), cv2.IMREAD_UNCHANGED) for sample in samples]
    scores = task.summary([task.score(mask / 255, s.read()[1], 0.5) for mask, s in zip(masks, samples, strict=True)])
    assert scores == pytest.approx(report["stages"]["engine"])
    assert scores["miou"] >= 74 and scores["found"] >= 105 and scores["targets"] == 109 and scores["fa"] <= 20
    in_float = {name for name, precision in report["layers"].items() if precision != "int8"}
    assert len(report["layers"]) - len(in_float) >= 21 and len(in_float) <= len(report["float_layers"])


def test_the_orin_bundle_for_sirst_passes_in_simulation_and_claims_no_speed(edge, real_data, tmp_path):
    result = edge("build", "--target", "jetson-orin", "--data", real_data / "SIRST", "--out", tmp_path / "orin")
    report = read(tmp_path / "orin")
    assert (report["status"], report["precision"], report["speed"]) == ("simulated", "int8", None)
    assert [candidate["holds_on_tune"] for candidate in report["candidates"].values()] == [True, True]
    assert "FPS" not in result.out and "edge deploy" in result.out.splitlines()[-1]
    assert "NVIDIA GPU" in edge("run", tmp_path / "orin", "frame.png", code=2).error


@pytest.mark.parametrize(("target", "status"), [("onnxruntime", "verified"), ("jetson-thor", "simulated")])
def test_other_targets_build(edge, demo_data, tmp_path, target, status):
    report = edge("build", "--target", target, "--data", demo_data, "--out", tmp_path / "b", "--json").json
    assert (report["status"], report["stages"]["engine"]["pd"] > 80) == (status, True)


def test_a_bundle_holds_no_absolute_path_and_records_its_calibration(built_bundle, demo_data):
    for name in ("manifest.json", "report.json", "report.html", "model.int8.onnx"):
        content = (built_bundle / name).read_bytes()
        assert os.fsencode(demo_data.parent) not in content and os.fsencode(sys.prefix) not in content
    manifest = read(built_bundle, "manifest.json")
    assert manifest["input_shape"] == [1, 1, 96, 96] and "*" in (built_bundle / ".gitignore").read_text()
    assert manifest["format"] == 1 and "screened" not in manifest
    assert {tile["reason"] for tile in manifest["calibration"]} == {"target", "bright", "clutter", "spread"}
    assert {tile["name"] for tile in manifest["calibration"]} <= {s.name for s in load_dataset(demo_data).train}


def test_a_repeated_build_reuses_its_stages_and_takes_its_options_from_edge_toml(
    edge, bundle, demo_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for stage in ("CheckpointModel.backend", "CheckpointModel.graph", "multiply_adds"):
        monkeypatch.setattr(f"edge.pipeline.models.{stage}", None)
    monkeypatch.setattr("edge.pipeline.graphs.choose_calibration", None)
    settings = (
        f"\ufeffdata = '{demo_data}'\r\n[build]\r\ntarget = 'cpu'\r\nout = 'bundle'\r\n[budgets]\r\nmin_pd = 61\r\n"
    )
    (tmp_path / "edge.toml").write_bytes(settings.encode())
    result = edge("build")
    assert "Reusing the INT8 graph" in result.err and "Compiling" not in result.err
    assert read(bundle, "manifest.json")["budgets"]["min_pd"] == 61


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("taregt = 'cpu'", "taregt is not an option"),
        ("out = 'x'", "out needs a command"),
        ("[budgets]\nmin_pf = 1", "min_pf"),
        ("data = 'a", "not valid TOML"),
    ],
)
def test_a_fault_in_edge_toml_is_named(edge, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edge.toml").write_text(text)
    assert message in edge("doctor", code=2).error


def test_keep_prunes_as_a_cached_stage_and_gates_against_the_parent(edge, demo_data, tmp_path):
    options = ["--keep", 0.4, "--steps", 2, "--precision", "fp32", "--out", tmp_path / "b", "--json"]
    first = edge("build", "--target", "cpu", "--data", demo_data, *options, code=3)  # two steps mend nothing
    assert list(first.json["stages"]) == ["reference", "pruned", "engine"]
    assert any("Raise --keep" in line for line in first.json["advice"])
    models = read(tmp_path / "b.failed", "manifest.json")["models"]
    assert models["pruned"]["multiply_adds"] <= 0.4 * models["reference"]["multiply_adds"]
    assert "Reusing the pruned" in edge("build", "--target", "cpu", "--data", demo_data, *options, code=3).err


def test_with_no_data_everything_says_demo_data_and_deploy_refuses(edge, tmp_path):
    out = tmp_path / "b"
    assert "demo data" in edge("build", "--target", "cpu", "--out", out).out  # the README's first command
    assert "demo data" in (out / "report.html").read_text()
    assert "demo data" in edge("bench", out, "--duration", 0.1).err
    assert "--allow-demo" in edge("deploy", out, "--archive", tmp_path / "a.tar", code=2).error


def test_unlabelled_frames_alone_gate_on_agreement(edge, demo_data, tmp_path):
    result = edge("build", "--target", "cpu", "--unlabelled", demo_data / "images", "--out", tmp_path / "b")
    report = read(tmp_path / "b")
    assert report["data"]["kind"] == "unlabelled" and "agreement with the FP32 reference" in result.out
    assert report["stages"]["reference"]["miou"] == 100 and report["stages"]["engine"]["targets"] > 5


def test_unlabelled_recordings_beside_labelled_data_are_checked_unless_they_calibrated(edge, demo_data, tmp_path):
    for clip in range(4):
        np.save(tmp_path / f"clip{clip}.npy", [demo_scene(900 + 10 * clip + n, 96, 96)[0] for n in range(5)])
    toy = write_toy(tmp_path / "toy.onnx")
    options = ["--data", demo_data, "--unlabelled", tmp_path, "--out", tmp_path / "b", "--json"]
    report = edge("build", "--target", "cpu", "--onnx", toy, "--fit", "native", *options).json
    manifest = read(tmp_path / "b", "manifest.json")
    checked = {frame["name"].split("#")[0] for frame in manifest["validation"] if frame["role"] == "unlabelled"}
    calibrated = {tile["name"].split("#")[0] for tile in manifest["calibration"] if "#" in tile["name"]}
    assert (len(checked), len(calibrated - checked)) == (1, 3)
    assert "quantization, unlabelled" in {check["scope"] for check in report["checks"]}


def test_frames_that_the_model_trained_on_are_not_counted(edge, real_data, demo_data, tmp_path):
    data, seen = shutil.copytree(demo_data, tmp_path / "data"), load_dataset(real_data / "SIRST").train[0]
    shutil.copy(seen.image, data / "images/scene40.png")
    shutil.copy(seen.mask, data / "masks/scene40.png")
    options = ["--size", "96x96", "--precision", "fp32", "--out", tmp_path / "b", "--json"]
    report = edge("build", "--target", "cpu", "--data", data, *options).json
    assert (report["frames"]["test"], report["data"]["left_out"]) == (23, 1)


def test_a_failed_build_leaves_the_previous_bundle_as_it_was(edge, bundle, demo_data):
    before = contents(bundle)
    result = edge("build", "--target", "cpu", "--data", demo_data, "--min-fps", 1e6, "--out", bundle, code=3)
    assert contents(bundle) == before and "too slow" in result.out
    assert failed_checks(read(bundle.with_name("bundle.failed"))) == {"min_fps"}


@pytest.mark.parametrize("moment", ["verify", "swap"])
def test_an_interrupted_build_leaves_the_previous_bundle_as_it_was(edge, bundle, demo_data, monkeypatch, moment):
    before, rename = contents(bundle), type(bundle).rename

    def interrupt(*_):
        raise KeyboardInterrupt

    if moment == "verify":
        monkeypatch.setattr(pipeline, "verify", interrupt)
    else:
        monkeypatch.setattr(type(bundle), "rename", lambda a, b: interrupt() if a.suffix == ".draft" else rename(a, b))
    edge("build", "--target", "cpu", "--data", demo_data, "--out", bundle, code=130)
    assert contents(bundle) == before and [path for path in bundle.parent.iterdir() if path.is_dir()] == [bundle]


def test_out_never_replaces_what_is_not_a_bundle(edge, bundle, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/manifest.json").write_text('{"name": "a web app"}')
    (bundle / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    assert "is not a bundle" in edge("build", "--target", "cpu", "--out", tmp_path / "site", code=2).error
    assert "notes.txt is not part of the bundle" in edge("build", "--target", "cpu", "--out", bundle, code=2).error
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "tpu"], "jetson-orin"),
        (["--target", "cpu", "--precision", "fp16"], "--precision int8 or fp32"),
        (["--target", "cpu", "--size", "9000x9000"], "--size must be"),
        (["--target", "cpu", "--budget", "quantization.miuo=1"], "miuo"),
        (["--target", "cpu", "--mean", "0.5"], "--onnx"),
        (["--target", "cpu", "--window", "9:1"], "low end"),
    ],
)
def test_bad_options_are_named(edge, demo_data, tmp_path, options, message):
    assert message in edge("build", *options, "--data", demo_data, "--out", tmp_path / "b", code=2).error


def test_an_unreadable_image_stops_the_build_by_name(edge, demo_data, tmp_path):
    data = shutil.copytree(demo_data, tmp_path / "data")
    (data / "images/scene5.png").write_text("not a picture")
    error = edge("build", "--target", "cpu", "--data", data, "--out", tmp_path / "b", code=2).error
    assert "scene5.png is not a readable image. Replace or remove it." in error


def test_telemetry_is_off_in_all_three_libraries():
    check = (
        "import edge, os, openvino_telemetry as t, nncf.telemetry.wrapper as n;"
        "assert t.Telemetry.opted_out_by_env();"
        "assert isinstance(n.telemetry, n.NNCFTelemetryStub) and os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    )
    bare = {name: value for name, value in os.environ.items() if "CI" not in name and "TELEMETRY" not in name}
    subprocess.run([sys.executable, "-c", check], check=True, env=bare)


@pytest.mark.parametrize(("version", "side"), [(1, 48), (2, 128)])
def test_a_bundle_of_each_format_still_verifies_and_detects(tmp_path, request, version, side):
    detector = Detector(shutil.copytree(request.path.parent / f"formats/bundle-{version}", tmp_path / "old"))
    frame, truth = demo_scene(3, side, side)
    assert detector.bundle.manifest.format == version and detector(frame).mask[truth].mean() > 0.5
