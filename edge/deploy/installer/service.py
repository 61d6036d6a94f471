"""Sets up, pauses and watches the systemd service."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .system import Refusal, attempt, not_ours, replace_text, run, text_of

SERVICE = "edge.service"
UNIT = """[Unit]
Description=Infrared target detection
After=network.target
StartLimitIntervalSec=0

[Service]
WorkingDirectory=
ExecStart=/bin/sh current/edge run current
Restart=on-failure
RestartSec=5
SuccessExitStatus=130 143

[Install]
WantedBy={boot_target}
"""
FOLDER_LINE = re.compile(r"^WorkingDirectory=.*$", re.MULTILINE)
SOURCE_LINE = re.compile(r'^sources = \["(?:[^"\\\n]|\\.)*"\]$', re.MULTILINE)


class Service:
    """The systemd unit that runs `current`. In its two files, edge rewrites one line each and keeps the user's."""

    def __init__(self, root: Path, source: str | None, watch_seconds: float) -> None:
        """Refuses a new `source` if setting it would replace something of the user's."""
        self._source, self._watch_seconds = source, watch_seconds
        self._unit, self._settings = root / SERVICE, root / "edge.toml"
        self._earlier_settings = text_of(self._settings)
        self._folder_line = f"WorkingDirectory={str(root).replace('%', '%%')}/"
        self._is_system = os.geteuid() == 0
        self._journalctl = ["journalctl", "--unit" if self._is_system else "--user-unit", SERVICE]
        self._is_paused = False

        self._has_own_unit = "\nExecStart=/bin/sh current/edge run current" in text_of(self._unit)
        state = self._state() if self._has_own_unit or source else {}
        other_unit = self._other_unit(state)
        if source:
            self._refuse_to_replace(other_unit)
        self._is_installed = self._has_own_unit and not other_unit
        activity = state.get("ActiveState") if self._is_installed else "inactive"
        self._may_be_running = activity not in ("inactive", "failed")  # also between a failure and its restart
        self.was_running = activity == "active"
        self.was_working = self.was_running and not has_no_signal(self._journal("--lines=5"))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the service, and starts it again unless the block has."""
        self._is_paused = self._may_be_running
        try:
            if self._is_paused:
                run(self._systemctl("stop", SERVICE))
            yield
        finally:
            if self._is_paused:
                attempt(self._systemctl("start", SERVICE))

    def start(self, scratch: Path) -> str:
        """Starts it on the current release, if there is a service or one is asked for. Returns a note for the user."""
        if not self._source and not self._is_installed:
            return ""
        started = time.time()
        try:
            if self._source:
                self._configure(scratch)
            run(self._systemctl("restart", SERVICE))
        except (Refusal, OSError) as error:
            raise Refusal(f"the service did not start: {str(error).rstrip('.')}.") from None
        self._is_paused = False
        return self._watch(started)

    def restore(self, scratch: Path) -> None:
        if self._source and self._earlier_settings:
            replace_text(self._settings, self._earlier_settings, 0o600, scratch)
        attempt(self._systemctl("restart", SERVICE))
        self._is_paused = False

    def _other_unit(self, state: dict[str, str]) -> str | None:
        """The file of a unit that has this one's name, but runs in another folder."""
        loaded = state.get("FragmentPath")
        if loaded and self._folder_line not in text_of(Path(loaded)).splitlines():
            return loaded
        return None

    def _refuse_to_replace(self, other_unit: str | None) -> None:
        if other_unit:
            raise Refusal(f"Another {SERVICE} is installed, from {other_unit}. Disable it, or use its --dir.")
        if os.path.lexists(self._unit) and not self._has_own_unit:
            raise not_ours(self._unit)
        has_own_settings = self._has_own_unit and len(SOURCE_LINE.findall(self._earlier_settings)) == 1
        if self._settings.is_symlink() or (self._settings.exists() and not has_own_settings):
            raise not_ours(self._settings)

    def _configure(self, scratch: Path) -> None:
        unit = text_of(self._unit) or UNIT.format(
            boot_target="multi-user.target" if self._is_system else "default.target"
        )
        replace_text(self._unit, FOLDER_LINE.sub(lambda _: self._folder_line, unit), 0o644, scratch)
        # In a private file rather than on the command line, where every user could read a camera's password.
        source_line = f"sources = [{json.dumps(self._source, ensure_ascii=False)}]"
        settings = SOURCE_LINE.sub(lambda _: source_line, self._earlier_settings) or f"[run]\n{source_line}\n"
        replace_text(self._settings, settings, 0o600, scratch)
        run(self._systemctl("enable", self._unit))
        run(self._systemctl("daemon-reload"))
        if not self._is_system:
            run(["loginctl", "enable-linger"])  # or a user's service would wait for a login

    def _watch(self, started: float) -> str:
        """`systemctl restart` succeeds as soon as the process exists, so only watching it tells whether it works."""
        deadline = time.monotonic() + self._watch_seconds
        since_start = f"--since=@{started:.6f}"
        restarts = self._state().get("NRestarts")
        while True:
            time.sleep(min(0.25, self._watch_seconds))
            state = self._state()
            if state.get("SubState") in ("auto-restart", "failed") or state.get("NRestarts") != restarts:
                raise Refusal(f"the service does not stay up: {self._last_complaint(self._journal(since_start))}")
            if state.get("ActiveState") == "inactive":
                return "The service reached the end of its source, and has stopped."
            if time.monotonic() >= deadline:
                break
        lines = self._journal(since_start)
        if has_no_signal(lines):
            raise Refusal(f"the service gets no frames: {self._last_complaint(lines)}")
        return "The service is running."

    def _journal(self, selection: str) -> list[str]:
        return attempt([*self._journalctl, selection, "--output=cat"]).stdout.splitlines()

    def _last_complaint(self, journal: list[str]) -> str:
        complaints = [line.removeprefix("edge: ") for line in journal if line.startswith("edge: ")]
        return complaints[-1] if complaints else f"see `{' '.join(self._journalctl)}`."

    def _state(self) -> dict[str, str]:
        properties = "--property=ActiveState,SubState,NRestarts,FragmentPath"
        lines = attempt(self._systemctl("show", SERVICE, properties)).stdout.splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def _systemctl(self, *arguments: str | Path) -> list[str | Path]:
        return ["systemctl", *arguments] if self._is_system else ["systemctl", "--user", *arguments]


def has_no_signal(journal: list[str]) -> bool:
    """`edge run` waits for a camera that it cannot open, and says so in the state of its lines."""
    states = re.findall(r'"state": ?"(\w+)"', "\n".join(journal))
    return states[-1:] == ["no_signal"]
