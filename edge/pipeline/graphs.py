"""The calibration and quantization stages of a build, and their cache."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from edge.bundle.manifest import CalibrationTile
from edge.bundle.views import CALIBRATION_VIEWS
from edge.data.preprocess import Preprocessing
from edge.data.samples import Sample, identify
from edge.errors import EdgeError
from edge.gate.judge import Judge, passes_quantization
from edge.graph.metadata import describe_input
from edge.pipeline.cache import cached, cached_json
from edge.pipeline.models import Model
from edge.progress import say
from edge.quantize.calibration import Choice, Run, Views, choose_tiles, cut_tiles, shortlist
from edge.quantize.quantizer import Graph, float_graph, int8_plan, prepared
from edge.quantize.recipe import CalibrationRecipe
from edge.quantize.search import Verdict, search
from edge.targets import Precision, Target

VIEWS: Views = {view.name: view for view in CALIBRATION_VIEWS}
RANKING_TILES = {"small-target": 12, "camouflage": 2}  # One large object tells as much as several points.


@dataclass(frozen=True)
class Calibration:
    shortlisted: list[Run]
    choices: list[Choice]
    preprocessing: Preprocessing

    @classmethod
    def choose(cls, samples: Sequence[Sample], preprocessing: Preprocessing, count: int) -> "Calibration":
        shortlisted = shortlist(samples)
        dependencies = [identify(run) for run in shortlisted], preprocessing.model_dump(), count
        rows = cached_json("calibration", dependencies, lambda: choose_tiles(shortlisted, preprocessing, count, VIEWS))
        return cls(shortlisted, [Choice(*row) for row in rows], preprocessing)

    def tiles(self) -> np.ndarray:
        return cut_tiles(self.shortlisted, self.choices, self.preprocessing, VIEWS)

    def listed(self) -> tuple[CalibrationTile, ...]:
        samples = [self.shortlisted[choice.run][-1] for choice in self.choices]
        return tuple(
            CalibrationTile(name=sample.name, pixels=sample.identity().pixels, tile=choice.tile, reason=choice.reason)
            for sample, choice in zip(samples, self.choices, strict=True)
        )

    def identity(self) -> Any:
        return [(identify(self.shortlisted[run]), tile, reason) for run, tile, reason in self.choices]


@dataclass(frozen=True)
class Tuning:
    """This is how the search for fallback layers judges a graph."""

    samples: Sequence[Sample]
    judge: Judge
    identity: Any  # This is whatever else decides the answer, such as the runtime and the budgets.

    def verdict(self, graph: bytes) -> Verdict:
        if self.judge.passes(graph):
            return "passes"
        return "barely passes" if passes_quantization(self.judge.checks(graph)) else "fails"


class Graphs(NamedTuple):
    offered: dict[Precision, Graph]  # The fastest comes first.
    fp32: Graph  # The gate needs this one even where it is not on offer.


@dataclass(frozen=True)
class Quantization:
    """This is everything that decides a model's graphs."""

    model: Model
    target: Target
    precisions: Sequence[Precision]
    recipe: CalibrationRecipe
    calibration: Calibration
    tuning: Tuning

    def graphs(self) -> Graphs:
        """Returns the graphs, from the cache if nothing has changed."""
        reuse = "Reusing the graphs of an earlier build."
        made = _unpacked(cached("graphs", self._identity(), lambda: _packed(self._made()), on_reuse=reuse))
        offered = {precision: made[precision] for precision in self.precisions}
        if "int8" in offered and "int8" not in offered["int8"].multiply_adds:  # It would be INT8 in name only.
            if len(offered) == 1:
                raise EdgeError(f"No layer of {self.model.name} suits INT8 on this target. Leave --precision out.")
            say("No layer suits INT8 on this target.")
            del offered["int8"]
        return Graphs(offered, made["fp32"])

    def _identity(self) -> Any:
        settings = [part.model_dump() for part in (self.model.preprocessing, self.target, self.recipe)]
        frames = self.calibration.identity(), identify(self.tuning.samples)
        return self.model.digest, self.model.threshold, self.precisions, settings, frames, self.tuning.identity

    def _made(self) -> dict[Precision, Graph]:
        model = self.model
        exported = model.graph()
        describe_input(exported, model.preprocessing, model.threshold)
        recipe = self.recipe.adding(model.float_layers, model.fp32_layers)
        source = prepared(exported, self.target, self.calibration.tiles(), recipe)
        graphs: dict[Precision, Graph] = {"fp32": float_graph(source, "fp32")}
        if "fp16" in self.precisions:
            say("Making the FP16 graph.")
            graphs["fp16"] = float_graph(source, "fp16")
        if "int8" in self.precisions:
            say("Making the INT8 graph.")
            self.tuning.judge.use_fp32(graphs["fp32"].onnx)
            plan = int8_plan(source, model.preprocessing.level_step)
            graphs["int8"] = search(plan, self.tuning.verdict, self._tune_tiles)
        return graphs

    def _tune_tiles(self) -> np.ndarray:
        count = RANKING_TILES[self.model.task]
        return Calibration.choose(self.tuning.samples, self.model.preprocessing, count).tiles()


def _packed(graphs: dict[Precision, Graph]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        notes = {precision: asdict(graph) for precision, graph in graphs.items()}
        for precision, fields in notes.items():
            archive.writestr(precision, fields.pop("onnx"))
        archive.writestr("notes", json.dumps(notes))
    return content.getvalue()


def _unpacked(content: bytes) -> dict[Precision, Graph]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        notes = json.loads(archive.read("notes"))
        return {precision: Graph(archive.read(precision), **fields) for precision, fields in notes.items()}
