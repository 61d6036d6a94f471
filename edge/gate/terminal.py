"""Tables for a terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edge.gate.report import STAGE_NAMES, Report
from edge.metrics.task import Task
from edge.metrics.tasks import TASKS
from edge.runtime.timing import Speed

STATUS_STYLES = {"verified": "bold green", "simulated": "bold yellow", "failed": "bold red"}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], text_columns: int = 1) -> None:
    """Cells are text, never markup: some of them are users' file and host names."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table, "")


def print_metrics(task: Task, rows: dict[str, dict[str, float]]) -> None:
    def cells(metrics: dict[str, float]) -> list[str]:
        count = f"{metrics['found']:.0f}/" if "found" in metrics else ""
        return [*(f"{metrics[name]:.{task.decimals}f}" for name in task.labels), f"{count}{metrics[task.unit]:.0f}"]

    print_table(["", *task.labels.values(), task.unit.title()], [[name, *cells(row)] for name, row in rows.items()])


def print_speed(speed: Speed) -> None:
    rows = [[name, f"{t.p50_ms:.2f}", f"{t.p99_ms:.2f}", f"{t.fps:.1f}"] for name, t in speed.timings.items()]
    print_table(["", "p50 ms", "p99 ms", "FPS"], rows)


def print_report(report: Report) -> None:
    print_metrics(TASKS[report.task], {STAGE_NAMES[stage]: metrics for stage, metrics in report.stages.items()})
    rows = [
        (
            check.label,
            check.scope,
            report.shown(check.value),
            " to ".join(map(report.shown, check.interval or ())),
            f"{'at least' if check.is_floor else 'at most'} {report.shown(check.limit)}",
            Text("pass", "green") if check.passed else Text("FAIL", "bold red"),
        )
        for check in report.checks
    ]
    print_table(["Check", "Scope", "Value", "95% interval", "Budget", ""], rows, text_columns=2)
    if report.speed:
        print_speed(report.speed)
    console = Console(soft_wrap=True, markup=False, highlight=False, emoji=False)
    console.print(report.verdict, style=STATUS_STYLES[report.status])
    for line in report.notes + report.advice:
        console.print(line)
