import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from toy_models import failed_checks, write_toy

from edge import Detector, EdgeError, api
from edge.data.datasets import load_datasets
from edge.data.demo import demo_clip, demo_scene, write_demo, write_demo_clip
from edge.files import file_digest
from edge.gate.judge import Judge
from edge.pipeline import build as pipeline
from edge.pipeline.cache import cache_path, cached
from edge.pipeline.loading import load_model
from edge.pipeline.preview import preview
from edge.quantize import quantizer
from edge.quantize.qdq import Range
from edge.runtime import timing


def read(folder, name="report.json"):
    return json.loads((folder / name).read_text())


def contents(folder):
    return {path: file_digest(path) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """These are the options of a quick build."""
    folder = tmp_path_factory.mktemp("toy")
    data = write_demo(folder / "scenes", (4, 4, 6), (48, 48))
    return {"onnx": write_toy(folder / "toy.onnx"), "fit": "native", "data": data}


@pytest.fixture(autouse=True)
def few_views(monkeypatch):
    monkeypatch.setattr("edge.pipeline.baselines.MOST_VIEWS", 3)


def as_options(settings):
    return [part for name, value in settings.items() for part in (f"--{name}", value)]


@pytest.mark.slow
def test_the_cpu_engine_for_sirst_is_verified_in_int8(sirst_bundle):
    report = read(sirst_bundle)
    assert (report["status"], report["precision"]) == ("verified", "int8")
    scores = report["stages"]["engine"]
    assert scores["miou"] >= 78 and scores["found"] >= 105 and scores["targets"] == 109
    assert report["multiply_add_shares"]["int8"] > 80


@pytest.mark.slow
def test_the_orin_bundle_for_sirst_passes_in_simulation_and_claims_no_speed(edge, real_data, tmp_path):
    result = edge("build", "--target", "jetson-orin", "--data", real_data / "SIRST", "--out", tmp_path / "orin")
    report = read(tmp_path / "orin")
    assert (report["status"], report["precision"], report["speed"]) == ("simulated", "int8", None)
    assert report["multiply_add_shares"]["int8"] > 80 and "edge deploy" in result.out


def test_a_bundle_holds_no_absolute_path_and_records_its_calibration(built_bundle, demo_data):
    for name in ("manifest.json", "report.json", "report.html", "model.int8.onnx"):
        content = (built_bundle / name).read_bytes()
        assert os.fsencode(demo_data.parent) not in content and os.fsencode(sys.prefix) not in content
    manifest = read(built_bundle, "manifest.json")
    assert manifest["input_shape"][2:] == [96, 96] and "*" in (built_bundle / ".gitignore").read_text()
    assert {tile["reason"] for tile in manifest["calibration"]} > {"target", "bright", "clutter", "spread"}
    assert {tile["name"] for tile in manifest["calibration"]} <= {s.name for s in load_datasets([demo_data]).train}


def test_a_bundles_own_fp32_graph_loads_with_its_preprocessing(built_bundle):
    model, original = load_model(built_bundle / "model.fp32.onnx"), load_model("cfgmnet-edge", frame_size=(96, 96))
    assert model.preprocessing == original.preprocessing
    frame = demo_scene(3, 96, 96)[0]
    np.testing.assert_allclose(model.predictor().probability(frame), original.predictor().probability(frame), atol=1e-3)


def test_a_repeated_build_reuses_its_stages_and_takes_its_options_from_edge_toml(
    edge, bundle, demo_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for stage in ("CheckpointModel.backend", "CheckpointModel.graph", "multiply_adds"):
        monkeypatch.setattr(f"edge.pipeline.checkpoint_model.{stage}", None)
    monkeypatch.setattr("edge.pipeline.graphs.choose_tiles", None)
    settings = (
        f"\ufeffdata = '{demo_data}'\r\n[build]\r\ntarget = 'cpu'\r\nout = 'bundle'\r\n[budgets]\r\nmin_pd = 51\r\n"
    )
    (tmp_path / "edge.toml").write_bytes(settings.encode())
    result = edge("build")
    assert "Reusing the graphs" in result.err and "Compiling" not in result.err
    assert read(bundle, "manifest.json")["budgets"]["min_pd"] == 51


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b[:5], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_damaged_cache_entry_is_computed_again(damage):
    assert cached("test", 1, lambda: b"result") == cached("test", 1, None) == b"result"
    path = cache_path("test", 1)
    path.write_bytes(damage(path.read_bytes()))
    assert cached("test", 1, lambda: b"result") == b"result"


def test_any_change_to_the_source_changes_every_cache_key(tmp_path, monkeypatch):
    from edge.pipeline import cache

    (tmp_path / "pipeline").mkdir()
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "pipeline/cache.py"))
    monkeypatch.setattr(cache, "source_digest", cache.source_digest.__wrapped__)
    before = cache_path("test", 1)
    (tmp_path / "moved/deeper").mkdir(parents=True)
    (tmp_path / "moved/deeper/tiling.py").write_text("OVERLAP = 16")
    assert cache_path("test", 1) != before


def test_each_graph_is_scored_on_each_frame_once(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_CACHE", str(tmp_path / "cache"))
    trial, roles = Judge.trial, Counter()
    monkeypatch.setattr(Judge, "trial", lambda *parts: roles.update(parts[2:3]) or trial(*parts))
    report, _ = api.build("jetson-orin", out=tmp_path / "b", budgets={"quantization": {"miou": 9}}, **toy)
    assert (report.precision, list(report.candidates), roles) == (
        "int8",
        ["int8", "fp16", "fp32"],
        {"tune": 1, "test": 1},
    )


def test_what_would_overflow_fp16_stays_fp32(toy, tmp_path):
    hot = toy | {"onnx": write_toy(tmp_path / "hot.onnx", gain=3e5)}
    report, _ = api.build("jetson-orin", precision="fp16", out=tmp_path / "b", **hot)
    assert report.status == "simulated" and "too near FP16's limit" in report.float_layers["mix"]


def test_auto_ends_in_fp32_when_nothing_faster_passes(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(quantizer, "fp32_nodes", lambda *_: {"contrast": "its weights would not fit"})
    report, _ = api.build(
        "jetson-orin", out=tmp_path / "b", **toy | {"onnx": write_toy(tmp_path / "hot.onnx", gain=3e5)}
    )
    assert (report.status, report.precision) == ("simulated", "fp32")
    assert "finite" in {check.name for check in report.candidates["fp16"].failures}


def test_the_layer_that_spoils_int8_is_found_and_kept_in_float(toy, tmp_path, monkeypatch):
    calibrate = quantizer.calibrate

    def spoiled(*arguments):
        scales = calibrate(*arguments)
        return scales | {"mix": replace(scales["mix"], input_range=Range(128, is_unsigned=True))}

    monkeypatch.setenv("EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(quantizer, "calibrate", spoiled)
    report, bundle = api.build(
        "cpu", precision="int8", budgets={"quantization": {"miou": 5}}, out=tmp_path / "b", **toy
    )
    assert [name for name, reason in report.float_layers.items() if "tune frames" in reason] == ["mix"]
    assert report.status == "verified" and "1 more layer stays in float" in (bundle / "report.html").read_text()


@pytest.mark.slow
def test_a_build_takes_video_with_boxes_and_a_limit_on_false_alarms(edge, tmp_path):
    for number in range(3):
        write_demo_clip(tmp_path / f"clips/{number}.mkv", demo_clip(34, 96, 96, number))
    (tmp_path / "sky").mkdir()
    np.save(tmp_path / "sky/empty.npy", np.full((200, 300), 90, np.uint8))
    options = ["--data", tmp_path / "clips", "--empty", tmp_path / "sky", "--max-false-alarms", "0.5/frame"]
    report = edge("build", "--target", "cpu", *options, "--out", tmp_path / "b", "--json").json
    assert report["status"] == "verified" and report["stages"]["engine"]["miou"] is None
    detector = Detector(tmp_path / "b")
    assert detector.threshold == report["operating_point"]["threshold"] and detector.preprocessing.size == (96, 96)


@pytest.mark.slow
def test_keep_prunes_as_a_cached_stage_and_gates_against_the_parent(toy, tmp_path, capsys):
    options = {"data": toy["data"], "keep": 0.4, "steps": 2, "precision": "fp32", "out": tmp_path / "b"}
    report, bundle = api.build("cpu", **options)
    models = read(bundle, "manifest.json")["models"]
    assert list(report.stages) == ["reference", "pruned", "engine"]
    assert models["pruned"]["multiply_adds"] <= 0.5 * models["reference"]["multiply_adds"]
    assert "Reusing the pruned" not in capsys.readouterr().err
    api.build("cpu", **options)
    assert "Reusing the pruned" in capsys.readouterr().err


@pytest.mark.slow
def test_with_no_data_everything_says_demo_data_and_deploy_refuses(edge, tmp_path):
    out = tmp_path / "b"
    assert "demo data" in edge("build", "--target", "cpu", "--out", out).out
    assert "demo data" in (out / "report.html").read_text()
    assert "demo data" in edge("bench", out, "--duration", 0.1).err
    assert "--allow-demo" in edge("deploy", out, "--archive", tmp_path / "a.tar", code=2).error


def test_unlabelled_frames_alone_gate_on_agreement(toy, tmp_path):
    report, _ = api.build("cpu", out=tmp_path / "b", **toy | {"data": (), "unlabelled": toy["data"] / "images"})
    assert (report.status, report.data.kind) == ("verified", "unlabelled") and report.stages["engine"]["targets"] > 1


def test_unlabelled_recordings_beside_labelled_data_are_checked_unless_they_calibrated(toy, tmp_path):
    for clip in range(4):
        np.save(tmp_path / f"clip{clip}.npy", [demo_scene(900 + 10 * clip + n, 48, 48)[0] for n in range(5)])
    report, bundle = api.build("cpu", unlabelled=tmp_path, out=tmp_path / "b", **toy)
    manifest = read(bundle, "manifest.json")
    checked = {frame["name"].split("#")[0] for frame in manifest["validation"] if frame["role"] == "unlabelled"}
    calibrated = {tile["name"].split("#")[0] for tile in manifest["calibration"] if "#" in tile["name"]}
    assert (len(checked), len(calibrated - checked)) == (1, 3)
    assert "quantization, unlabelled" in {check.scope for check in report.checks}


@pytest.mark.slow
def test_frames_that_the_model_trained_on_are_not_counted(real_data, toy, tmp_path):
    data, seen = shutil.copytree(toy["data"], tmp_path / "data"), load_datasets([real_data / "SIRST"]).train[0]
    replaced = load_datasets([data]).test[0]
    shutil.copy(seen.image, replaced.image)
    shutil.copy(seen.mask, replaced.mask)
    report, _ = api.build("cpu", data=data, size=(96, 96), precision="fp32", out=tmp_path / "b")
    assert (report.frames["test"], report.data.left_out) == (5, 1)


def test_a_build_that_fails_or_is_interrupted_leaves_the_previous_bundle_as_it_was(edge, toy, tmp_path, monkeypatch):
    _, bundle = api.build("cpu", out=tmp_path / "b", **toy)
    before, command = contents(bundle), ["build", "--target", "cpu", *as_options(toy), "--out", bundle]
    edge(*command, "--min-fps", 1e9, code=3)
    assert contents(bundle) == before and failed_checks(read(tmp_path / "b.failed")) == {"min_fps"}

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "verify", interrupt)
        edge(*command, code=130)
    assert contents(bundle) == before
    edge(*command)
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, "jetson-orin"),
        ({"precision": "fp16"}, "--precision int8 or fp32"),
        ({"size": (9000, 9000)}, "--size must be"),
        ({"budgets": {"quantization": {"miuo": 1}}}, "miuo: there is no such key .the keys are miou"),
        ({"onnx": None}, "--fit describes an --onnx model"),
        ({"checkpoint": "cfgmnet-edge"}, "neither --checkpoint nor --keep"),
        ({"window": (9, 1)}, "low end"),
        ({"threshold": 0.4, "max_false_alarms": "1/frame"}, "leave --threshold out"),
    ],
)
def test_bad_options_are_named(toy, tmp_path, options, message):
    with pytest.raises(EdgeError, match=message):
        api.build(**{"target": "cpu", "out": tmp_path / "b"} | toy | options)


def test_an_unreadable_image_stops_the_build_by_name(toy, tmp_path):
    data = shutil.copytree(toy["data"], tmp_path / "data")
    (data / "images/scene5.png").write_text("not a picture")
    with pytest.raises(EdgeError, match=r"scene5\.png is not a readable image"):
        api.build("cpu", out=tmp_path / "b", **toy | {"data": data})


def test_a_preview_equals_the_checkpoint_and_its_engine_is_cached(monkeypatch, capsys):
    frame = demo_scene(3, 90, 70)[0]
    expected = load_model("cfgmnet-edge", frame_size=(90, 70)).predictor()(frame)
    preview("cfgmnet-edge", (90, 70))
    monkeypatch.setattr("edge.pipeline.preview.load_model", None)
    detector = preview("cfgmnet-edge", (90, 70))
    assert detector.preprocessing.size == (96, 80) and capsys.readouterr().err.count("not been gated") == 2
    assert expected.detections and np.abs(detector(frame).probability - expected.probability).max() < 1e-3


def test_a_jetson_bundle_is_previewed_in_simulation_and_stays_unverified(toy, tmp_path, capsys):
    _, bundle = api.build("jetson-orin", out=tmp_path / "b", **toy)
    before, (frame, truth) = contents(bundle), demo_scene(3, 48, 48)
    assert preview(bundle, (48, 48))(frame).mask[truth].mean() > 0.5
    assert "engine is simulated" in capsys.readouterr().err and contents(bundle) == before


@pytest.mark.slow
def test_telemetry_is_off_in_all_three_libraries():
    check = (
        "import edge, os, openvino_telemetry as t, nncf.telemetry.wrapper as n;"
        "assert t.Telemetry.opted_out_by_env();"
        "assert isinstance(n.telemetry, n.NNCFTelemetryStub) and os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    )
    bare = {name: value for name, value in os.environ.items() if "CI" not in name and "TELEMETRY" not in name}
    subprocess.run([sys.executable, "-c", check], check=True, env=bare)


@pytest.mark.parametrize(("version", "side"), [(1, 48), (2, 128), (3, 64)])
def test_a_bundle_of_each_format_still_verifies_and_detects(tmp_path, request, version, side):
    detector = Detector(shutil.copytree(request.path.parent / f"formats/bundle-{version}", tmp_path / "old"))
    frame, truth = demo_scene(3, side, side)
    assert detector.bundle.manifest.format == version and detector(frame).mask[truth].mean() > 0.5


def test_a_screened_bundle_of_format_2_is_also_timed_on_its_slowest_path(edge, tmp_path, request):
    bundle = shutil.copytree(request.path.parent / "formats/bundle-2", tmp_path / "old")
    assert edge("bench", bundle, "--duration", 0.1, "--json").json["worst_case"]["runs"] > 0
    backend = Detector(bundle).backend
    backend.input[...] = 0
    assert not backend.infer().all()  # The screen leaves most cells out, at exactly 0.
    assert timing._WholeFrames(backend).infer().reshape(8, 16, 8, 16).any((1, 3)).all()
