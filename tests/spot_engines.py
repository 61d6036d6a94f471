"""A spot detector in NumPy, with faults to order, so that the gate can be tested with no export or quantization."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edge import catalog
from edge.bundle.folder import Bundle, graph_file
from edge.bundle.manifest import Manifest, ModelFacts
from edge.data.preprocess import Preprocessing
from edge.files import content_key, file_digest
from edge.metrics.budgets import Budgets
from edge.pipeline.baselines import write_validation
from edge.pipeline.frames import Frames
from edge.pipeline.long_runs import score_long_runs
from edge.pipeline.models import Model
from edge.pipeline.operating_point import choose_operating_point
from edge.runtime.backend import Backend, Runtime
from edge.targets import Target

SIDE = 96


class Spots(Backend):
    """It flags pixels that stand `contrast` grey levels above their surroundings."""

    def __init__(self, planes=1, contrast=22.0, blind_below=0, blind_with_history=False, on_call=lambda: None):
        self.input = np.zeros((1, planes, SIDE, SIDE), np.float32)
        self.contrast, self.blind_below, self.blind_with_history = contrast, blind_below, blind_with_history
        self.on_call = on_call

    def infer(self):
        self.on_call()
        grey = 255 * self.input[0, 0]
        height = grey - cv2.medianBlur(np.rint(grey).clip(0, 255).astype(np.uint8), 11)
        logit = (height - self.contrast) / 4
        if height.max() < self.blind_below or (self.blind_with_history and self.input[0, 2].any()):
            logit -= 100
        return (1 / (1 + np.exp(-logit.clip(-30, 30))))[None, None]


class SpotRuntime(Runtime):
    """Its graphs are the arguments of `Spots`, as JSON. It counts the frames that each is run on."""

    name, device = "spots", "here"

    def __init__(self, is_simulated=True):
        self.is_simulated, self.calls = is_simulated, Counter()

    def compile(self, graph, cache=None):
        return graph

    def load(self, engine):
        return Spots(**json.loads(engine), on_call=lambda: self.calls.update([engine]))


@dataclass(frozen=True, eq=False, kw_only=True)
class SpotModel(Model):
    contrast: float
    is_onnx: bool = False

    def graph(self):
        raise NotImplementedError

    def modes(self):
        raise NotImplementedError

    def backend(self):
        return Spots(self.preprocessing.shape[0], self.contrast)

    def facts(self):
        return ModelFacts(name=self.name, parameters=1, digest=self.digest, is_onnx=self.is_onnx)


def spot_model(contrast=22.0, history=False, **fields):
    preprocessing = Preprocessing(mean=(0,), std=(1,), size=(SIDE, SIDE), history=history)
    settings = {"name": "spots", "task": "small-target", "threshold": 0.5, "size_multiple": None} | fields
    return SpotModel(digest=content_key(contrast), preprocessing=preprocessing, contrast=contrast, **settings)


def spot_bundle(folder: Path, data=(), unlabelled=(), model=None, graphs=None, **budgets) -> Bundle:
    """`graphs` holds each precision's faults."""
    model, budgets = model or spot_model(), Budgets(**budgets)
    scored, facts = Frames.gather(data, unlabelled).validation(model.trained_on)
    point = choose_operating_point(model, scored, budgets)
    threshold = point.threshold if point else model.threshold
    folder.mkdir()
    validation = write_validation(folder, scored, {"reference": model}, threshold)
    graphs = graphs or {"int8": {}}
    for precision, faults in graphs.items():
        arguments = {"planes": model.preprocessing.shape[0], "contrast": model.contrast} | faults
        (folder / graph_file(precision)).write_text(json.dumps(arguments))
    manifest = Manifest(
        target_name="cpu",
        target=catalog.load(Target, "targets", "cpu"),
        task=model.task,
        input_shape=(1, *model.preprocessing.shape),
        preprocessing=model.preprocessing,
        threshold=threshold,
        operating_point=point,
        long_runs=score_long_runs(model, scored["test"], validation),
        budgets=budgets,
        graphs={precision: {} for precision in graphs},
        multiply_adds={"int8": {"int8": 90, "fp32": 10}, "fp32": {"fp32": 100}},
        models={"reference": model.facts()},
        data=facts,
        calibration=(),
        validation=validation.frames,
        views=validation.views,
        files={name: file_digest(folder / name) for name in [*map(graph_file, graphs), *validation.files]},
        versions={},
    )
    (folder / "manifest.json").write_text(manifest.as_json())
    return Bundle(folder)
