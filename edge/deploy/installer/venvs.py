"""Gives a release the installation of edge that runs it."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from .folder import LAUNCH, MARK, is_own_venv
from .system import Refusal, not_ours, run


def environment(root: Path, incoming: Path, plan: dict[str, Any]) -> Path | None:
    """The venv for this release. Each set of wheels has its own, so an upgrade cannot break the last release."""
    wheels = sorted(incoming.glob("wheels/*.whl"))
    if not wheels:
        return None
    digests = [plan["files"][f"wheels/{wheel.name}"] for wheel in wheels]
    venv = root / "venvs" / hashlib.sha256(repr((digests, sys.version)).encode()).hexdigest()[:16]
    if is_own_venv(venv):
        if (venv / "ready").exists():
            return venv
        shutil.rmtree(venv)  # from an install that was killed
    elif os.path.lexists(venv):
        raise not_ours(venv)
    venv.mkdir(parents=True)
    (venv / MARK).touch()
    # JetPack's Python has no ensurepip, so pip runs from its own wheel. TensorRT comes from the system.
    sharing = ["--system-site-packages"] if plan["needs_tensorrt"] else []
    run([sys.executable, "-m", "venv", "--without-pip", *sharing, venv])
    pip = next(wheel for wheel in wheels if wheel.name.startswith("pip-")) / "pip"
    options = ["--isolated", "--disable-pip-version-check", "--no-index", "--no-deps", "--ignore-installed"]
    options.append("--no-compile")  # the gate compiles the few modules that edge uses
    # By their names alone: pip would read a ";" in the folder's name as the start of a marker.
    run([venv / "bin/python", pip, "install", *options, *(wheel.name for wheel in wheels)], incoming / "wheels")
    os.sync()  # after a power cut, a venv must not be called ready unless it is whole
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
    (bundle / "launch.py").write_text(LAUNCH)
    command = f'exec {shlex.quote(interpreter)} "$(dirname "$0")/launch.py" "$@"'
    (bundle / "edge").write_text(f"#!/bin/sh\n{command}\n")
    (bundle / "edge").chmod(0o755)
