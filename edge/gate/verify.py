"""Compiles a bundle's graphs here, and finds the fastest one that passes the gate."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from edge.bundle.engines import Engines
from edge.bundle.folder import PAGE, REPORT, Bundle
from edge.bundle.released_gain import gate_preprocessing
from edge.bundle.validation import Validation, fp32_graph_file, timing_frames
from edge.errors import EdgeError
from edge.files import write_whole
from edge.gate import limits
from edge.gate.advice import SPEED_CHECKS
from edge.gate.findings import Findings
from edge.gate.judge import Judge, passes_quantization
from edge.gate.page import render_page
from edge.gate.report import Candidate, Report
from edge.gate.reporting import Attempt, report_of
from edge.metrics.checks import Check
from edge.metrics.tasks import TASKS
from edge.progress import say
from edge.runtime.backend import Runtime
from edge.runtime.predictor import Predictor
from edge.runtime.timing import measure_speed, race
from edge.targets import Precision

CHOOSING_SECONDS, GATING_SECONDS = 0.5, 1.0  # The engines are timed for this long.


def verify(bundle: Bundle, runtime: Runtime, judge: Judge | None = None) -> Report:
    """Writes the reports and, if the engine is real and passes, this machine's record of it.

    A build gives the judge that has already scored some of the graphs on the tune frames.
    """
    bundle.check_files()
    manifest, engines = bundle.manifest, Engines(bundle, runtime)
    preprocessing, validation = gate_preprocessing(manifest), Validation.of(bundle)
    if judge is None:
        judge = Judge(TASKS[manifest.task], validation, runtime, preprocessing, manifest.threshold, manifest.budgets)
    if fp32_file := fp32_graph_file(bundle):
        judge.use_fp32((bundle.folder / fp32_file).read_bytes())
    with ExitStack() as cleanup:
        cleanup.callback(judge.close)
        contest = _Contest(engines, validation, judge, cleanup)
        attempt = contest.best_attempt()
    report = report_of(attempt, contest.candidates, bundle, runtime)
    engines.record(attempt.precision, attempt.passed)
    write_whole(bundle.folder / REPORT, report.model_dump_json(indent=1))
    write_whole(bundle.folder / PAGE, render_page(report, manifest, attempt.findings))
    return report


class _Contest:
    """Takes the graphs from the fastest to the most exact, and notes in `candidates` what it learns of each."""

    def __init__(self, engines: Engines, validation: Validation, judge: Judge, cleanup: ExitStack) -> None:
        self._engines, self._validation, self._judge, self._cleanup = engines, validation, judge, cleanup
        self._bundle, self._manifest = engines.bundle, engines.bundle.manifest
        self._is_timed = not engines.runtime.is_simulated
        self._predictors: dict[Precision, Predictor] = {}
        self.candidates = dict.fromkeys(self._manifest.graphs, Candidate())

    def best_attempt(self) -> Attempt:
        """Returns the first attempt that passes. If none does, the first that quantization is not to blame in."""
        attempts = []
        for precision in self._worth_testing():
            attempt = self._tested(precision)
            attempts.append(attempt)
            if attempt.passed:
                return attempt
            if all(check.name in SPEED_CHECKS for check in attempt.checks if not check.passed):
                return attempt  # The graphs that remain are slower still.
        if not attempts:
            raise EdgeError(list(self.candidates.values())[-1].error)
        return next((attempt for attempt in attempts if _fails_for_other_reasons(attempt.checks)), attempts[-1])

    def _worth_testing(self) -> Iterator[Precision]:
        """A graph that fails on the tune frames waits until the others have failed too, there or on the test frames."""
        order, is_any_tested = self._by_speed(), False
        harmed: list[Precision] = []
        waiting: list[Precision] = []  # These keep to the budgets for quantization, or are the last resort.
        for precision in order:
            if not self._compile(precision):
                continue
            is_last = precision == order[-1]
            if (is_last and not waiting) or self._passes_on_tune(precision):
                is_any_tested = True
                yield precision
            elif is_last or passes_quantization(self.candidates[precision].failures):
                waiting.append(precision)
            else:
                harmed.append(precision)
        yield from waiting or ([] if is_any_tested else harmed[-1:])

    def _by_speed(self) -> list[Precision]:
        """The target's usual precisions are timed. A last resort is compiled only if needed, which can take minutes."""
        graphs = list(self._manifest.graphs)
        if not self._is_timed:
            return graphs
        usual = [precision for precision in graphs if precision in self._manifest.target.precisions]
        compiled = [precision for precision in usual if self._compile(precision)]
        times = race([self._predictors[precision].backend.infer for precision in compiled], CHOOSING_SECONDS)
        for precision, milliseconds in zip(compiled, times, strict=True):
            self._note(precision, p50_ms=milliseconds)
        fastest_first = [precision for _, precision in sorted(zip(times, compiled, strict=True))]
        return fastest_first + [precision for precision in graphs if precision not in usual]

    def _compile(self, precision: Precision) -> bool:
        """A graph that does not compile here is passed over, and reported."""
        if precision in self._predictors:
            return True
        try:
            backend = self._cleanup.enter_context(self._engines.predictor(precision).backend)
        except EdgeError as error:
            if len(self.candidates) > 1:
                say(str(error))
            self._note(precision, error=str(error))
            return False
        self._predictors[precision] = Predictor(backend, gate_preprocessing(self._manifest), self._manifest.threshold)
        return True

    def _passes_on_tune(self, precision: Precision) -> bool:
        checks = self._judge.checks(self._bundle.graph(precision), self._predictors[precision])
        failures = tuple(check for check in checks if not check.passed)
        self._note(precision, holds_on_tune=not failures, failures=failures)
        return not failures

    def _tested(self, precision: Precision) -> Attempt:
        manifest, predictor = self._manifest, self._predictors[precision]
        budgets, findings = manifest.budgets, Findings(manifest)
        trial = self._judge.trial(predictor, "test", findings.add_tested)
        checks = trial.checks + limits.floors(trial.evidence, "engine", manifest)
        checks += limits.false_alarm_limit(trial.evidence, manifest)
        if self._validation.count("unlabelled"):
            extra = self._judge.trial(predictor, "unlabelled", findings.add_changes)
            checks += map(_on_unlabelled_frames, extra.checks)
        speed = None
        if self._is_timed and not trial.evidence.broken_frames:
            is_screened = precision in manifest.screened
            speed = measure_speed(predictor, timing_frames(self._bundle), GATING_SECONDS, is_screened)
            checks += limits.speed_checks(speed, budgets)
            self._note(precision, p50_ms=self.candidates[precision].p50_ms or speed.forward.p50_ms)
        failures = tuple(check for check in checks if not check.passed)
        self._note(precision, holds_on_test=not failures, failures=failures)
        return Attempt(precision, trial.evidence, checks, findings, speed, predictor.backend.layer_precisions())

    def _note(self, precision: Precision, **facts: Any) -> None:
        self.candidates[precision] = self.candidates[precision].model_copy(update=facts)


def _fails_for_other_reasons(checks: Sequence[Check]) -> bool:
    return all(check.passed for check in checks if check.against == "quantization" or check.name == "finite")


def _on_unlabelled_frames(check: Check) -> Check:
    """These frames are an extra guard. They can fail an engine, but the evidence is judged on the labelled ones."""
    return check.model_copy(update={"frames": ("unlabelled", *check.frames), "interval": None, "needed": 0})
