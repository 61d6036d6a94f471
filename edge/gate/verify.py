"""Compiles a bundle's graphs here, picks one on the tune frames and gates it on the test frames."""

from contextlib import ExitStack
from datetime import datetime, timezone

from edge.bundle.engines import Engines
from edge.bundle.folder import PAGE, REPORT, Bundle, graph_file
from edge.bundle.validation import Validation, timing_frames
from edge.errors import EdgeError
from edge.files import write_whole
from edge.gate.advice import advice_for
from edge.gate.findings import Findings
from edge.gate.page import render_page
from edge.gate.report import Candidate, Report
from edge.gate.trial import run_trial
from edge.metrics.budgets import Budgets
from edge.metrics.checks import Check
from edge.metrics.tasks import TASKS
from edge.progress import say
from edge.runtime.backend import Runtime
from edge.runtime.predictor import Predictor
from edge.runtime.timing import Speed, measure_speed, race
from edge.targets import Precision

CHOOSING_SECONDS, GATING_SECONDS = 0.5, 1.0  # of timing


def verify(bundle: Bundle, runtime: Runtime) -> Report:
    """Writes the reports and, if the engine is real and passes, this machine's record of it."""
    bundle.check_files()
    manifest, engines = bundle.manifest, Engines(bundle, runtime)
    task, budgets = TASKS[manifest.task], manifest.budgets
    validation, findings = Validation(bundle.folder, manifest.validation), Findings(manifest)
    with ExitStack() as cleanup:
        predictors, candidates = _compile_all(engines, cleanup)
        precision = _choose(bundle, predictors, candidates, try_all=runtime.is_simulated)
        predictor = predictors[precision]
        tested = run_trial(task, predictor, validation.cases("test", "Scoring test frames"), findings.add_tested)
        stages = {stage: task.summary(scores) for stage, scores in tested.scores.items()}
        checks = [*tested.checks(budgets), task.blindness_floor(stages["engine"], budgets)]
        if any(frame.role == "unlabelled" for frame in manifest.validation):
            cases = validation.cases("unlabelled", "Scoring unlabelled frames")
            for check in run_trial(task, predictor, cases, findings.add_changes).checks(budgets):
                checks.append(check.model_copy(update={"frames": ("unlabelled",), "needed": 0}))
        speed = None
        if not runtime.is_simulated:
            speed = measure_speed(predictor, timing_frames(bundle), GATING_SECONDS, precision in manifest.screened)
            checks += _speed_checks(speed, budgets)
        layers = predictor.backend.layer_precisions()

    passed, needed = all(check.passed for check in checks), max(check.needed for check in checks)
    report = Report(
        status="failed" if not passed else "simulated" if runtime.is_simulated else "verified",
        precision=precision,
        target=manifest.target_name,
        task=manifest.task,
        data=manifest.data,
        frames={role: sum(f.role == role for f in manifest.validation) for role in ("tune", "test", "unlabelled")},
        evidence="sufficient" if stages["engine"][task.unit] >= needed else "insufficient",
        targets_needed=needed,
        stages=stages,
        checks=checks,
        candidates=candidates,
        changes=findings.changes,
        curves=findings.curves(),
        by_size=findings.by_size(),
        speed=speed,
        layers=layers,
        float_layers=manifest.graphs[precision],
        graph_bytes=(bundle.folder / graph_file(precision)).stat().st_size,
        runtime=runtime.name,
        device=runtime.device,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        advice=advice_for(checks, manifest, precision, stages),
    )
    engines.record(precision, passed)
    write_whole(bundle.folder / REPORT, report.model_dump_json(indent=1))
    write_whole(bundle.folder / PAGE, render_page(report, manifest, findings.crops))
    return report


def _compile_all(engines: Engines, cleanup: ExitStack) -> tuple[dict[Precision, Predictor], dict[Precision, Candidate]]:
    """A graph that does not compile here is passed over, and reported, as long as another does."""
    predictors, candidates, graphs = {}, {}, list(engines.bundle.manifest.graphs)
    for precision in graphs:
        try:
            predictors[precision] = predictor = engines.predictor(precision)
        except EdgeError as error:
            if precision == graphs[-1] and not predictors:
                raise
            say(str(error))
            candidates[precision] = Candidate(error=str(error))
            continue
        cleanup.callback(predictor.backend.close)
        candidates[precision] = Candidate()
    if not engines.runtime.is_simulated:
        times = race([predictor.backend.infer for predictor in predictors.values()], CHOOSING_SECONDS)
        candidates |= {precision: Candidate(p50_ms=ms) for precision, ms in zip(predictors, times, strict=True)}
    return predictors, candidates


def _choose(
    bundle: Bundle, predictors: dict[Precision, Predictor], candidates: dict[Precision, Candidate], try_all: bool
) -> Precision:
    """The fastest that holds every budget on the tune frames; else the fastest that quantization is not to
    blame in; else the most exact. Notes in `candidates` what it saw."""
    manifest = bundle.manifest
    by_speed = sorted(predictors, key=lambda precision: candidates[precision].p50_ms or 0)
    failures: dict[Precision, list[Check]] = {}
    for precision in by_speed if len(by_speed) > 1 else []:
        cases = Validation(bundle.folder, manifest.validation).cases("tune", f"Scoring {precision} on tune frames")
        checks = run_trial(TASKS[manifest.task], predictors[precision], cases).checks(manifest.budgets)
        failures[precision] = [check for check in checks if not check.passed]
        candidates[precision] = candidates[precision].model_copy(update={"holds_on_tune": not failures[precision]})
        if not failures[precision] and not try_all:
            break
    clean = [precision for precision, failed in failures.items() if not failed]
    blameless = [precision for precision, failed in failures.items() if all(c.scope == "total" for c in failed)]
    return [*clean, *blameless, list(predictors)[-1]][0]


def _speed_checks(speed: Speed, budgets: Budgets) -> list[Check]:
    """A sensor must keep up in any scene, so the slower case counts."""
    checks, cases = [], list(filter(None, (speed.end_to_end, speed.worst_case)))
    if budgets.min_fps:
        fps = min(case.fps for case in cases)
        checks.append(Check(name="min_fps", label="Frames a second", value=fps, limit=budgets.min_fps, is_floor=True))
    if budgets.max_p99_ms:
        p99 = max(case.p99_ms for case in cases)
        checks.append(Check(name="max_p99_ms", label="p99 latency, ms", value=p99, limit=budgets.max_p99_ms))
    return checks
