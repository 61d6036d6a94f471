"""The TensorRT backend, as far as it can be checked with no GPU."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from edge.runtime.tensor_rt import inspected_precisions


def test_the_inspectors_weighted_layers_are_counted_and_its_reformats_are_not():
    def layer(name, kind, **first_input):
        return {"Name": name, "LayerType": kind, "Inputs": [{"Name": "float_x", **first_input}]}

    layers = [
        layer("Reformatting CopyNode for conv", "Reformat", **{"Format/Datatype": "Row major linear FP32"}),
        layer("a", "CaskConvolution", **{"Format/Datatype": "Thirty-two wide channel vectorized row major Int8"}),
        layer("pool", "CaskPooling", **{"Format/Datatype": "Int8"}),
        layer("b", "CaskGemmConvolution", **{"Format/Datatype": "Channel major FP16 format"}),
        layer("move", "kgen", Datatype="Half"),
        layer("c", "correlation", Datatype="Half", Format="(NHWC) Channel major format"),
        layer("d", "gemm", Datatype="Float"),
        {"Name": "weights", "LayerType": "Constant", "Inputs": []},
    ]
    assert inspected_precisions(json.dumps({"Layers": layers})) == {"a": "int8", "b": "fp16", "c": "fp16", "d": "fp32"}


@pytest.mark.parametrize("version", ["10.3.0", "10.16.1.11", "11.4.0.106"])
def test_the_builder_sets_the_right_flags_with_names_and_arguments_that_the_real_bindings_have(
    version, device_python, tmp_path
):
    if "EDGE_TEST_TENSORRT_BINDINGS" not in os.environ:
        pytest.skip(".ci/run installs TensorRT's bindings")
    bindings = Path(os.environ["EDGE_TEST_TENSORRT_BINDINGS"]) / version
    module = next(bindings.glob("tensorrt_bindings/tensorrt*.so"))
    undefined = subprocess.check_output(["nm", "-D", "-u", module], text=True)
    symbols = re.findall(r"U (\w*(?:_INTERNAL|getInfer|getNvOnnx|Registry|NvInferPlugins|getLogger)\w*)", undefined)
    (tmp_path / "stub.c").write_text("".join(f"long {symbol}() {{ return 0; }}\n" for symbol in symbols))
    for library in re.findall(r"\[(libnv\S+)\]", subprocess.check_output(["readelf", "-d", module], text=True)):
        subprocess.run(["gcc", "-shared", "-fPIC", tmp_path / "stub.c", "-o", tmp_path / library], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(bindings)}
    script = Path(__file__).with_name("tensorrt_double.py")
    seen = json.loads(subprocess.check_output([device_python, script, tmp_path], env=environment))

    assert {"execute_async_v3", "set_timing_cache", "get_engine_information", "get_error"} <= set(seen["names"])
    assert seen["strong"] == []
    if version.startswith("11."):
        assert seen["weak"] == dict.fromkeys(("fp32", "fp16", "int8"), "refused")
    else:
        pinned = "PREFER_PRECISION_CONSTRAINTS"
        assert seen["weak"] == {"fp32": [pinned], "fp16": ["FP16", pinned], "int8": ["FP16", "INT8", pinned]}
        assert "set_output_type" in seen["names"]
