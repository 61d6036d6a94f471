"""Messages and progress on stderr: a bar on a terminal, plain lines in a log."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 15
# These are the C0 and C1 controls, the marks that reverse the direction of text, and bytes that are not UTF-8.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\udc80-\udcff]")


def printable(text: str) -> str:
    """Spells out control characters, with which a file's name could rewrite the terminal."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


@contextmanager
def progress(title: str) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the share done and a short note."""
    if sys.stderr.isatty():
        from rich import progress as bars
        from rich.console import Console

        label = bars.TextColumn("{task.description}", markup=False)
        columns = (label, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn())
        with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(printable(title), total=1)
            yield lambda done, note: bar.update(task, completed=done, description=printable(f"{title} {note}"))
        return

    last_line = time.monotonic()

    def log(done: float, note: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{title}: {done:.0%} {note}".rstrip())

    yield log


def tracked(items: Sequence[T], title: str) -> Iterator[T]:
    with progress(title) as update:
        for index, item in enumerate(items):
            update(index / len(items), "")
            yield item
