"""Drives our TensorRT backend through real bindings that have no library behind them.

Every attribute is looked up on the real class, and every call is held against the signatures in its docstring.
Prints, as JSON, the names that were used and the flags that each build had on.
"""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import tensorrt_bindings as real

from edge.errors import EdgeError
from edge.runtime import tensor_rt

used, parses, flags, layers = set(), [], set(), []
GRAPHS = {
    "fp32": [(real.LayerType.CONVOLUTION, real.float32)],
    "fp16": [(real.LayerType.CAST, real.float16), (real.LayerType.CONVOLUTION, real.float16)],
    "int8": [(real.LayerType.CAST, real.float16), (real.LayerType.QUANTIZE, real.int8)],
}
ANSWERS = {
    "parse": lambda _: parses.pop(0),
    "set_flag": lambda flag: flags.add(flag.name),
    "clear_flag": lambda flag: flags.discard(flag.name),
    "get_layer": lambda index: Double(real.ILayer, type=layers[index][0], dtype=layers[index][1]),
    "desc": lambda: "refused",
    "build_serialized_network": lambda *_: b"engine",
    "serialize": lambda: b"timings",
    "get_tensor_name": lambda index: ["probability", "frame"][index],
    "get_tensor_mode": lambda name: real.TensorIOMode.INPUT if name == "frame" else real.TensorIOMode.OUTPUT,
    "get_tensor_shape": lambda _: (1, 1, 8, 8),
    "get_engine_information": lambda _: '{"Layers": []}',
}
VALUES = {"num_io_tensors": 2}
PLAIN_TYPES = {"int": int, "SupportsInt": int, "bool": bool, "str": str, "buffer": bytes, "Buffer": bytes}


def real_class(annotation):
    return getattr(real, re.split(r"[.:]", annotation)[-1].replace("IParserError", "ParserError"), None)


def fits(argument, annotation):
    first = annotation.split(" | ")[0]
    kind = PLAIN_TYPES.get(first.split(".")[-1]) or real_class(first)
    assert kind, f"cannot check {annotation}"
    return issubclass(argument.kind if isinstance(argument, Double) else type(argument), kind)


def checked_call(function, arguments):
    """The return type of the overload that takes these arguments."""
    for parameters, result in re.findall(r"^(?:\d+\. )?\w+\(self: [^,)]+(.*)\) -> (\S+)", function.__doc__, re.M):
        declared = re.findall(r", \w+: ([^,=]+?)( = [^,]+)?(?=,|$)", parameters)
        counts = sum(not default for _, default in declared) <= len(arguments) <= len(declared)
        if counts and all(fits(argument, kind) for argument, (kind, _) in zip(arguments, declared, strict=False)):
            return result
    raise TypeError(f"{arguments} do not fit {function.__doc__}")


class Double:
    def __init__(self, kind, **values):
        """`values` are its properties, and those of the objects that it returns."""
        vars(self).update(kind=kind, values=values)

    def __setattr__(self, name, value):
        used.add(name)
        checked_call(
            SimpleNamespace(__doc__="set" + getattr(self.kind, name).fset.__doc__.replace("arg0", "self", 1)), [value]
        )

    def __getattr__(self, name):
        used.add(name)
        member = getattr(self.kind, name)
        if isinstance(member, property):
            return (VALUES | self.values).get(name, 1)

        def call(*arguments):
            result = real_class(checked_call(member, arguments))
            if name in ANSWERS:
                return ANSWERS[name](*arguments)
            return Double(result, **self.values) if result else True

        return call


class Module:
    def __getattr__(self, name):
        member = getattr(real, name)
        if name not in ("Builder", "OnnxParser", "Runtime"):
            return member
        return lambda *arguments: checked_call(member.__init__, arguments) and Double(member)


class Pipeline:
    input, output, device_input, device_output = None, "output", 1000, 2000

    def __init__(self, *shapes):
        self.close = lambda: None

    def prepare(self, work):
        self.run = lambda: work(7)


def build(graph, *parse_results):
    """The flags that are on in the end. TF32 is on at first, as in TensorRT."""
    layers[:], parses[:], VALUES["num_layers"] = GRAPHS[graph], parse_results, len(GRAPHS[graph])
    flags.clear()
    flags.add("TF32")
    try:
        runtime.compile(b"graph", Path(sys.argv[1]) / "timings")
    except EdgeError:
        return "refused"
    return sorted(flags)


tensor_rt.CudaPipeline = Pipeline
runtime = tensor_rt.TensorRt(Module(), "a GPU", 1024)
builds = {"strong": build("int8", True), "weak": {graph: build(graph, False, True) for graph in GRAPHS}}
with runtime.load(b"engine") as backend:
    assert backend.infer() == "output" and backend.layer_precisions() == {} and backend.gpu_memory() == 1
print(json.dumps(builds | {"names": sorted(used)}))
