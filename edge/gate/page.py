"""report.html: one file that needs no network."""

import base64
import io
from collections import Counter

import jinja2

from edge.bundle.manifest import Manifest
from edge.gate.report import STAGE_NAMES, Change, Report
from edge.metrics.tasks import TASKS

LINE_STYLES = {"reference": ("#555555", "-"), "pruned": ("#0072b2", "--"), "engine": ("#d55e00", ":")}


def render_page(report: Report, manifest: Manifest, crops: list[tuple[Change, dict[str, bytes]]]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edge.gate", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("page.html").render(
        report=report,
        manifest=manifest,
        task=TASKS[report.task],
        stage_names=STAGE_NAMES,
        crops=crops,
        changes=Counter(change.kind for change in report.changes),
        precisions=Counter(report.layers.values()),
        calibration=Counter(tile.reason for tile in manifest.calibration),
        curves=_plot_curves(report) if report.curves else None,
    )


def _plot_curves(report: Report) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4))
    axes = figure.add_axes((0.09, 0.15, 0.89, 0.82))
    for stage, points in report.curves.items():
        colour, dashes = LINE_STYLES[stage]
        axes.plot([p.fa for p in points], [p.pd for p in points], dashes, color=colour, label=STAGE_NAMES[stage])
        axes.plot(report.stages[stage]["fa"], report.stages[stage]["pd"], "o", color=colour)
    axes.set(xlabel="Fa, per million pixels", ylabel="Pd, %")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Creator": None, "Date": None})
    return picture.getvalue()
