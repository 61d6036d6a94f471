"""A user's own ONNX segmentation network."""

import hashlib
import math
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from edge.bundle.manifest import ModelFacts
from edge.data.preprocess import Preprocessing
from edge.errors import EdgeError
from edge.files import content_key
from edge.graph.edit import add_constant, add_node, serialized, tidied
from edge.graph.export import INPUT_NAME, OPSET, OUTPUT_NAME, simplified
from edge.graph.lint import NEWEST_OPSET
from edge.metrics.task import TaskName
from edge.pipeline.models import Model
from edge.quantize.half import FLOAT
from edge.runtime.backend import Backend
from edge.runtime.onnx_runtime import OnnxRuntimeBackend, cpu_session
from edge.settings import Settings, validate

OLDEST_OPSET = 11
NEWEST_IR_VERSION = 10  # that every supported runtime reads


class ForeignOptions(Settings):
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    fit: Literal["resize", "native"] = "resize"
    output: Literal["logits", "probabilities"] | None = None  # probabilities, if unset and it ends in a sigmoid
    output_name: str | None = None
    task: TaskName = "small-target"


class ForeignModel(Model):
    def __init__(self, path: Path, options: ForeignOptions) -> None:
        self._path, self._options, self._proto = path, options, _read(path)
        self.name, self.task, self.threshold = path.with_suffix(".onnx").name, options.task, 0.5
        self.digest = content_key(hashlib.sha256(self._proto.SerializeToString()).hexdigest(), options.model_dump())
        graph = ir.from_proto(self._proto).graph
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        shape = (
            [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape or ()] if inputs else []
        )
        if len(inputs) != 1 or len(shape) != 4 or shape[0] not in (1, None) or shape[1] not in (1, 3):
            found = ", ".join(f"{value.name} {value.shape}" for value in inputs)
            raise EdgeError(f"{path} takes {found}. Export it with one input of (1, 1 or 3, height, width).")
        if inputs[0].dtype != FLOAT:
            raise EdgeError(f"{path} takes {inputs[0].dtype}. Export it in FP32; edge does the quantizing.")
        if any(node.op_type == "DequantizeLinear" for node in graph):
            raise EdgeError(f"{path} is quantized already. Give the FP32 model.")
        _, channels, height, width = shape
        self.size_multiple = None if height and width else 32
        statistics = {
            name: values * (channels or 1) if len(values) == 1 else values
            for name, values in (("mean", options.mean), ("std", options.std))
        }
        if any(len(values) != channels for values in statistics.values()):
            raise EdgeError(f"{path} takes {channels} channel(s). Give --mean and --std one value, or one for each.")
        settings: dict[str, Any] = {**statistics, "fit": options.fit, "size": (width or 256, height or 256)}
        self.preprocessing = validate(Preprocessing, settings, "The options")

    def graph(self) -> ir.Model:
        proto = self._proto
        try:
            if _opset(proto) < OPSET:
                proto = onnx.version_converter.convert_version(proto, OPSET)
        except RuntimeError as error:
            raise EdgeError(f"{self._path} cannot be raised to opset {OPSET}: {error}. Export it again.") from None
        model = simplified(self._adapted(proto))
        if _opset(proto) > NEWEST_OPSET and all(map(_fits_tensorrts_opset, model.graph.all_nodes())):
            model.opset_imports[""] = NEWEST_OPSET  # later ones mostly add types; the gate checks the result
        return model

    def backend(self) -> Backend:
        model = self._adapted(self._proto)
        try:
            backend = OnnxRuntimeBackend(cpu_session(serialized(model)))
            output = backend.infer()
        except Exception as error:  # ONNX Runtime's errors share no base class
            size = "{}x{}".format(*self.preprocessing.size)
            raise EdgeError(f"{self._path} does not run at {size}: {str(error)[:300]}. Check --size.") from None
        if self._options.output == "probabilities" and not 0 <= output.min() <= output.max() <= 1.001:
            raise EdgeError(f"{self._path} gives values outside 0 to 1. Use --output logits.")
        return backend

    def facts(self) -> ModelFacts:
        return ModelFacts(name=self.name, parameters=sum(math.prod(t.dims) for t in self._proto.graph.initializer))

    def _adapted(self, proto: onnx.ModelProto) -> ir.Model:
        """With a static input, and one output that is a probability map of the input's size."""
        model = ir.from_proto(proto)
        model.ir_version, graph = NEWEST_IR_VERSION, model.graph
        graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        graph.inputs[0].name, graph.inputs[0].shape = INPUT_NAME, ir.Shape((1, *self.preprocessing.shape))
        for index, node in enumerate(graph):
            node.name = node.name or f"{node.op_type}_{index}"
            for value in node.outputs:
                value.shape = None  # it may hold for another size
        named = {value.name: value for value in graph.outputs}
        if (wanted := self._options.output_name) and wanted not in named:
            raise EdgeError(f"{self._path} has no output {wanted}. Use one of: {', '.join(map(str, named))}.")
        result = named[wanted] if wanted else graph.outputs[0]
        graph.outputs[:] = [result]
        result.name = "edge/result"
        graph.outputs[:] = [self._as_probability(graph, result, simplified(tidied(model.clone())).graph.outputs[0])]
        graph.outputs[0].name, graph.outputs[0].shape = OUTPUT_NAME, ir.Shape((1, 1, *self.preprocessing.shape[1:]))
        return tidied(model)

    def _as_probability(self, graph: ir.Graph, value: ir.Value, inferred: ir.Value) -> ir.Value:
        def then(op_type: str, *constants: Any, **attributes: Any) -> ir.Value:
            extra = [add_constant(graph, f"edge/{op_type}", np.asarray(array)) for array in constants]
            return add_node(graph, op_type, f"edge/{op_type}", [value, *extra], FLOAT, **attributes)

        shape = [side for side in inferred.shape or () if isinstance(side, int)]
        if (
            len(shape) < 2
            or len(shape) != len(inferred.shape or ())
            or math.prod(shape[:-2]) > 2
            or min(shape[-2:]) < 8
        ):
            size = "{}x{}".format(*self.preprocessing.size)
            raise EdgeError(
                f"{self._path} gives {inferred.shape} at {size}, not a map of one or two classes. Check --size."
            )
        last, classes = inferred.producer(), math.prod(shape[:-2])
        ends_squashed = last is not None and last.op_type in ("Sigmoid", "Softmax")
        if self._options.output == "logits" and ends_squashed:
            raise EdgeError(f"{self._path} ends in a sigmoid or softmax already. Use --output probabilities.")
        is_logits = self._options.output != "probabilities" and not ends_squashed
        value = then("Reshape", [1, classes, *shape[-2:]])
        if classes == 2:  # background, then target
            value = then("Conv", np.array([-1 if is_logits else 0, 1], np.float32).reshape(1, 2, 1, 1))
        if tuple(shape[-2:]) != (size_wanted := self.preprocessing.shape[1:]):
            value = then(
                "Resize", np.zeros(0, np.float32), np.zeros(0, np.float32), [1, 1, *size_wanted], mode="linear"
            )
        return then("Sigmoid") if is_logits else value


def _read(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise EdgeError(f"{path} is truncated or not an ONNX model ({error}). Export it again.") from None
    if _opset(proto) < OLDEST_OPSET:
        raise EdgeError(f"{path} has opset {_opset(proto)}. Export it with {OLDEST_OPSET} or later.")
    unknown = {(node.domain, node.op_type) for node in proto.graph.node if not onnx.defs.has(node.op_type, node.domain)}
    if unknown := unknown - {(function.domain, function.name) for function in proto.functions}:
        names = ", ".join(sorted(f"{domain}::{operator}" for domain, operator in unknown))
        raise EdgeError(f"{path} uses {names}, which no target runs. Export it with standard operators.")
    return proto


def _fits_tensorrts_opset(node: ir.Node) -> bool:
    if not onnx.defs.has(node.op_type, NEWEST_OPSET):
        return False
    schema = onnx.defs.get_schema(node.op_type, NEWEST_OPSET)
    return not schema.deprecated and set(node.attributes) <= set(schema.attributes)


def _opset(proto: onnx.ModelProto) -> int:
    return max((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), default=0)
