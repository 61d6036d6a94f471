"""Installs a release on a device: `python3 install.py [FOLDER]`, beside the release's other files.

It needs only the standard library, since edge may not be there yet. Whatever goes wrong, `current` names a
release that passed its gate on this device.
"""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

SERVICE = "edge.service"


class Refusal(Exception):
    def __init__(self, message: str, code: int = 2, **details: Any) -> None:
        super().__init__(message)
        self.outcome = {"code": code, "message": message, **details}


def install(root: Path, payload: Path | None) -> dict[str, Any]:
    """From the folder `payload`, or from a tar stream on standard input."""
    incoming = root / ".incoming"
    shutil.rmtree(incoming, ignore_errors=True)
    try:
        if payload:
            shutil.copytree(payload, incoming)
        else:
            unpack(incoming)
        plan, bundle = checked_plan(incoming), incoming / "bundle"
        write_launcher(bundle, root, environment(root, incoming, plan))
        for cache in (root / "current").glob("engines/*.cache"):  # TensorRT's timings speed up the next build
            (bundle / "engines").mkdir(exist_ok=True)
            shutil.copy(cache, bundle / "engines")
        outcome = gate(bundle)
        (root / "releases").mkdir(exist_ok=True)
        release = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=root / "releases"))
        bundle.replace(release)
        switch(root, release)
        return {**outcome, "release": release.name, **serve(root, plan["service"])}
    finally:
        shutil.rmtree(incoming, ignore_errors=True)
        discard_unused(root)


def roll_back(root: Path) -> dict[str, Any]:
    if not (root / "previous").exists():
        raise Refusal("There is no previous release to go back to.")
    release = (root / "previous").resolve()
    outcome = gate(release)
    switch(root, release)
    return {**outcome, "release": release.name, **serve(root, None)}


def unpack(folder: Path) -> None:
    try:
        with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
            for member in archive:
                path, content = folder / member.name, archive.extractfile(member)
                if content is None or folder not in path.resolve().parents:
                    raise Refusal(f"{member.name} does not belong in a release.")
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
    except tarfile.TarError:
        raise Refusal("The copy was cut short. Deploy again.") from None


def checked_plan(folder: Path) -> dict[str, Any]:
    try:
        plan = json.loads((folder / "plan.json").read_bytes())
    except (OSError, ValueError):
        raise Refusal("The copy is incomplete. Deploy again.") from None
    for name, digest in plan["files"].items():
        if not (folder / name).is_file() or hashlib.sha256((folder / name).read_bytes()).hexdigest() != digest:
            raise Refusal(f"{name} was damaged on its way. Deploy again.")
    return plan


def environment(root: Path, incoming: Path, plan: dict[str, Any]) -> Path | None:
    """The venv for this release. Each set of wheels has its own, so an upgrade cannot break the last release."""
    wheels = sorted(incoming.glob("wheels/*.whl"))
    if not wheels:
        return None
    digests = [plan["files"][f"wheels/{wheel.name}"] for wheel in wheels]
    venv = root / "venvs" / hashlib.sha256(repr((digests, sys.version)).encode()).hexdigest()[:16]
    if not (venv / "ready").exists():
        # JetPack's Python has no ensurepip, so pip runs from its own wheel. TensorRT comes from the system.
        sharing = ["--system-site-packages"] if plan["needs_tensorrt"] else []
        run([sys.executable, "-m", "venv", "--clear", "--without-pip", *sharing, venv])
        pip = next(wheel for wheel in wheels if wheel.name.startswith("pip-")) / "pip"
        options = ["--isolated", "--disable-pip-version-check", "--no-index", "--no-deps", "--ignore-installed"]
        # By their names alone: pip would read a ";" in the folder's name as the start of a marker.
        run([venv / "bin/python", pip, "install", *options, *(wheel.name for wheel in wheels)], incoming / "wheels")
        (venv / "ready").touch()
    return venv


def write_launcher(bundle: Path, root: Path, venv: Path | None) -> None:
    """`edge` in a release runs the installation that verified it: its own, the last release's, or this Python's."""
    if venv is None and (root / "current/venv").exists():
        venv = (root / "current/venv").resolve()
    if venv:
        (bundle / "venv").symlink_to(venv)
    interpreter = str(venv / "bin/python") if venv else sys.executable
    if subprocess.run([interpreter, "-c", "import edge.cli"], cwd=bundle, capture_output=True).returncode:
        raise Refusal(f"edge is not installed for {interpreter}. Add --install, or give --python.")
    # Run as a script, not with -m: from the home folder, ~/edge would be taken for the package.
    (bundle / "launch.py").write_text("from edge.cli.main import main\n\nmain()\n")
    command = f'exec {shlex.quote(interpreter)} "$(dirname "$0")/launch.py" "$@"'
    (bundle / "edge").write_text(f"#!/bin/sh\n{command}\n")
    (bundle / "edge").chmod(0o755)


def gate(release: Path) -> dict[str, Any]:
    result = subprocess.run(
        [release / "edge", "verify", "--json", release], cwd=release, capture_output=True, text=True
    )
    if result.returncode not in (0, 3) or not result.stdout:
        raise Refusal(last_line(result))
    reports = {name: (release / name).read_text("utf-8") for name in ("report.json", "report.html")}
    if result.returncode:
        raise Refusal("It fails its gate on this device.", 3, reports=reports)
    return {"code": 0, "message": "Verified and switched.", "reports": reports}


def switch(root: Path, release: Path) -> None:
    os.sync()  # after a power cut, the link must not name files that never reached the disk
    earlier = (root / "current").resolve() if (root / "current").exists() else None
    for name, target in (("current", release), ("previous", earlier)):
        if target:
            (link := root / f".{name}").unlink(missing_ok=True)
            link.symlink_to(target.relative_to(root))
            link.replace(root / name)


def discard_unused(root: Path) -> None:
    releases = [(root / name).resolve() for name in ("current", "previous")]
    used = {*releases, *((release / "venv").resolve() for release in releases)}
    for path in (*root.glob("releases/*"), *root.glob("venvs/*")):
        if path not in used and ((path / "manifest.json").exists() or (path / "pyvenv.cfg").exists()):
            shutil.rmtree(path, ignore_errors=True)


def serve(root: Path, source: str | None) -> dict[str, Any]:
    """Starts the service on the new release, if there is one or `source` asks for one."""
    systemctl = ["systemctl"] if os.geteuid() == 0 else ["systemctl", "--user"]
    try:
        if source:
            # In a private file rather than on the command line, where every user could read a camera's password.
            (settings := root / "edge.toml").touch()
            settings.chmod(0o600)
            settings.write_text(f"[run]\nsources = [{json.dumps(source, ensure_ascii=False)}]\n", "utf-8")
            (root / SERVICE).write_text(unit(root, is_system=os.geteuid() == 0), "utf-8")
            run([*systemctl, "enable", root / SERVICE])
            run([*systemctl, "daemon-reload"])
            if os.geteuid():
                run(["loginctl", "enable-linger"])  # or a user's service would wait for a login
        if (root / SERVICE).exists():
            run([*systemctl, "restart", SERVICE])
    except (Refusal, OSError) as error:
        return {"code": 2, "message": f"Verified and switched, but the service did not start: {error}"}
    return {}


def unit(root: Path, is_system: bool) -> str:
    return f"""[Unit]
Description=Infrared target detection
After=network.target
StartLimitIntervalSec=0

[Service]
WorkingDirectory={str(root).replace("%", "%%")}/
ExecStart=/bin/sh current/edge run current
Restart=on-failure
RestartSec=5
SuccessExitStatus=130 143

[Install]
WantedBy={"multi-user.target" if is_system else "default.target"}
"""


def run(command: list[Any], folder: Path | None = None) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise Refusal(last_line(result))


def last_line(result: subprocess.CompletedProcess[str]) -> str:
    return (result.stderr.strip() or f"{result.args[0]} exited with {result.returncode}.").splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="~/edge", help="where releases live (default: ~/edge)")
    parser.add_argument("--rollback", action="store_true", help="go back to the previous release")
    parser.add_argument("--stream", action="store_true", help="read the release from stdin, and answer in JSON")
    arguments = parser.parse_args()
    try:
        root = Path(arguments.folder).expanduser().resolve()
        if not str(root).isprintable():
            raise Refusal("The folder's name holds a control character. Give another.")
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (root / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # a second deployment waits its turn
            payload = None if arguments.stream else Path(__file__).resolve().parent
            outcome = roll_back(root) if arguments.rollback else install(root, payload)
    except Refusal as refusal:
        outcome = refusal.outcome
    except OSError as error:
        outcome = Refusal(str(error)).outcome
    print("\n" + json.dumps(outcome) if arguments.stream else outcome["message"])
    sys.exit(outcome["code"])


if __name__ == "__main__":
    main()
