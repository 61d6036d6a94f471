import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

from edge import catalog
from edge.data.demo import demo_scene
from edge.errors import EdgeError
from edge.graph import lint
from edge.graph.edit import serialized, set_constant, weights
from edge.graph.export import export
from edge.graph.rewrites import rewritten
from edge.networks import spectrum
from edge.quantize.calibration import CalibrationRecipe
from edge.quantize.quantizer import Quantizer
from edge.quantize.rounding import rounded
from edge.quantize.simulation import Simulation
from edge.runtime.tensor_rt import TensorRt, inspected_precisions
from edge.targets import Target
from edge.training.checkpoint import Checkpoint
from edge.training.recipe import Recipe


def simulate(graph, frame):
    backend = Simulation().load(Simulation().compile(graph))
    backend.input[...] = frame
    return backend.infer()


def nvidia_graphs(checkpoint, precisions=("int8", "fp16")):
    preprocessing = checkpoint.recipe.preprocessing
    frames = [preprocessing.normalize(demo_scene(n, *preprocessing.size)[0])[None] for n in (1, 2)]
    settings = (
        catalog.load(Target, "targets", "jetson-orin"),
        frames,
        catalog.load(CalibrationRecipe, "calibration", "default"),
    )
    quantizer = Quantizer(export(checkpoint.network, preprocessing.shape, checkpoint.network.has_screen), *settings)
    return {precision: quantizer.graph(precision, lambda _: True, None).onnx for precision in precisions}, frames[0]


def parsed(graph):
    return ir.from_proto(onnx.load_from_string(graph))


@pytest.fixture(scope="module")
def small_graphs():
    return nvidia_graphs(Checkpoint.load("cfgmnet-edge"))[0]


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


@pytest.mark.parametrize("size", [(64, 64), (48, 176)])
def test_the_rewritten_export_equals_torch_on_fresh_input_with_no_loop(size):
    network, frame = Checkpoint.load("cfgmnet-edge").network, demo_scene(3, *size[::-1])[0] / np.float32(64) - 2
    plain = export(network, (1, *size))
    model = rewritten(plain, channel_multiple=8)
    assert not {node.op_type for node in model.graph} & {"Loop", "Scan", "CumSum", "Shape", "BatchNormalization"}
    assert sum(n.op_type == "Conv" for n in model.graph) == sum(n.op_type == "Conv" for n in plain.graph) - 1
    expected = network.probability(network(torch.from_numpy(frame)[None, None])).detach().numpy()
    assert expected.max() > 0.5
    np.testing.assert_allclose(simulate(serialized(model), frame), expected, atol=1e-4)


def test_the_scan_and_norms_stay_fp32_while_convolutions_become_fp16(small_graphs):
    for graph in small_graphs.values():
        types = {node.name: (node.op_type, node.outputs[0].dtype) for node in parsed(graph).graph}
        precise = [
            t for name, (op, t) in types.items() if op == "LayerNormalization" or ("/scan/" in name and op != "Cast")
        ]
        assert len(precise) > 100 and set(precise) == {ir.DataType.FLOAT}
        assert types["encoder.2/second/conv/Conv"][1] == ir.DataType.FLOAT16


def test_simulation_really_rounds_to_fp16(small_graphs):
    frame, network = demo_scene(1)[0] / np.float32(64) - 2, Checkpoint.load("cfgmnet-edge").network
    exact = network.probability(network(torch.from_numpy(frame)[None, None])).detach().numpy()
    assert 1e-4 < np.abs(simulate(small_graphs["fp16"], frame) - exact).max() < 0.05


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
def test_the_lint_catches(small_graphs, spoil, fault):
    model = parsed(small_graphs["int8"])
    assert not lint.faults(model)
    spoil(model)
    assert any(fault in line for line in lint.faults(model))


def test_the_small_graphs_compile_and_stay_lean(small_graphs, compile_for_rtx):
    limits = {
        "int8": {"quantizers": 11, "casts": 22, "unaligned": 9, "nodes": 442, "megabytes": 21},
        "fp16": {"quantizers": 0, "casts": 22, "unaligned": 9, "nodes": 409, "megabytes": 19},
    }
    counts = {
        precision: lint.costs(model := parsed(graph))
        | {"nodes": len(model.graph), "megabytes": compile_for_rtx(graph) / 1e6}
        for precision, graph in small_graphs.items()
    }
    assert all(counts[p][name] <= limit for p in limits for name, limit in limits[p].items()), str(counts)


def test_the_paper_size_cfgmnet_compiles(compile_for_rtx):
    sizes = [compile_for_rtx(graph) / 1e6 for graph in nvidia_graphs(Checkpoint.load("cfgmnet-full"))[0].values()]
    assert max(sizes) < 240, sizes


def test_a_graph_that_tensorrt_refuses_is_reported_with_its_cause(small_graphs, compile_for_rtx):
    model = parsed(small_graphs["fp16"])
    next(node for node in model.graph if node.op_type == "Relu").op_type = "Unheard"
    with pytest.raises(EdgeError, match=r"could not read the graph: .*(?i:plugin|unheard)"):
        compile_for_rtx(serialized(model))


def test_fmnets_graph_agrees_with_torch_fft_and_survives_fp16(monkeypatch):
    checkpoint = Checkpoint.untrained(catalog.load(Recipe, "models", "fmnet-tiny"))
    network = checkpoint.network
    with torch.no_grad():
        for _ in range(30):  # so that the norms' statistics fit
            network(torch.randn(2, 3, 64, 64))
    graphs, _ = nvidia_graphs(checkpoint, ("fp32", "fp16"))
    assert "DFT" not in {node.op_type for node in parsed(graphs["fp32"]).graph}

    def parts(values):
        return values.real, values.imag

    monkeypatch.setattr(spectrum, "fft2", lambda real: parts(torch.fft.fft2(real, norm="ortho")))
    monkeypatch.setattr(spectrum, "ifft2", lambda pair: parts(torch.fft.ifft2(torch.complex(*pair), norm="ortho")))
    frame = torch.randn(1, 3, 128, 128)
    expected = network.probability(network.eval()(frame)).detach().numpy()
    assert expected.std() > 0.02
    for precision, tolerance in (("fp32", 1e-4), ("fp16", 0.03)):
        np.testing.assert_allclose(simulate(graphs[precision], frame.numpy()), expected, atol=tolerance)


def test_the_paper_size_fmnet_compiles(compile_for_rtx):
    graphs, _ = nvidia_graphs(Checkpoint.untrained(catalog.load(Recipe, "models", "fmnet")), ["fp16"])
    assert compile_for_rtx(graphs["fp16"]) < 95e6


def test_precisions_are_read_from_the_inspectors_formats():
    layers = """{"Layers": [{"Name": "a", "Inputs": [{"Name": "float_x", "Format/Datatype": "Int8"}]},
        {"Name": "b", "Inputs": [{"Format/Datatype": "Row major linear FP16 format"}]}, {"Name": "c", "Inputs": []},
        {"Name": "d", "Inputs": [{"Format/Datatype": "Float"}]}]}"""
    assert inspected_precisions(layers) == {"a": "int8", "b": "fp16", "d": "fp32"}


@pytest.mark.parametrize("version", ["10.3.0", "10.16.1.11", "11.4.0.106"])
def test_every_name_and_argument_list_exists_in_the_real_bindings(version, tmp_path):
    bindings = Path(sys.prefix) / "tensorrt-bindings" / version
    if not bindings.exists():
        pytest.skip("scripts/test installs TensorRT's bindings on x86-64 Linux")
    module = next(bindings.glob("tensorrt_bindings/tensorrt*.so"))
    undefined = subprocess.check_output(["nm", "-D", "-u", module], text=True)
    symbols = re.findall(r"U (\w*(?:_INTERNAL|getInfer|getNvOnnx|Registry|NvInferPlugins|getLogger)\w*)", undefined)
    (tmp_path / "stub.c").write_text("".join(f"long {symbol}() {{ return 0; }}\n" for symbol in symbols))
    for library in re.findall(r"\[(libnv\S+)\]", subprocess.check_output(["readelf", "-d", module], text=True)):
        subprocess.run(["gcc", "-shared", "-fPIC", tmp_path / "stub.c", "-o", tmp_path / library], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(bindings)}
    script = Path(__file__).with_name("tensorrt_double.py")
    called = subprocess.check_output([sys.executable, script, tmp_path], env=environment, text=True).split()
    assert {"execute_async_v3", "set_timing_cache", "get_engine_information", "get_error"} <= set(called)
    assert ("set_output_type" in called) == (version == "10.3.0")


def test_compensated_rounding_beats_plain_rounding_on_inputs_that_share_a_background():
    random = np.random.default_rng(0)
    inputs, levels = random.normal(0, 5, (500, 1)) + random.normal(0, 1, (500, 72)), random.uniform(-64, 64, (8, 72))
    ours = rounded(levels, inputs.T @ inputs, limit=64)
    errors = [np.linalg.norm(inputs @ (integers - levels).T) for integers in (ours, np.rint(levels))]
    assert errors[0] < 0.4 * errors[1] and np.abs(ours).max() <= 64 and (ours == np.rint(ours)).all()
