import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from toy_models import write_toy

import edge
from edge import Detector, EdgeError, catalog
from edge.data.demo import demo_scene
from edge.graph.edit import serialized, weighted_layers, weights
from edge.graph.probe import Probe
from edge.pipeline.loading import load_model
from edge.quantize.quantizer import int8_graph, int8_plan, prepared
from edge.quantize.recipe import CalibrationRecipe
from edge.quantize.simulation import Simulation
from edge.runtime.onnx_runtime import OnnxRuntime
from edge.runtime.open_vino import OpenVino
from edge.targets import Target

SIDE = 64
FRAME = demo_scene(3, SIDE, SIDE)[0]
pytestmark = pytest.mark.filterwarnings("ignore")  # The tracing exporter warns of its own age.


def contrast(planes):
    """Returns a spot detector's logits for planes from 0 to 1."""
    kernel = torch.full((1, 1, 9, 9), -1 / 32)
    kernel[..., 1:-1, 1:-1] = 0
    kernel[..., 4, 4] = 1
    padded = F.pad(planes.mean(1, keepdim=True), [4] * 4, mode="reflect")
    return F.conv2d(padded, 60 * kernel.to(planes.dtype), torch.tensor([-6.0], dtype=planes.dtype))


def two_classes(planes):
    logits = contrast(planes)
    return torch.cat([-logits / 4, 3 * logits / 4], 1)


EXPECTED = contrast(torch.from_numpy(FRAME / np.float32(255))[None, None]).sigmoid()[0, 0].numpy()


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.fixture
def exported(tmp_path):
    def write(function, shape=(1, 1, SIDE, SIDE), dtype=torch.float32, **options):
        path = tmp_path / "model.onnx"
        torch.onnx.export(Function(function), torch.zeros(shape, dtype=dtype), path, dynamo=False, **options)
        return path

    return write


def assert_finds_the_spots(model, expected=EXPECTED, tolerance=1e-4):
    """Both the reference and the graph that is quantized must give the author's probabilities."""
    assert expected.max() > 0.9 > 0.01 > np.median(expected)
    np.testing.assert_allclose(model.predictor().probability(FRAME), expected, atol=tolerance)
    (graph_output,) = Probe(model.graph())(model.preprocessing.planes(FRAME)[None])
    np.testing.assert_allclose(graph_output[0, 0], expected, atol=tolerance)


ENDINGS = {
    "logits": contrast,
    "sigmoid, squeezed": lambda x: contrast(x).sigmoid().squeeze(1),
    "sigmoid, written out": lambda x: 1 / (1 + (-contrast(x)).exp()),
    "two classes": two_classes,
    "softmax": lambda x: two_classes(x).softmax(1),
    "log softmax": lambda x: two_classes(x).log_softmax(1),
    "sliced softmax": lambda x: two_classes(x).softmax(1)[:, 1],
    "two classes, channels last": lambda x: two_classes(x).permute(0, 2, 3, 1),
    "argmax": lambda x: two_classes(x).argmax(1),
    "argmax as bytes": lambda x: two_classes(x).softmax(1).argmax(1, keepdim=True).to(torch.uint8),
    "a side head first": lambda x: (F.avg_pool2d(contrast(x), 4), x.mean((2, 3)), contrast(x)),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_output_is_read_from_its_values(exported, ending):
    assert_finds_the_spots(load_model(exported(ENDINGS[ending])))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_probabilities_that_are_enlarged_get_no_second_sigmoid(exported, mode):
    def enlarged(planes):
        return F.interpolate(F.max_pool2d(contrast(planes), 2).sigmoid(), scale_factor=2, mode=mode)

    expected = enlarged(torch.from_numpy(FRAME / np.float32(255))[None, None])[0, 0].clamp(0, 1).numpy()
    assert_finds_the_spots(load_model(exported(enlarged)), expected)


INPUTS = {
    "colour": (contrast, (1, 3, SIDE, SIDE), torch.float32, {}),
    "a fixed batch": (
        lambda x: contrast(x.reshape(4, -1).reshape(4, 1, SIDE, SIDE) * 2 / 2),
        (4, 1, SIDE, SIDE),
        None,
        {},
    ),
    "no batch": (lambda x: contrast(x[None]), (1, SIDE, SIDE), torch.float32, {}),
    "channels last": (lambda x: contrast(x.permute(0, 3, 1, 2)), (1, SIDE, SIDE, 3), torch.float32, {}),
    "bytes": (lambda x: contrast(x.permute(0, 3, 1, 2).float() / 255), (1, SIDE, SIDE, 1), torch.uint8, {}),
    "FP16": (contrast, (1, 1, SIDE, SIDE), torch.float16, {}),
    "FP16 between casts": (lambda x: contrast(x.half()).float(), (1, 1, SIDE, SIDE), torch.float32, {}),
    "statistics to 1": (lambda x: contrast(x * 0.2 + 0.4), (1, 1, SIDE, SIDE), None, {"mean": [0.4], "std": [0.2]}),
    "statistics to 255": (lambda x: contrast(x * 0.2 + 0.4), (1, 3, SIDE, SIDE), None, {"mean": [102], "std": [51]}),
    "a mean alone": (lambda x: contrast((x + 102) / 255), (1, 1, SIDE, SIDE), None, {"mean": [102]}),
}


@pytest.mark.parametrize("form", INPUTS)
def test_the_inputs_that_people_export_are_taken(exported, form):
    function, shape, dtype, options = INPUTS[form]
    model = load_model(exported(function, shape, dtype), onnx=options)
    assert_finds_the_spots(model)
    assert [weights(layer).dtype for layer in weighted_layers(model.graph()).values()] == [np.float32]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (contrast, {"output": "probabilities"}, "Use --output logits"),
        (ENDINGS["sigmoid, squeezed"], {"output": "logits"}, "Use --output probabilities"),
        (lambda x: contrast(x) > 0, {}, "without its last threshold"),
        (lambda x: (contrast(x) > 0).float(), {}, "without its last threshold"),
        (lambda x: 255 * contrast(x).sigmoid(), {}, "probabilities from 0 to 1"),
        (lambda x: contrast(x).amax((2, 3)), {}, "not a map"),
        (lambda x: contrast(x).repeat(1, 5, 1, 1).argmax(1), {}, "not a map of one or two classes"),
        (lambda x: (contrast(x), -contrast(x)), {}, "several maps of one size. Give --output-name"),
        (contrast, {"output_name": "mask"}, "has no output mask"),
        (contrast, {"mean": [0.1, 0.2, 0.3]}, "takes 1 channel"),
        (contrast, {"mean": [0.4], "std": [58]}, "different scales"),
    ],
)
def test_a_model_that_cannot_be_read_with_certainty_is_refused(exported, function, options, message):
    with pytest.raises(EdgeError, match=message):
        load_model(exported(function), onnx=options).predictor()


def test_a_batch_size_that_is_also_a_number_of_groups_is_not_misread(exported):
    def normalized_in_four_bands(planes):
        bands = planes.reshape(4, 4, -1).transpose(0, 1).reshape(4, -1)
        return contrast((bands - bands.mean(1, keepdim=True)).reshape(-1, 1, SIDE, SIDE))

    with pytest.raises(EdgeError, match="batch size of 1"):
        load_model(exported(normalized_in_four_bands, (4, 1, SIDE, SIDE))).predictor()


def test_one_of_several_maps_is_chosen_by_name(exported):
    path = exported(lambda x: (-contrast(x), contrast(x)), output_names=["side", "fused"])
    assert_finds_the_spots(load_model(path, onnx={"output_name": "fused"}))


@pytest.mark.parametrize(
    ("shape", "sensor", "message"),
    [
        ({"opset": 10}, {}, "has opset 10"),
        ({"channels": 4}, {}, r"one input of \(1, 1 or 3, height, width\)"),
        ({"size": (64, 64)}, {"size": (128, 128)}, "takes 64x64 only"),
        ({"tail": [("SelectiveScan", {"domain": "mamba"})]}, {}, "mamba::SelectiveScan"),
    ],
)
def test_a_file_that_no_target_can_take_is_refused(tmp_path, shape, sensor, message):
    with pytest.raises(EdgeError, match=message):
        load_model(write_toy(tmp_path / "toy.onnx", **shape), sensor)


def test_a_truncated_model_is_named(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(write_toy(tmp_path / "toy.onnx").read_bytes()[:-500])
    with pytest.raises(EdgeError, match=r"cut\.onnx is truncated"):
        load_model(tmp_path / "cut.onnx")


def test_vanishing_weights_reach_no_engine(tmp_path):
    proto = onnx.load(write_toy(tmp_path / "toy.onnx"))
    mix = next(tensor for tensor in proto.graph.initializer if tensor.name == "mix")
    mix.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(mix) + np.float32(1e-40), "mix"))
    onnx.save(proto, tmp_path / "toy.onnx")
    graph = load_model(tmp_path / "toy.onnx").graph()
    assert np.unique(weights(weighted_layers(graph)["mix"])).tolist() == [0, 1]
    assert np.float32(1e-40).tobytes() not in serialized(graph)


@pytest.mark.parametrize(
    ("shape", "options", "target"),
    [
        ({"opset": 11}, {"fit": "native"}, "cpu"),
        ({"channels": 3, "size": (96, 96), "opset": 17}, {"mean": (0.4, 0.5, 0.3)}, "onnxruntime"),
        ({"tail": [("Sigmoid", {})], "opset": 21}, {"fit": "native"}, "jetson-orin"),
    ],
)
def test_a_users_model_is_gated_against_its_own_fp32_output(demo_data, tmp_path, shape, options, target):
    toy = write_toy(tmp_path / "toy.onnx", **shape)
    report, bundle = edge.build(target, onnx=toy, data=demo_data, out=tmp_path / "b", **options)
    assert report.status != "failed" and report.stages["engine"]["pd"] > 60
    if report.status == "verified":
        assert Detector(bundle)(demo_scene(3, 130, 70)[0]).mask.shape == (70, 130)


class UNet(torch.nn.Module):
    """It has the layers that our own networks lack."""

    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 32, 3, 1, 1)
        self.down = torch.nn.Sequential(torch.nn.Conv2d(32, 32, 3, 2, 1), torch.nn.BatchNorm2d(32), torch.nn.PReLU(32))
        self.attend, self.up = torch.nn.Linear(32, 32), torch.nn.ConvTranspose2d(32, 32, 2, 2)
        self.residual, self.out = torch.nn.Conv2d(32, 32, 3, 1, 1), torch.nn.Conv2d(67, 2, 1)

    def forward(self, frame):
        deep = self.down(self.stem(frame).relu())
        deep = (deep + self.residual(deep)).relu()
        deep = deep * self.attend(deep.mean((2, 3))).sigmoid()[..., None, None]
        enlarged = F.interpolate(deep, frame.shape[2:], mode="bilinear", align_corners=True)
        return 8 * self.out(torch.cat([frame, self.up(deep), enlarged], 1)), deep


@pytest.mark.parametrize(("target", "runtime"), [("cpu", OpenVino), ("arm", OnnxRuntime), ("rtx", Simulation)])
def test_a_users_unet_keeps_its_function_in_int8(exported, target, runtime):
    torch.manual_seed(0)
    network, tile, axes = UNet().eval().requires_grad_(False), torch.rand(1, 3, SIDE, SIDE), {0: "n", 2: "h", 3: "w"}
    path = exported(network.forward, (1, 3, 32, 32), input_names=["x"], dynamic_axes={"x": axes}, opset_version=11)
    model = load_model(path, {"size": (SIDE, SIDE)})
    recipe = catalog.load(CalibrationRecipe, "calibration", "default")
    graph = int8_graph(
        int8_plan(prepared(model.graph(), catalog.load(Target, "targets", target), tile.numpy()[None], recipe))
    )
    expected = network(tile)[0].softmax(1)[:, 1:].numpy()
    assert graph.multiply_adds["int8"] > 0.6 * sum(graph.multiply_adds.values()) and expected.std() > 0.05
    with runtime().load(runtime().compile(graph.onnx)) as backend:
        backend.input[...] = tile.numpy()
        np.testing.assert_allclose(backend.infer(), expected, atol=0.02)


def test_operators_that_the_target_cannot_run_are_named_before_any_long_step(demo_data, tmp_path, monkeypatch):
    monkeypatch.setattr("edge.pipeline.build.write_validation", None)
    odd = write_toy(tmp_path / "odd.onnx", opset=17, tail=[("Sigmoid", {}), ("RandomUniformLike", {})])
    with pytest.raises(EdgeError, match="TensorRT cannot run RandomUniformLike"):
        edge.build("jetson-orin", onnx=odd, data=demo_data, out=tmp_path / "b")


def test_bench_takes_an_onnx_model(edge, tmp_path):
    result = edge("bench", write_toy(tmp_path / "toy.onnx"), "--size", "64x32", "--duration", 0.1, "--json").json
    assert result["runtime"].startswith("ONNX Runtime") and result["frame_size"] == [64, 32]
