import json
import re
from functools import cache

import numpy as np
import onnx_ir as ir
import pytest
import torch

from edge import catalog
from edge.data.demo import demo_scene
from edge.errors import EdgeError
from edge.graph import lint
from edge.graph.cost import multiply_adds_by_precision, precision_of
from edge.graph.edit import parsed, serialized, set_constant, weighted_layers, weights
from edge.graph.metadata import describe_input
from edge.graph.rewrites import rewritten
from edge.networks import spectrum
from edge.pipeline.checkpoint_model import CheckpointModel
from edge.pipeline.loading import load_model, sized
from edge.quantize.quantizer import float_graph, int8_graph, int8_plan, prepared
from edge.quantize.recipe import CalibrationRecipe
from edge.quantize.simulation import Simulation
from edge.runtime.onnx_runtime import OnnxRuntime
from edge.runtime.open_vino import OpenVino
from edge.runtime.tensor_rt import TensorRt
from edge.targets import Target
from edge.training.checkpoint import Checkpoint
from edge.training.recipe import Recipe

DENSE_MEGABYTES = 38  # This is the activation memory of the dense checkpoint-1 in INT8, at 640x512.
QDQ = ("QuantizeLinear", "DequantizeLinear")
READ_THE_FRAME = {"stem/conv/Conv", "mask/first/conv/Conv"}


def simulate(graph, tile):
    backend = Simulation().load(Simulation().compile(graph))
    backend.input[...] = tile
    return backend.infer()


def scene(model, number=1):
    return model.preprocessing.planes(demo_scene(number, *model.preprocessing.size)[0])[None]


def in_torch(model, tile):
    return model.predictor().from_planes(tile[0])[None, None]


def source_for(model, target, scenes=(1, 2)):
    recipe = catalog.load(CalibrationRecipe, "calibration", "default").adding(model.float_layers, model.fp32_layers)
    graph = model.graph()
    describe_input(graph, model.preprocessing, model.threshold)
    tiles = np.stack([scene(model, number) for number in scenes])
    return prepared(graph, catalog.load(Target, "targets", target), tiles, recipe)


def untrained(name):
    return CheckpointModel.of(Checkpoint.untrained(catalog.load(Recipe, "models", name)), name)


@cache
def default_model(size):
    return load_model("cfgmnet-edge", {"size": size})


@pytest.fixture(scope="module")
def orin_graphs():
    source = source_for(default_model((640, 512)), "jetson-orin")
    return {"int8": int8_graph(int8_plan(source)).onnx, "fp16": float_graph(source, "fp16").onnx}


@pytest.fixture
def compile_for_rtx(tmp_path, monkeypatch):
    """Our real builder code on NVIDIA's compiler. Returns the engine's activation memory in bytes."""
    runtime = TensorRt(pytest.importorskip("tensorrt_rtx", reason="needs tensorrt-rtx"), "no GPU", 1024)
    log, messages = type(runtime.log).log, []
    monkeypatch.setattr(type(runtime.log), "log", lambda *call: (messages.append(call[2]), log(*call))[1])

    def run(graph):
        messages.clear()
        assert len(runtime.compile(graph, tmp_path / "timings.cache")) > 1000
        assert not [message for message in messages if "uint8" in message.lower()]
        return max(int(size) for size in re.findall(r"Total Activation Memory: (\d+)", "\n".join(messages)))

    return run


@pytest.mark.parametrize(
    ("checkpoint", "size", "target"),
    [
        ("cfgmnet-edge", (96, 96), "cpu"),
        ("cfgmnet-edge", (176, 48), "jetson-orin"),
        ("tests/formats/checkpoint-1.safetensors", (64, 64), "cpu"),
    ],
)
def test_the_rewritten_export_equals_torch_on_fresh_input(request, checkpoint, size, target):
    model = load_model(request.config.rootpath / checkpoint if "/" in checkpoint else checkpoint, {"size": size})
    graph = rewritten(model.graph(), catalog.load(Target, "targets", target))
    assert not {node.op_type for node in graph.graph} & {"Loop", "Scan", "CumSum", "Shape", "BatchNormalization"}
    expected = in_torch(model, scene(model, 3))
    assert expected.max() > 0.5
    np.testing.assert_allclose(simulate(serialized(graph), scene(model, 3)), expected, atol=1e-3)


def test_the_orin_graph_is_static_lean_and_mostly_int8(orin_graphs):
    model = parsed(orin_graphs["int8"])
    operators = [node.op_type for node in model.graph if node.op_type not in QDQ]
    assert len(operators) <= 250 and not {"If", "Loop", "NonZero", "LayerNormalization"} & set(operators)
    assert all(value.shape.is_static() for node in model.graph for value in node.outputs)
    counts = multiply_adds_by_precision(model)
    assert counts["int8"] >= 0.85 * sum(counts.values())
    assert sum(counts.values()) == pytest.approx(default_model((640, 512)).facts().multiply_adds, rel=0.01)


def test_each_int8_layer_of_the_orin_graph_is_part_of_an_unbroken_run(orin_graphs):
    def next_layers(value):
        for reader in value.consumers():
            if reader.op_type == "Conv":
                yield reader
            elif reader.op_type in (*QDQ, "Clip", "Add", "Resize"):
                yield from next_layers(reader.outputs[0])

    layers = {
        node for node in parsed(orin_graphs["int8"]).graph if node.op_type == "Conv" and precision_of(node) == "int8"
    }
    links = [{layer, reader} for layer in layers for reader in next_layers(layer.outputs[0]) if reader in layers]
    assert len(layers) >= 12 and set().union(*links) == layers


def test_the_scan_and_the_norms_stay_fp32_while_convolutions_become_fp16(orin_graphs):
    for graph in orin_graphs.values():
        nodes = [node for node in parsed(graph).graph if node.op_type != "Cast"]
        precise = [node for node in nodes if re.search(r"/scan/|/norm/|/bound/(Mul|ReduceMean|Sqrt|Div)$", node.name)]
        assert len(precise) > 40 and {node.outputs[0].dtype for node in precise} == {ir.DataType.FLOAT}
        assert {node.outputs[0].dtype for node in nodes if node.op_type == "Conv"} == {ir.DataType.FLOAT16}


def test_the_graph_says_how_to_feed_it(orin_graphs):
    model, metadata = default_model((640, 512)), parsed(orin_graphs["int8"]).metadata_props
    assert json.loads(metadata["edge.preprocessing"]) == model.preprocessing.model_dump(mode="json")
    assert float(metadata["edge.threshold"]) == model.threshold and "history" in metadata["edge.input"]


def test_simulation_really_rounds_to_fp16(orin_graphs):
    model = default_model((640, 512))
    error = np.abs(simulate(orin_graphs["fp16"], scene(model)) - in_torch(model, scene(model)))
    assert error.max() > 1e-4 and error.mean() < 1e-4


@pytest.mark.parametrize(("target", "runtime"), [("cpu", OpenVino), ("arm", OnnxRuntime)])
def test_processors_run_every_layer_in_int8_that_the_graph_does_not_list_as_float(target, runtime):
    graph = int8_graph(int8_plan(source_for(default_model((96, 96)), target)))
    with runtime().load(runtime().compile(graph.onnx)) as backend:
        precisions = list(backend.layer_precisions().values())
    assert precisions.count("int8") == len(weighted_layers(default_model((96, 96)).graph())) - len(graph.float_layers)
    main_layers = {name for name in graph.float_layers if re.match("stem|encoder|decoder|mask/.*/conv", name)}
    assert main_layers == READ_THE_FRAME


def quantizer_of(model, role):
    is_weights = role == "weights"
    return next(n for n in model.graph if n.op_type == "DequantizeLinear" and ("axis" in n.attributes) == is_weights)


def unsigned(model):
    quantizer_of(model, "activations").inputs[0].dtype = ir.DataType.UINT8


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (unsigned, "signed INT8"),
        (lambda m: set_constant(quantizer_of(m, "activations"), 2, np.array(3, np.int8)), "zero point"),
        (lambda m: set_constant(n := quantizer_of(m, "weights"), 1, 0 * weights(n)), "positive"),
        (lambda m: set_constant(quantizer_of(m, "activations"), 1, np.ones(16, np.float16)), "only weights"),
        (lambda m: quantizer_of(m, "weights").attributes.add(ir.AttrInt64("axis", 1)), "output channels"),
        (lambda m: m.opset_imports.update({"": 17}), "opset 19"),
        (lambda m: set_constant(next(n for n in m.graph if n.op_type == "Conv"), 2, np.ones(16, np.float32)), "mixed"),
    ],
)
def test_the_lint_catches(orin_graphs, spoil, fault):
    model = parsed(orin_graphs["int8"])
    assert not lint.faults(model)
    spoil(model)
    assert any(fault in line for line in lint.faults(model))


def test_the_orin_graphs_compile_within_half_of_the_dense_networks_memory(orin_graphs, compile_for_rtx):
    megabytes = [compile_for_rtx(graph) / 1e6 for graph in orin_graphs.values()]
    assert max(megabytes) <= DENSE_MEGABYTES / 2, megabytes


@pytest.mark.slow
def test_the_paper_size_cfgmnet_compiles(compile_for_rtx):
    source = source_for(load_model("cfgmnet-full"), "jetson-orin", scenes=[1])
    assert compile_for_rtx(int8_graph(int8_plan(source)).onnx) < 240e6


def test_a_graph_that_tensorrt_refuses_is_reported_with_its_cause(orin_graphs, compile_for_rtx):
    model = parsed(orin_graphs["fp16"])
    next(node for node in model.graph if node.op_type == "Sigmoid").op_type = "Unheard"
    with pytest.raises(EdgeError, match=r"could not read the graph: .*(?i:plugin|unheard)"):
        compile_for_rtx(serialized(model))


@pytest.mark.slow
def test_fmnets_graph_agrees_with_torch_fft_and_survives_fp16(monkeypatch):
    model = sized(untrained("fmnet-tiny"), {"size": (128, 128)}, None)
    with torch.no_grad():
        for _ in range(30):  # This fits the norms' statistics.
            model.checkpoint.network(torch.randn(2, 3, 64, 64))
    source = source_for(model, "jetson-orin")
    assert "DFT" not in {node.op_type for node in source.model.graph}

    def parts(values):
        return values.real, values.imag

    monkeypatch.setattr(spectrum, "fft2", lambda real: parts(torch.fft.fft2(real, norm="ortho")))
    monkeypatch.setattr(spectrum, "ifft2", lambda pair: parts(torch.fft.ifft2(torch.complex(*pair), norm="ortho")))
    tile = torch.randn(1, 3, 128, 128).numpy()
    expected = in_torch(model, tile)
    assert expected.std() > 0.02
    for precision, tolerance in (("fp32", 1e-4), ("fp16", 0.03)):
        np.testing.assert_allclose(simulate(float_graph(source, precision).onnx, tile), expected, atol=tolerance)


@pytest.mark.slow
def test_the_paper_size_fmnet_compiles(compile_for_rtx):
    assert compile_for_rtx(float_graph(source_for(untrained("fmnet"), "jetson-orin", scenes=[1]), "fp16").onnx) < 95e6
