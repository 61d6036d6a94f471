import onnx
import pytest
import torch
from toy_models import write_toy

from edge import Detector
from edge.data.demo import demo_scene


@pytest.fixture
def build(edge, demo_data, tmp_path):
    def run(model, *options, target="cpu", code=0):
        output = ["--data", demo_data, "--out", tmp_path / "b", "--json"]
        return edge("build", "--target", target, "--onnx", model, *options, *output, code=code)

    return run


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({"opset": 11}, ["--fit", "native"]),
        ({"channels": 3, "size": (96, 96), "opset": 17}, ["--mean", "0.4,0.5,0.3", "--std", "1"]),
        ({"tail": [("Sigmoid", {})], "opset": 21}, ["--fit", "native", "--output", "probabilities"]),
        ({"tail": [("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]})]}, ["--size", "192x192"]),
    ],
    ids=["dynamic, opset 11", "static colour", "probabilities, opset 21", "half-size output"],
)
@pytest.mark.parametrize("target", ["cpu", "jetson-orin"])
def test_a_users_model_is_gated_against_its_own_fp32_output(build, tmp_path, shape, options, target):
    report = build(
        write_toy(tmp_path / "toy.onnx", **shape), *options, "--budget", "quantization.miou=3", target=target
    )
    assert report.json["status"] != "failed" and report.json["stages"]["engine"]["pd"] > 60
    assert ("int8" in report.json["candidates"]) == (target == "cpu")  # 16 channels are too few for tensor cores
    if target == "cpu":
        assert Detector(tmp_path / "b")(demo_scene(3, 130, 70)[0]).mask.shape == (70, 130)


class TwoClassUNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3, 2, 1), torch.nn.BatchNorm2d(32), torch.nn.PReLU(32))
        self.attend, self.up = torch.nn.Linear(32, 32), torch.nn.ConvTranspose2d(32, 32, 2, 2)
        self.out = torch.nn.Conv2d(67, 2, 1)

    def forward(self, frame):
        deep = self.down(frame)
        deep = deep * self.attend(deep.mean((2, 3))).sigmoid()[..., None, None]
        enlarged = torch.nn.functional.interpolate(deep, frame.shape[2:], mode="bilinear", align_corners=True)
        return self.out(torch.cat([frame, self.up(deep), enlarged], 1)), deep


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["cpu", "rtx"])
def test_a_torch_export_with_two_classes_and_two_outputs_keeps_its_function(tmp_path, target):
    from edge import catalog
    from edge.pipeline.onnx_model import ForeignModel, ForeignOptions
    from edge.quantize.calibration import CalibrationRecipe
    from edge.quantize.quantizer import Quantizer
    from edge.quantize.simulation import Simulation
    from edge.targets import Target

    torch.manual_seed(0)
    network, frame, path = TwoClassUNet().eval(), torch.rand(1, 3, 256, 256), tmp_path / "unet.onnx"
    axes = {"x": {0: "n", 2: "h", 3: "w"}}
    torch.onnx.export(
        network, frame[..., :32, :32], path, input_names=["x"], dynamic_axes=axes, opset_version=11, dynamo=False
    )
    settings = (
        catalog.load(Target, "targets", target),
        [frame.numpy()],
        catalog.load(CalibrationRecipe, "calibration", "default"),
    )
    graph = Quantizer(ForeignModel(path, ForeignOptions()).graph(), *settings).graph("int8", lambda _: True, None)
    backend = Simulation().load(Simulation().compile(graph.onnx))
    backend.input[...] = frame.numpy()
    assert b"QuantizeLinear" in graph.onnx
    torch.testing.assert_close(
        torch.from_numpy(backend.infer()), network(frame)[0].softmax(1)[:, 1:], rtol=0, atol=0.01
    )


def test_operators_that_the_target_cannot_run_are_named_first(build, tmp_path, monkeypatch):
    monkeypatch.setattr("edge.pipeline.build.write_validation", None)
    odd = write_toy(tmp_path / "odd.onnx", opset=17, tail=[("Bernoulli", {})])
    assert "TensorRT cannot run Bernoulli" in build(odd, target="jetson-orin", code=2).error
    custom = write_toy(tmp_path / "custom.onnx", tail=[("SelectiveScan", {"domain": "mamba"})])
    assert "mamba::SelectiveScan" in build(custom, code=2).error


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ({"opset": 10}, [], "has opset 10"),
        ({"channels": 4}, [], "one input of (1, 1 or 3, height, width)"),
        ({}, ["--mean", "0.1,0.2,0.3"], "takes 1 channel"),
        ({"size": (64, 64)}, ["--size", "128x128"], "takes 64x64 only"),
        ({}, ["--output", "probabilities"], "Use --output logits"),
        ({"tail": [("Sigmoid", {})]}, ["--output", "logits"], "Use --output probabilities"),
        ({"tail": [("GlobalMaxPool", {})]}, [], "not a map"),
    ],
)
def test_a_model_that_does_not_fit_its_options_is_refused(build, tmp_path, shape, options, message):
    assert message in build(write_toy(tmp_path / "toy.onnx", **shape), *options, code=2).error


def test_a_truncated_model_is_named(build, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(onnx.load(write_toy(tmp_path / "toy.onnx")).SerializeToString()[:-500])
    assert "cut.onnx is truncated" in build(tmp_path / "cut.onnx", code=2).error
