"""A user's own ONNX segmentation network, as a model."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from edge.bundle.manifest import ModelFacts
from edge.data.demo import demo_scene
from edge.data.preprocess import Preprocessing
from edge.errors import EdgeError
from edge.files import content_key
from edge.graph.cost import multiply_adds_by_precision
from edge.graph.edit import serialized, tidied
from edge.graph.lint import NEWEST_OPSET
from edge.graph.metadata import described_input
from edge.graph.onnx_input import InputForm, adapt_input, input_form
from edge.graph.onnx_output import chosen_output, end_in_probability, output_kind, undo_argmax
from edge.graph.probe import Probe
from edge.graph.simplify import OPSET, simplified, without_vanishing_weights
from edge.pipeline.cache import cached_json
from edge.pipeline.models import Mode, Model
from edge.pipeline.request import OnnxOptions
from edge.runtime.backend import Backend
from edge.runtime.onnx_runtime import OnnxRuntimeBackend, cpu_session, runtime_version
from edge.runtime.processor import processor_name
from edge.settings import validate

OLDEST_OPSET = 11
NEWEST_IR_VERSION = 10  # Every supported runtime reads this one.
DEFAULT_SIDE, SIZE_MULTIPLE = 256, 32  # These apply to a model that takes any size.
QUANTIZED_OPERATORS = {"DequantizeLinear", "DynamicQuantizeLinear", "ConvInteger", "MatMulInteger", "QLinearConv"}


@dataclass(frozen=True, eq=False, kw_only=True)
class OnnxModel(Model):
    proto: onnx.ModelProto
    form: InputForm
    options: OnnxOptions

    @classmethod
    def load(cls, path: Path, settings: Mapping[str, Any]) -> "OnnxModel":
        options, proto = validate(OnnxOptions, dict(settings), "The options"), _read(path)
        form = input_form(ir.from_proto(proto), path)
        own = described_input(proto)  # A graph that edge wrote says how to feed it.
        stated = {"mean", "std", "fit"} & options.model_fields_set
        return cls(
            proto=proto,
            form=form,
            options=options,
            name=path.with_suffix(".onnx").name,
            digest=content_key(hashlib.sha256(proto.SerializeToString()).hexdigest(), options.model_dump()),
            task=options.task,
            threshold=own.threshold if own else 0.5,
            preprocessing=own.preprocessing if own and not stated else _preprocessing(form, options, path),
            size_multiple=None if form.height and form.width else SIZE_MULTIPLE,
        )

    def graph(self) -> ir.Model:
        model = simplified(self._adapted.clone())
        if model.opset_imports[""] > NEWEST_OPSET and all(map(_fits_tensorrts_opset, model.graph.all_nodes())):
            model.opset_imports[""] = NEWEST_OPSET  # Later ones mostly add types, and the gate checks the result.
        return tidied(model)

    def backend(self) -> Backend:
        return OnnxRuntimeBackend(cpu_session(serialized(self._adapted)))

    def modes(self) -> Iterator[Mode]:
        yield Mode("FP32", self.backend(), runtime_version(), processor_name())

    def facts(self) -> ModelFacts:
        def count() -> int:
            return sum(multiply_adds_by_precision(self.graph()).values())

        return ModelFacts(
            name=self.name,
            digest=self.digest,
            is_onnx=True,
            parameters=sum(math.prod(tensor.dims) for tensor in self.proto.graph.initializer),
            multiply_adds=cached_json("costs", [self.digest, self.preprocessing.shape], count),
        )

    @cached_property
    def _adapted(self) -> ir.Model:
        """This is the user's graph with our input and output."""
        model = self._with_our_input(batch=1)
        samples = self._sample_outputs(model, batch=1)
        chosen = chosen_output(samples, self.options.output_name, self.name)
        if self.form.batch not in (1, None):
            self._check_batch_of_one(samples[chosen], chosen, self.form.batch)
        kind = output_kind(model.graph, samples[chosen], self.options.output, self.name)
        result = next(value for value in model.graph.outputs if value.name == chosen)
        end_in_probability(model.graph, result, samples[chosen], kind, self.preprocessing.shape[1:])
        return tidied(without_vanishing_weights(model))

    def _with_our_input(self, batch: int) -> ir.Model:
        model = ir.from_proto(self.proto)
        model.ir_version = NEWEST_IR_VERSION
        adapt_input(model, self.form, self.preprocessing.shape, batch)
        undo_argmax(model.graph)
        return tidied(model)

    def _sample_outputs(self, model: ir.Model, batch: int) -> dict[str, np.ndarray]:
        """Returns, for each output, what it gives for a scene with targets and for one of noise."""
        width, height = self.preprocessing.size
        noise = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
        scenes = [self.preprocessing.planes(frame) for frame in (demo_scene(1, width, height)[0], noise)]
        try:
            probe = Probe(model)
            results = [probe(np.stack([planes] * batch)) for planes in scenes]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            fix = "Check --size" if self.form.batch in (1, None) else "Export it with a batch size of 1"
            raise EdgeError(f"{self.name} does not run at {width}x{height}: {str(error)[:300]}. {fix}.") from None
        names = [value.name or "" for value in model.graph.outputs]
        return {name: np.stack(values) for name, values in zip(names, zip(*results, strict=True), strict=True)}

    def _check_batch_of_one(self, alone: np.ndarray, output: str, batch: int) -> None:
        """A number in the graph that equals the batch size may mean something else."""
        together = self._sample_outputs(self._with_our_input(batch), batch)[output][:, :1]
        if together.shape != alone.shape or not np.allclose(together, alone, rtol=1e-3, atol=1e-3):
            raise EdgeError(f"{self.name} works only on batches of {batch}. Export it with a batch size of 1.")


def _preprocessing(form: InputForm, options: OnnxOptions, path: Path) -> Preprocessing:
    mean, std = _statistics(form, options, path)
    if not {len(mean), len(std)} <= {1, form.channels}:
        raise EdgeError(f"{path} takes {form.channels} channel(s). Give --mean and --std one value, or one for each.")
    settings = {
        "mean": np.broadcast_to(mean, form.channels).tolist(),
        "std": np.broadcast_to(std, form.channels).tolist(),
        "fit": options.fit,
        "size": (form.width or DEFAULT_SIDE, form.height or DEFAULT_SIDE),
    }
    return validate(Preprocessing, settings, "The options")


def _statistics(form: InputForm, options: OnnxOptions, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and the standard deviation on the 0 to 1 scale. Users may give them from 0 to 255."""
    mean, std = np.array(options.mean), np.array(options.std)
    if form.is_bytes and (mean.any() or (std != 1).any()):
        raise EdgeError(f"{path} takes uint8 pixels and scales them itself. Leave --mean and --std out.")
    if not form.is_bytes and max(mean.max(), std.max()) <= 1:
        return mean, std
    if 0 < mean.max() <= 1 or std.min() < 1:
        raise EdgeError("--mean and --std are on different scales. Give both from 0 to 1, or both from 0 to 255.")
    return mean / 255, std / 255


def _read(path: Path) -> onnx.ModelProto:
    """Reads the file, at our opset or a later one."""
    if not path.is_file():
        raise EdgeError(f"{path} is not a file. Give the path of an ONNX model.")
    try:
        proto = onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise EdgeError(f"{path} is truncated or not an ONNX model ({error}). Export it again.") from None
    opset = max((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset < OLDEST_OPSET:
        raise EdgeError(f"{path} has opset {opset}. Export it with {OLDEST_OPSET} or later.")
    _check_operators(proto, path)
    try:
        return onnx.version_converter.convert_version(proto, OPSET) if opset < OPSET else proto
    except RuntimeError as error:
        raise EdgeError(f"{path} cannot be raised to opset {OPSET}: {error}. Export it again.") from None


def _check_operators(proto: onnx.ModelProto, path: Path) -> None:
    if any(node.op_type in QUANTIZED_OPERATORS for node in proto.graph.node):
        raise EdgeError(f"{path} is quantized already. Give the FP32 model.")
    unknown = {(node.domain, node.op_type) for node in proto.graph.node if not onnx.defs.has(node.op_type, node.domain)}
    unknown -= {(function.domain, function.name) for function in proto.functions}
    if unknown:
        names = ", ".join(sorted(f"{domain}::{operator}" for domain, operator in unknown))
        raise EdgeError(f"{path} uses {names}, which no target runs. Export it with standard operators.")


def _fits_tensorrts_opset(node: ir.Node) -> bool:
    if not onnx.defs.has(node.op_type, NEWEST_OPSET):
        return False
    schema = onnx.defs.get_schema(node.op_type, NEWEST_OPSET)
    return not schema.deprecated and set(node.attributes) <= set(schema.attributes)
