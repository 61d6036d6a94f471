"""Drives our TensorRT backend through real bindings that have no library behind them.

Every attribute is looked up on the real class, and every call is held against the signatures in its docstring.
Prints the names that were used.
"""

import contextlib
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import tensorrt_bindings as real

from edge.errors import EdgeError
from edge.runtime import tensor_rt

used, parses = set(), []
ANSWERS = {
    "parse": lambda _: parses.pop(0),
    "desc": lambda: "refused",
    "build_serialized_network": lambda *_: b"engine",
    "serialize": lambda: b"timings",
    "get_tensor_name": lambda index: ["probability", "frame"][index],
    "get_tensor_mode": lambda name: real.TensorIOMode.INPUT if name == "frame" else real.TensorIOMode.OUTPUT,
    "get_tensor_shape": lambda _: (1, 1, 8, 8),
    "get_engine_information": lambda _: '{"Layers": []}',
}
VALUES = {"num_io_tensors": 2, "dtype": real.float32, "type": real.LayerType.CONVOLUTION}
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
    def __init__(self, kind):
        vars(self)["kind"] = kind

    def __setattr__(self, name, value):
        used.add(name)
        checked_call(
            SimpleNamespace(__doc__="set" + getattr(self.kind, name).fset.__doc__.replace("arg0", "self", 1)), [value]
        )

    def __getattr__(self, name):
        used.add(name)
        member = getattr(self.kind, name)
        if isinstance(member, property):
            return VALUES.get(name, 1)

        def call(*arguments):
            result = real_class(checked_call(member, arguments))
            return ANSWERS[name](*arguments) if name in ANSWERS else Double(result) if result else True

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


tensor_rt.CudaPipeline = Pipeline
runtime = tensor_rt.TensorRt(Module(), "a GPU", 1024)
parses[:] = [False, True]  # a refusal, which only 10.3 may answer with weak typing
with contextlib.suppress(EdgeError):
    runtime.compile(b"graph")
parses[:] = [True]
backend = runtime.load(runtime.compile(b"graph", Path(sys.argv[1]) / "timings"))
assert backend.infer() == "output" and backend.layer_precisions() == {} and backend.gpu_memory() == 1
backend.close()
print(*used)
