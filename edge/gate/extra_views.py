"""FP32's predictions for the views that a bundle does not store, computed here from its FP32 graph when needed."""

import itertools
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from edge.bundle.packing import pack_maps, unpack_maps
from edge.bundle.validation import Run, Validation
from edge.bundle.views import PLAIN, View
from edge.data.preprocess import Preprocessing
from edge.errors import EdgeError
from edge.gate.agreement import near_threshold
from edge.gate.evidence import own_baseline
from edge.gate.scoring import view_probabilities
from edge.metrics.task import Task
from edge.progress import say
from edge.runtime.backend import Runtime
from edge.runtime.predictor import Predictor

CHECKED_RUNS = 16
MOST_FLIPPED_SHARE = 0.005  # Two FP32 libraries differ only in their last digits, which flips hardly any pixel.


class ExtraViews:
    """The graph is compiled at first use. Its predictions are kept, since several engines may need the same ones."""

    def __init__(
        self, task: Task, validation: Validation, runtime: Runtime, preprocessing: Preprocessing, threshold: float
    ) -> None:
        self.graph: bytes | None = None
        self._task, self._validation, self._runtime = task, validation, runtime
        self._preprocessing, self._threshold = preprocessing, threshold
        self._packed: dict[tuple[str, View], np.ndarray] = {}
        self._cleanup = ExitStack()

    @property
    def is_available(self) -> bool:
        return self.graph is not None and self._is_faithful

    @cached_property
    def _is_faithful(self) -> bool:
        """The graph may stand in for the original model only if it gives that model's stored predictions."""
        assert self.graph is not None
        say("The first views leave the drift unresolved. Scoring more of them.")
        try:
            backend = self._cleanup.enter_context(self._runtime.load(self._runtime.compile(self.graph)))
        except EdgeError as error:
            say(str(error))
            return False
        self._predictor = Predictor(backend, self._preprocessing, self._threshold)
        flagged = flipped = 0
        for run in itertools.islice(self._validation.runs("test", "Checking the FP32 graph"), CHECKED_RUNS):
            baselines = run.baselines(0)
            stored = baselines[own_baseline(baselines)] > self._threshold
            flagged += int(np.count_nonzero(stored))
            flipped += int(np.count_nonzero(stored != (self.maps(run, PLAIN) > self._threshold)))
        if flipped > max(1, MOST_FLIPPED_SHARE * flagged):
            say("The FP32 graph differs from the original model here, so no more views can be scored.")
            return False
        return True

    def maps(self, run: Run, view: View) -> np.ndarray:
        """Returns the probabilities (frames, height, width), on the frames' own pixels."""
        key, floor = (run.file, view), near_threshold(self._threshold)
        if key in self._packed:
            return unpack_maps(self._packed[key], run.shape)
        maps = [self._task.compact(each, floor) for each in view_probabilities(self._predictor, run.cases, view)]
        self._packed[key] = pack_maps(maps)
        return np.stack(maps)

    def close(self) -> None:
        self._cleanup.close()
