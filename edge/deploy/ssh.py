"""Puts a release on devices, over the user's own ssh."""

import base64
import contextlib
import json
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from edge.deploy.release import Release, installer_files
from edge.deploy.wheels import PROBE, Platform
from edge.errors import EdgeError
from edge.progress import progress

MOST_AT_ONCE = 16
SSH_OPTIONS = ("BatchMode=yes", "StrictHostKeyChecking=yes", "ConnectTimeout=20", "ServerAliveInterval=15")
# Standard input carries the release, so the installer's files come as the first argument.
RUN_INSTALLER = """
import base64, json, pathlib, sys, tempfile
with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "installer").mkdir()
    for name, source in json.loads(base64.b64decode(sys.argv.pop(1))).items():
        pathlib.Path(folder, name).write_text(source, "utf-8")
    sys.path.insert(0, folder)
    from installer.main import main
    main(None)
"""


@dataclass(frozen=True)
class Outcome:
    code: int
    message: str
    release: str = ""
    reports: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Deployment:
    release: Release | None  # None rolls back
    folder: str
    python: str
    with_wheels: bool
    ssh_config: Path | None
    watch_seconds: float | None  # None is the installer's default

    def to_all(self, hosts: Sequence[str]) -> dict[str, Outcome]:
        hosts = list(dict.fromkeys(hosts))
        for host in hosts:
            if not re.fullmatch(r"\w[\w.@:%+/\[\]-]*", host):
                raise EdgeError(f"{host!r} is not a host. Give a name from your ssh config, or user@address.")
        outcomes = {}
        with ThreadPoolExecutor(MOST_AT_ONCE) as pool, progress("Deploying") as update:
            for host, outcome in zip(hosts, pool.map(self._to, hosts), strict=True):
                outcomes[host] = outcome
                update(len(outcomes) / len(hosts), "")
        return outcomes

    def _to(self, host: str) -> Outcome:
        release = self.release
        sources = {name: path.read_text(encoding="utf-8") for name, path in installer_files().items()}
        installer = [RUN_INSTALLER, base64.b64encode(json.dumps(sources).encode()).decode()]
        if self.watch_seconds is not None:
            installer.append(f"--watch={self.watch_seconds}")
        try:
            if release is None:
                answer = self._python(host, [*installer, "--rollback", "--", self.folder])
            else:
                platform = Platform.parse(self._python(host, [PROBE])) if self.with_wheels else None
                files = release.files(platform)
                answer = self._python(host, [*installer, "--", self.folder], lambda pipe: release.write(pipe, files))
            return Outcome(**json.loads(answer))
        except EdgeError as error:
            return Outcome(error.exit_code, str(error))
        except (ValueError, TypeError):
            return Outcome(EdgeError.exit_code, "The device's answer was cut short. Deploy again.")

    def _python(self, host: str, arguments: list[str], feed: Callable[[IO[bytes]], None] | None = None) -> str:
        """Runs a script on `host` and returns its last line; a login script may have printed others."""
        config = ["-F", str(self.ssh_config)] if self.ssh_config else []
        python = re.sub("^~/", "./", self.python)  # a remote command starts in the home folder, and ~ is quoted
        remote = shlex.join([python, "-c", *arguments])
        command = ["ssh", "-T", *config, *(f"-o{option}" for option in SSH_OPTIONS), "--", host, remote]
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            # A broken pipe means that the other end has stopped, and it says why below.
            with (
                contextlib.suppress(BrokenPipeError),
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=errors) as ssh,
            ):
                if feed and ssh.stdin:
                    feed(ssh.stdin)
            answer, complaint = _last_line(out), _last_line(errors)
        if not ssh.returncode or answer.startswith("{"):
            return answer
        if "Host key verification failed" in complaint:
            raise EdgeError(f"Its host key is unknown or has changed. Check it with `ssh {host}`.")
        raise EdgeError(complaint or "The connection was lost. Deploy again.")


def _last_line(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").strip().rpartition("\n")[2].strip()
