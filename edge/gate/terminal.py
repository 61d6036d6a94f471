"""Tables and summaries for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from edge.metrics.task import Task
from edge.metrics.tasks import TASKS
from edge.progress import printable

if TYPE_CHECKING:
    from edge.gate.report import Answer, Report
    from edge.runtime.timing import Speed

STATUS_STYLES = {"verified": "bold green", "simulated": "bold yellow", "failed": "bold red"}
Metrics = Mapping[str, Any]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], text_columns: int = 1) -> None:
    """Cells are text, never markup: some of them are users' file and host names."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(Text(printable(heading)), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table, "")


def metrics_line(task: Task, metrics: Metrics) -> str:
    """Leaves out what the labels cannot give."""
    known = [name for name in task.columns if metrics.get(name) is not None]
    return ", ".join(f"{task.columns[name]} {task.shown(name, metrics[name])}" for name in known)


def print_metrics(task: Task, rows: Mapping[str, Metrics], heading: str = "", names: Sequence[str] = ()) -> None:
    known = [name for name in names or task.columns if any(row[name] is not None for row in rows.values())]
    lines = [
        [title, _amount(task, row), *(task.shown(name, row[name]) for name in known)] for title, row in rows.items()
    ]
    print_table([heading, task.unit.title(), *(task.columns[name] for name in known)], lines)


def print_speed(speed: "Speed") -> None:
    rows = [[name, f"{t.p50_ms:.2f}", f"{t.p99_ms:.2f}", f"{t.fps:.1f}"] for name, t in speed.timings.items()]
    print_table(["", "p50 ms", "p99 ms", "FPS"], rows)


def print_report(report: "Report") -> None:
    """Prints the scores, the checks that need a look, and the page's first screen."""
    from edge.gate.answers import check_name, limit_text
    from edge.gate.report import STAGE_NAMES

    stages = {STAGE_NAMES[stage]: row for stage, row in report.stages.items()}
    if report.data.kind == "unlabelled":
        del stages[STAGE_NAMES["reference"]]
    print_metrics(TASKS[report.task], stages, "Agreement with FP32" if report.data.kind == "unlabelled" else "")
    rows: list[Sequence[str | Text]] = []
    for check in report.checks:
        is_main_drift = check.against != "absolute" and not check.frames
        if is_main_drift or not check.passed:
            interval = " to ".join(map(report.shown, check.interval or ()))
            result = Text(check.result, "green" if check.passed else "bold red")
            rows.append((check_name(check), report.shown(check.value), interval, limit_text(report, check), result))
    for limit in report.not_checked:
        rows.append((limit.label, "", "", limit_text(report, limit), Text("not checked yet", "yellow")))
    heading = f"Check (on {report.basis.views} views of each frame)" if report.basis.views > 1 else "Check"
    print_table([heading, "Value", "95% interval", "Budget", ""], rows)

    console = Console(soft_wrap=True, highlight=False)
    console.print(Text(printable(report.verdict), STATUS_STYLES[report.status]))
    print_answers(report.answers)
    for note in report.notes:
        console.print(Text(printable(note)))


def print_answers(answers: Iterable["Answer"]) -> None:
    console = Console(soft_wrap=True, highlight=False)
    for answer in answers:
        console.print(Text.assemble((answer.question, "bold"), " ", printable(answer.text)))


def _amount(task: Task, metrics: Metrics) -> str:
    return f"{metrics['found']}/{metrics['targets']}" if "found" in metrics else str(metrics[task.unit])
