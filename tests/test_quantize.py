import itertools
import random

import numpy as np
import pytest
from toy_models import write_toy

from edge import catalog
from edge.data.datasets import load_datasets
from edge.data.demo import demo_clip, demo_scene, write_demo_clip
from edge.data.preprocess import Preprocessing
from edge.errors import EdgeError
from edge.graph.edit import parsed, weighted_layers, weights
from edge.pipeline.graphs import Calibration
from edge.pipeline.loading import load_model
from edge.quantize import calibration, search
from edge.quantize.layers import lone_layers
from edge.quantize.quantizer import int8_graph, int8_plan, prepared
from edge.quantize.recipe import CalibrationRecipe
from edge.quantize.rounding import rounded
from edge.targets import Target

RECIPE = catalog.load(CalibrationRecipe, "calibration", "default")
DENSE = "tests/formats/checkpoint-1.safetensors"
WITH_HISTORY = Preprocessing(size=(96, 96), history=True)


def by_reason(chosen):
    tiles = {}
    for choice, tile in zip(chosen.choices, chosen.tiles(), strict=True):
        tiles.setdefault(choice.reason, []).append(tile[0])
    return {reason: np.array(group) for reason, group in tiles.items()}


def test_calibration_does_not_depend_on_the_order_of_the_frames(demo_data):
    samples = load_datasets([demo_data]).train
    shuffled = random.Random(0).sample(samples, len(samples))
    first, second = (Calibration.choose(each, Preprocessing(size=(64, 64)), 12) for each in (samples, shuffled))
    assert len(first.choices) == 12 and np.array_equal(first.tiles(), second.tiles())


def test_calibration_on_stills_has_dim_views_and_targets_that_move(demo_data):
    tiles = by_reason(Calibration.choose(load_datasets([demo_data]).train, WITH_HISTORY, 28))
    moving, plain = (
        tiles.pop("moving"),
        np.concatenate([tiles.pop(k) for k in ("target", "bright", "clutter", "spread")]),
    )
    assert moving[:, 1].max() > 1 and moving[:, 2].min() == 1 and not plain[:, 1:].any()
    assert len(tiles) >= 2 and all(
        view[:, 0].std((1, 2)).mean() < 0.8 * plain[:, 0].std((1, 2)).mean() for view in tiles.values()
    )


def test_calibration_on_video_has_settled_history_and_reads_a_bounded_part(tmp_path, monkeypatch):
    write_demo_clip(tmp_path / "clip.mkv", demo_clip(120, 96, 96))
    monkeypatch.setattr(calibration, "MOST_DECODED_FRAMES", 51)
    splits = load_datasets([tmp_path])
    chosen = Calibration.choose(splits.train, WITH_HISTORY, 8)
    assert [run[-1].index for run in chosen.shortlisted] == [16, 33, 50]
    target = by_reason(chosen)["target"]
    assert target[:, 1].max() > 1 and target[:, 2].max() == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("screen = false", "delete the `screen` line"),
        ("float_layers = ['mix', 'mxi']", "'mxi', which matches no layer of toy.onnx.*such as: contrast"),
        ("fp32_layers = ['/scan/']", "fp32_layers holds '/scan/'"),
    ],
)
def test_a_fault_in_a_calibration_recipe_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(f"extends = 'default'\n{text}")
    graph = load_model(write_toy(tmp_path / "toy.onnx")).graph()
    with pytest.raises(EdgeError, match=message):
        catalog.load(CalibrationRecipe, "calibration", tmp_path / "mine.toml").check_names(graph, "toy.onnx")


@pytest.fixture(scope="module")
def plan(request):
    model = load_model(request.config.rootpath / DENSE, {"size": (48, 48)})
    tiles = np.stack([model.preprocessing.planes(demo_scene(number, 48, 48)[0])[None] for number in (1, 2, 3)])
    recipe = RECIPE.adding((*model.float_layers, "decoder", "mamba"), model.fp32_layers)
    return int8_plan(prepared(model.graph(), catalog.load(Target, "targets", "cpu"), tiles, recipe))


def searched(plan, verdicts):
    """Returns the graph that the search settles on, and the graphs that it tried."""
    tried, answers = [], iter(verdicts)
    graph = search.search(plan, lambda graph: (tried.append(graph), next(answers))[1], lambda: plan.source.tiles[:1])
    return graph, tried


def test_the_search_keeps_the_layer_in_float_that_int8_ruins(plan):
    name = "encoder.2/second/conv/Conv"
    scales = plan.scales[name]
    ruined = type(scales)(scales.input_range, scales.output_range, scales.weight_scales, -scales.weights)
    graph, tried = searched(
        type(plan)(plan.source, plan.scales | {name: ruined}, plan.float_layers), ["fails", "passes"]
    )
    assert set(graph.float_layers) - set(plan.float_layers) == {name} and graph.onnx == tried[1]
    assert name in weighted_layers(parsed(graph.onnx)) and "1 more layer stays in float" in graph.note


def test_the_search_settles_for_the_fastest_graph_that_barely_passes(plan, monkeypatch):
    monkeypatch.setattr(search, "MOST_GROUPS", 4)
    graph, tried = searched(plan, itertools.chain(["fails"], itertools.repeat("barely passes")))
    assert len(set(tried)) == len(tried) > 2 and graph.onnx == tried[1]


def test_the_search_ends_within_its_time_limit(plan, monkeypatch):
    seconds = [0]

    def slow_failures():
        while True:
            seconds[0] += 120
            yield "fails"

    ticks = itertools.count()
    monkeypatch.setattr(search, "MOST_GROUPS", 6)
    monkeypatch.setattr(search, "monotonic", lambda: seconds[0] + next(ticks) / 1000)
    graph, tried = searched(plan, slow_failures())
    assert len(tried) == 3 and "reached its limit (search_minutes = 5)" in graph.note


def test_a_small_int8_layer_between_float_ones_is_lone(plan):
    small, neighbour = "encoder.5/second/conv/Conv", "encoder.5/first/conv/Conv"
    assert set(lone_layers(plan.source.model, [small, "encoder.1/second/conv/Conv"])) >= {small}
    assert not lone_layers(plan.source.model, [small, neighbour])


def test_compensated_rounding_beats_plain_rounding_on_inputs_that_share_a_background():
    random = np.random.default_rng(0)
    inputs, steps = random.normal(0, 5, (500, 1)) + random.normal(0, 1, (500, 72)), random.uniform(-64, 64, (8, 72))
    ours = rounded(steps, inputs.T @ inputs, limit=64)
    errors = [np.linalg.norm(inputs @ (integers - steps).T) for integers in (ours, np.rint(steps))]
    assert errors[0] < 0.4 * errors[1] and np.abs(ours).max() <= 64 and (ours == np.rint(ours)).all()


@pytest.mark.parametrize(
    ("target", "mean", "is_int8"), [("cpu", 128 / 255, True), ("cpu", 0.5, False), ("jetson-orin", 128 / 255, False)]
)
def test_the_frame_is_int8_only_where_that_keeps_every_grey_level(target, mean, is_int8):
    model = load_model("cfgmnet-edge", {"size": (48, 48), "mean": [mean]})
    dark_tile = model.preprocessing.planes(demo_scene(1, 48, 48)[0] // 4)[None, None]
    source = prepared(model.graph(), catalog.load(Target, "targets", target), dark_tile, RECIPE)
    graph = parsed(int8_graph(int8_plan(source, model.preprocessing.level_step)).onnx).graph
    quantizers = [node for node in graph.inputs[0].consumers() if node.op_type == "QuantizeLinear"]
    assert len(quantizers) == is_int8
    for node in quantizers:
        levels = np.arange(256, dtype=np.uint8)[None]
        steps = model.preprocessing.normalize(levels)[0] / weights(node) + weights(node, 2)
        np.testing.assert_allclose(steps, levels, atol=0.01)
