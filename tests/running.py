"""Follows an `edge run` that has a process of its own."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager


@contextmanager
def started(*arguments, python=sys.executable, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([python, "-m", "edge", "run", *arguments], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, wanted):
    lines, deadline = [], time.monotonic() + 60
    while not lines or not wanted(lines[-1]):
        assert time.monotonic() < deadline, lines[-5:]
        line = process.stdout.readline()
        assert line, process.stderr.read()
        lines.append(json.loads(line))
    return lines
