"""Turns what the gate found into a report."""

import hashlib
import math
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Literal, get_args

from edge.bundle.folder import Bundle, graph_file
from edge.bundle.manifest import Manifest, Role
from edge.gate import limits
from edge.gate.advice import Facts, advice_for
from edge.gate.answers import answers_for, notes_for
from edge.gate.evidence import LEAST_RECORDINGS, Evidence
from edge.gate.findings import Findings
from edge.gate.report import Basis, Candidate, Hashes, Report
from edge.metrics.checks import Check
from edge.runtime.backend import Runtime
from edge.runtime.timing import Speed
from edge.targets import Precision

RULE_OF_THREE = 3  # A rate is shown to be under a limit only on frames where the limit allows this many events.


@dataclass(frozen=True)
class Attempt:
    """One engine on the test frames."""

    precision: Precision
    evidence: Evidence
    checks: list[Check]
    findings: Findings
    speed: Speed | None
    layers: dict[str, str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def report_of(attempt: Attempt, candidates: dict[Precision, Candidate], bundle: Bundle, runtime: Runtime) -> Report:
    manifest, evidence, findings = bundle.manifest, attempt.evidence, attempt.findings
    basis = Basis(objects=evidence.objects, recordings=len(set(evidence.recordings)), views=len(evidence.views))
    needed = _objects_needed(attempt.checks, basis, manifest)
    report = Report(
        status=_status(attempt, runtime),
        precision=attempt.precision,
        target=manifest.target_name,
        task=manifest.task,
        threshold=manifest.threshold,
        operating_point=manifest.operating_point,
        long_runs=manifest.long_runs,
        data=manifest.data,
        frames={role: sum(frame.role == role for frame in manifest.validation) for role in get_args(Role)},
        evidence="sufficient" if basis.objects >= needed else "insufficient",
        targets_needed=needed,
        basis=basis,
        stages=evidence.summaries,
        recordings=findings.rows.worst_first(),
        checks=attempt.checks,
        not_checked=[] if attempt.speed else limits.speed_limits(manifest.budgets),
        candidates=candidates,
        changes=findings.changes,
        dim_changes=findings.dim_changes,
        curves=findings.curves(),
        by_size=findings.by_size(),
        speed=attempt.speed,
        multiply_add_shares=_shares(manifest.multiply_adds.get(attempt.precision, {})),
        layers=attempt.layers,
        float_layers=manifest.graphs[attempt.precision],
        graph_bytes=(bundle.folder / graph_file(attempt.precision)).stat().st_size,
        hashes=_hashes(bundle, attempt.precision),
        runtime=runtime.name,
        device=runtime.device,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        advice=advice_for(attempt.checks, _facts(attempt, manifest)),
    )
    return report.model_copy(update={"answers": answers_for(report), "notes": notes_for(report, manifest)})


def _status(attempt: Attempt, runtime: Runtime) -> Literal["simulated", "verified", "failed"]:
    if not attempt.passed:
        return "failed"
    return "simulated" if runtime.is_simulated else "verified"


def _objects_needed(checks: list[Check], basis: Basis, manifest: Manifest) -> int:
    """It is more than there are whenever an interval crosses its budget, or the recordings are too few."""
    wanted = [check.needed for check in checks]
    if not all(check.resolved for check in checks):
        wanted.append(math.ceil(1.25 * basis.objects))
    if basis.recordings < LEAST_RECORDINGS:
        wanted.append(basis.objects + LEAST_RECORDINGS - basis.recordings)
    limit, point = manifest.budgets.alarm_rate, manifest.operating_point
    if limit and limit.most and point:
        wanted.append(math.ceil(basis.objects * RULE_OF_THREE / (limit.most * point.test_exposure)))
    return max(wanted)


def _shares(multiply_adds: dict[Precision, int]) -> dict[Precision, float] | None:
    total = sum(multiply_adds.values())
    return {precision: 100 * count / total for precision, count in multiply_adds.items() if count} if total else None


def _hashes(bundle: Bundle, precision: Precision) -> Hashes:
    manifest = bundle.manifest
    files = dict.fromkeys(frame.file for frame in manifest.validation)
    return Hashes(
        manifest=bundle.digest,
        graph=manifest.files[graph_file(precision)],
        data=hashlib.sha256("".join(manifest.files[name] for name in files).encode()).hexdigest(),
        models={stage: model.digest for stage, model in manifest.models.items()},
    )


def _facts(attempt: Attempt, manifest: Manifest) -> Facts:
    floors, findings = limits.floors(attempt.evidence, "reference", manifest), attempt.findings
    return Facts(
        manifest=manifest,
        precision=attempt.precision,
        fp32_failures=frozenset(check.name for check in floors if not check.passed),
        has_targets=attempt.evidence.objects > 0,
        labelled_share=findings.labelled_pixels / max(findings.pixels, 1),
        flagged_share=findings.flagged_pixels / max(findings.pixels, 1),
    )
