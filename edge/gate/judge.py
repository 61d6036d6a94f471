"""Holds engines against FP32, and remembers their tune scores, so that no graph is scored on those frames twice."""

import hashlib
from collections.abc import Sequence

from edge.bundle.manifest import Role
from edge.bundle.validation import Validation
from edge.data.preprocess import Preprocessing
from edge.gate.extra_views import ExtraViews
from edge.gate.trial import Trial, Watcher, decide, gather_evidence
from edge.metrics.budgets import Budgets
from edge.metrics.checks import Check
from edge.metrics.task import Task
from edge.runtime.backend import Runtime
from edge.runtime.predictor import Predictor

MARGIN = 0.5  # The gate reliably passes an engine whose true drift is within this share of its budget.


class Judge:
    def __init__(
        self,
        task: Task,
        validation: Validation,
        runtime: Runtime,
        preprocessing: Preprocessing,
        threshold: float,
        budgets: Budgets,
    ) -> None:
        self._task, self._validation, self._runtime = task, validation, runtime
        self._preprocessing, self._threshold, self._budgets = preprocessing, threshold, budgets
        self._checks: dict[bytes, list[Check]] = {}
        self._extra_views = ExtraViews(task, validation, runtime, preprocessing, threshold)

    def use_fp32(self, graph: bytes) -> None:
        """With the model's FP32 graph, more views can be scored than the bundle stores."""
        self._extra_views.graph = graph

    def trial(self, predictor: Predictor, role: Role, watch: Watcher | None = None) -> Trial:
        evidence = gather_evidence(self._task, predictor, self._validation, role, self._extra_views, watch)
        return decide(evidence, self._budgets)

    def close(self) -> None:
        self._extra_views.close()

    def passes(self, graph: bytes) -> bool:
        """Whether quantization leaves enough room in its budgets for the graph to pass on the test frames too."""
        return all(_has_room(check) for check in self.checks(graph) if check.against != "total")

    def checks(self, graph: bytes, compiled: Predictor | None = None) -> list[Check]:
        """A caller that has already compiled the graph gives its predictor."""
        digest = hashlib.sha256(graph).digest()
        if digest not in self._checks:
            self._checks[digest] = self._scored(compiled) if compiled else self._compiled_and_scored(graph)
        return self._checks[digest]

    def _compiled_and_scored(self, graph: bytes) -> list[Check]:
        with self._runtime.load(self._runtime.compile(graph)) as backend:
            return self._scored(Predictor(backend, self._preprocessing, self._threshold))

    def _scored(self, predictor: Predictor) -> list[Check]:
        return self.trial(predictor, "tune").checks


def passes_quantization(checks: Sequence[Check]) -> bool:
    return all(check.passed for check in checks if check.against != "total")


def _has_room(check: Check) -> bool:
    """An mIoU that only just passes here would fail on the test frames half of the time."""
    is_surely_worse = check.name == "miou" and check.interval is not None and check.interval[0] > 0
    return check.allows(check.value / MARGIN if is_surely_worse else check.value)
