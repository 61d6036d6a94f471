import json
import shutil
from functools import cache

import cv2
import numpy as np
import onnx
import openvino
import pytest
import torch

from edge import catalog
from edge.data.demo import demo_scene
from edge.graph.edit import serialized, weights
from edge.graph.export import export
from edge.graph.screening import screened, unscreened, with_cell_scores
from edge.graph.tail import find_tail
from edge.graph.windows import CELL
from edge.quantize.calibration import CalibrationRecipe
from edge.quantize.qdq import LayerScales, with_int8
from edge.quantize.quantizer import Quantizer
from edge.quantize.ranges import weighted_layers
from edge.quantize.screen import can_screen, screen_level
from edge.runtime.backend import WHOLE_FRAME_MARK
from edge.runtime.onnx_runtime import OnnxRuntime
from edge.runtime.open_vino import SETTINGS, OpenVino, weighted_precisions
from edge.runtime.predictor import Predictor
from edge.settings import changed
from edge.targets import Target
from edge.training.checkpoint import Checkpoint

HEIGHT, WIDTH = 176, 384  # 264 cells, so batches of 4, 8 and 16
CHECKPOINT = Checkpoint.load("cfgmnet-edge")


def as_input(frame):
    return CHECKPOINT.recipe.preprocessing.normalize(frame)[None]


def sky_with(spots):
    glow = np.zeros((HEIGHT, WIDTH), np.float32)
    for row, column in spots:
        glow[row, column] = 700
    sky = np.random.default_rng(0).normal(70, 1.5, glow.shape)
    return as_input((sky + cv2.GaussianBlur(glow, (0, 0), 1.0, borderType=cv2.BORDER_CONSTANT)).astype(np.uint8))


def by_cell(probability):
    return probability.reshape(-1, CELL, probability.shape[-1] // CELL, CELL).swapaxes(1, 2).reshape(-1, CELL**2)


@pytest.fixture(scope="module")
def model():
    return export(CHECKPOINT.network, (1, HEIGHT, WIDTH), screen=True)


@pytest.fixture(scope="module")
def graphs_for(model):
    """Screened, then not: the second is what a build falls back on when the first misses a budget."""

    @cache
    def make(target):
        tiles, tried = [sky_with([(40, 40)]), as_input(demo_scene(2, WIDTH, HEIGHT)[0])], []
        recipe = catalog.load(CalibrationRecipe, "calibration", "default")
        quantizer = Quantizer(model, catalog.load(Target, "targets", target), tiles, recipe)
        assert not quantizer.graph("int8", lambda graph: tried.append(graph) or len(tried) == 2, None).is_screened
        return tried

    return make


@pytest.mark.parametrize(("target", "runtime"), [("cpu", OpenVino()), ("onnxruntime", OnnxRuntime())])
def test_every_branch_gives_the_whole_frames_probabilities_around_every_target(graphs_for, target, runtime):
    int8_graphs = graphs_for(target)
    onnx.checker.check_model(onnx.load_from_string(int8_graphs[0]), full_check=True)
    fast, whole = (runtime.load(runtime.compile(graph)) for graph in int8_graphs)
    corners, on_seams = [(2, 2), (HEIGHT - 3, WIDTH - 3), (2, WIDTH - 3), (HEIGHT - 3, 2)], [(64, 96), (111, 223)]
    crowd = [(row, column) for row in range(20, HEIGHT, 45) for column in range(20, WIDTH, 45)]
    computed = []
    for spots in (corners[:2], on_seams, corners + on_seams, crowd):
        fast.input[...] = whole.input[...] = sky_with(spots)
        ours, exact = by_cell(fast.infer()), by_cell(whole.infer())
        computed.append((is_computed := ours.any(1)).sum())
        np.testing.assert_allclose(ours[is_computed], exact[is_computed], rtol=1e-4)
        assert exact[~is_computed].max(initial=0) < 1e-3 and (exact.max(1) > 0.5).sum() >= len(spots)
    assert computed == [4, 8, 16, len(ours)]
    fast.input[...] = sky_with([])
    fast.input.flat[0] = WHOLE_FRAME_MARK
    assert by_cell(fast.infer()).any(1).all()


@pytest.mark.parametrize("side", ["else_branch", "then_branch"], ids=["windows", "whole frame"])
def test_openvino_runs_the_layers_of_a_branch_in_int8(graphs_for, side):
    """It tells no precision inside a branch, so the branch becomes a graph of its own."""
    proto = onnx.load_from_string(graphs_for("cpu")[0])
    body = root = proto.graph
    while body.node[-1].op_type == "If":
        body = onnx.helper.get_node_attr_value(body.node[-1], side)
    read = {name for node in body.node for name in node.input} & {name for node in root.node for name in node.output}
    body.input.extend(value for value in root.value_info if value.name in read)
    body.initializer.extend(root.initializer)
    alone = onnx.helper.make_model(body, opset_imports=proto.opset_import).SerializeToString()
    layers = weighted_precisions(openvino.compile_model(openvino.Core().read_model(alone), "CPU", SETTINGS))
    assert list(layers.values()) == ["int8"] * 9


@pytest.mark.parametrize("seed", range(4))
def test_screening_is_exact_whichever_layers_the_search_leaves_in_float(model, seed):
    random, frame, scales = np.random.default_rng(seed), sky_with([(64, 96)]), {}
    for layer in weighted_layers(model):
        if layer.name.startswith(("encoder.2", "encoder.3", "auxiliary", "decoder.2", "decoder.1", "mask")):
            kernel = weights(layer)
            if random.random() < 0.5:
                scales[layer.name] = LayerScales(0.25, True, np.abs(kernel).max((1, 2, 3)) / 64, kernel)
    mixed, runtime, results = with_int8(model, scales, for_tensorrt=False), OpenVino(), []
    for graph in (screened(with_cell_scores(mixed), -5, for_openvino=True), unscreened(mixed)):
        backend = runtime.load(runtime.compile(serialized(graph)))
        backend.input[...] = frame
        results.append(backend.infer().copy())
    assert results[1].max() > 0.5 and (results[0] == 0).mean() > 0.9
    np.testing.assert_allclose(*results, atol=1e-3)


def test_windows_are_no_wider_than_they_must_be(model):
    assert sorted(set(find_tail(model.graph).margins.values())) == [6, 12]


def test_the_level_follows_a_screen_that_is_hard_of_hearing_and_gives_up_on_an_untrained_one(model):
    def with_screen(gain, offset):
        network = Checkpoint.load("cfgmnet-edge").network
        with torch.no_grad():
            network.auxiliary["3"].weight.mul_(gain)
            network.auxiliary["3"].bias.mul_(gain).add_(offset)
        return export(network, (1, HEIGHT, WIDTH), screen=True)

    tiles = [sky_with([(40, 40)]), sky_with([])]
    assert screen_level(model, tiles, 0.5) == -5 and screen_level(model, tiles, 0.1) == pytest.approx(-5 - np.log(9))
    assert screen_level(with_screen(1, -40), tiles, 0.5) < -20
    assert screen_level(with_screen(0, -4), tiles, 0.5) is None


def test_a_small_frame_or_attention_over_the_finest_levels_rules_screening_out(model):
    attentive = changed(CHECKPOINT.recipe, {"network": {"widths": {"decoder1_squeeze": 4}}})
    assert can_screen(model.graph)
    assert not can_screen(export(CHECKPOINT.network, (1, 96, 96), screen=True).graph)
    assert not can_screen(export(Checkpoint.untrained(attentive).network, (1, 256, 256), screen=True).graph)


def test_screening_loses_no_pixel_of_footage_unlike_the_training_frames(graphs_for, real_data):
    runtime, preprocessing, detected = OpenVino(), CHECKPOINT.recipe.preprocessing, 0
    fast, whole = (Predictor(runtime.load(runtime.compile(graph)), preprocessing, 0.5) for graph in graphs_for("cpu"))
    for clip in sorted((real_data / "thermal_video").glob("*.mp4")):
        video = cv2.VideoCapture(str(clip))
        for frame in [video.read()[1] for _ in range(300)][::4]:
            mask = whole(frame).mask
            assert (fast(frame).mask == mask).all()
            detected += mask.any()
    assert detected > 75


def test_speed_budgets_hold_for_a_crowded_scene(edge, sirst_bundle, tmp_path):
    bundle = shutil.copytree(sirst_bundle, tmp_path / "b")
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["budgets"] |= {"min_fps": 0.01, "max_p99_ms": 1e6}
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    report = edge("verify", bundle, "--json").json
    values, cases = {c["name"]: c["value"] for c in report["checks"]}, ("end_to_end", "worst_case")
    assert (manifest["format"], manifest["screened"]) == (2, ["int8"])
    assert "Screening" in (bundle / "report.html").read_text()
    assert values["min_fps"] == min(report["speed"][case]["fps"] for case in cases)
    assert values["max_p99_ms"] == max(report["speed"][case]["p99_ms"] for case in cases)
