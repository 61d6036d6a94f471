"""A hand-set spot detector as an ONNX file, and ways to tamper with a bundle."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge.files import file_digest


def write_toy(path, channels=1, size=("height", "width"), opset=13, gain=1.0, bias=-6.0, tail=()):
    """Logits from centre-minus-surround contrast on a 0 to 1 input. `gain` scales the inner tensors only."""
    contrast = np.full((9, 9), -1 / 32, np.float32)
    contrast[1:-1, 1:-1] = 0
    contrast[4, 4] = 1
    constants = {
        "contrast": np.tile(contrast / channels * gain, (16, channels, 1, 1)),
        "mix": np.eye(16, dtype=np.float32).reshape(16, 16, 1, 1),
        "logit": np.full((1, 16, 1, 1), 60 / 16 / gain, np.float32),
        "bias": np.float32([bias]),
        "pads": np.int64([0, 0, 4, 4, 0, 0, 4, 4]),
    }
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["padded"], mode="reflect"),
        helper.make_node("Conv", ["padded", "contrast"], ["a"], name="contrast"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "mix"], ["c"], name="mix"),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("Conv", ["d", "logit", "bias"], ["y0"], name="logit"),
    ]
    for index, (operator, attributes) in enumerate(tail):
        nodes.append(helper.make_node(operator, [f"y{index}"], [f"y{index + 1}"], **attributes))
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", channels, *size])],
        [helper.make_tensor_value_info(f"y{len(tail)}", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def edit_manifest(bundle, edit):
    manifest = json.loads((bundle / "manifest.json").read_text())
    edit(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def tamper(bundle, precision, change):
    """Leaves the bundle with that graph alone, changed, and with hashes that match it."""
    name = f"model.{precision}.onnx"
    model = onnx.load(bundle / name)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(change(tensor.name, numpy_helper.to_array(tensor)), tensor.name))
    onnx.save(model, bundle / name)

    def edit(manifest):
        manifest["files"][name] = file_digest(bundle / name)
        manifest["graphs"] = {precision: manifest["graphs"][precision]}

    edit_manifest(bundle, edit)


def ruin_scales(name, array):
    return np.asarray(array * 30) if name.endswith("/int8/scale") else array


def failed_checks(report):
    return {check["name"] for check in report["checks"] if not check["passed"]}
