"""Runs a release's gate on the device."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .service import Service
from .system import Refusal, attempt, last_line

SPEED_CHECKS = {"min_fps", "max_p99_ms"}


@contextmanager
def gated(release: Path, service: Service) -> Iterator[dict[str, str]]:
    """Yields the reports of a release that passes its gate, timed while the service is stopped."""
    if service.was_running:
        # Compiling takes minutes, so the sensor keeps running through it, and stops only for an accurate release.
        result = verify(release)
        if result.returncode == 3 and result.stdout and failed_checks(release) - SPEED_CHECKS:
            raise gate_failure(release)
    with service.paused():
        result = verify(release)
        if result.returncode not in (0, 3) or not result.stdout:
            raise Refusal(last_line(result))
        if result.returncode:
            raise gate_failure(release)
        yield read_reports(release)


def verify(release: Path) -> subprocess.CompletedProcess[str]:
    return attempt([release / "edge", "verify", "--json", release], release)


def read_reports(release: Path) -> dict[str, str]:
    return {name: (release / name).read_text("utf-8") for name in ("report.json", "report.html")}


def failed_checks(release: Path) -> set[str]:
    checks = json.loads((release / "report.json").read_bytes())["checks"]
    return {check["name"] for check in checks if not check["passed"]}


def gate_failure(release: Path) -> Refusal:
    return Refusal("It fails its gate on this device.", 3, reports=read_reports(release))
