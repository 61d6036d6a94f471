"""The pages of `edge build` and `edge eval --report`. Each is one file that needs no network."""

import base64
from collections import Counter
from typing import Any, get_args

import jinja2

from edge.bundle.manifest import Manifest
from edge.gate import answers
from edge.gate.evaluation import Evaluation, Subject
from edge.gate.findings import Findings
from edge.gate.pictures import Gallery, Kind
from edge.gate.plot import plot_curves
from edge.gate.report import STAGE_NAMES, Report
from edge.metrics.tasks import TASKS

PICTURES_OF_EACH_KIND = 12
PICTURES_IN_AN_EVALUATION = 60


def render_page(report: Report, manifest: Manifest, findings: Findings) -> str:
    curves = {STAGE_NAMES[stage]: points for stage, points in report.curves.items()}
    is_labelled = report.data.kind != "unlabelled"
    return _render(
        "page.html",
        findings.gallery,
        PICTURES_OF_EACH_KIND,
        report=report,
        manifest=manifest,
        task=TASKS[report.task],
        is_labelled=is_labelled,
        stage_names=STAGE_NAMES,
        crops=findings.crops(),
        changes=Counter(change.kind for change in report.changes),
        dim_changes=Counter(change.kind for change in report.dim_changes),
        precisions=Counter(report.layers.values()),
        calibration=Counter(tile.reason for tile in manifest.calibration),
        plot=plot_curves(curves, report.threshold) if is_labelled else None,
    )


def render_evaluation(evaluation: Evaluation, subject: Subject, gallery: Gallery) -> str:
    return _render(
        "evaluation.html",
        gallery,
        PICTURES_IN_AN_EVALUATION,
        evaluation=evaluation,
        subject=subject,
        task=TASKS[evaluation.task],
        answers=answers.evaluation_answers(evaluation),
        plot=plot_curves({subject.name: evaluation.curve}, subject.predictor.threshold),
    )


def _render(template: str, gallery: Gallery, pictures_of_each_kind: int, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edge.gate", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.globals.update(check_name=answers.check_name, limit_text=answers.limit_text, counted=answers.counted)
    pictures = {kind: gallery.pictures(kind, pictures_of_each_kind) for kind in get_args(Kind)}
    return environment.get_template(template).render(pictures=pictures, **values)
