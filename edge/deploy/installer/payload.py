"""Receives a release, and checks that it arrived whole."""

from __future__ import annotations

import hashlib
import json
import shutil
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from .system import Refusal


def copy_payload(payload: Path, folder: Path) -> None:
    """Takes only what the plan lists, since the user may have chosen to install beside it."""
    for name in ("plan.json", *read_plan(payload)["files"]):
        with suppress(FileNotFoundError):  # checked_plan names it
            shutil.copyfile(payload / name, place_for(name, folder))


def unpack(folder: Path) -> None:
    try:
        with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
            for member in archive:
                content = archive.extractfile(member)
                if content is None:
                    raise Refusal(f"{member.name} does not belong in a release.")
                with place_for(member.name, folder).open("wb") as file:
                    shutil.copyfileobj(content, file)
    except tarfile.TarError:
        raise Refusal("The copy was cut short. Deploy again.") from None


def place_for(name: str, folder: Path) -> Path:
    path = (folder / name).resolve()
    if folder not in path.parents:
        raise Refusal(f"{name} does not belong in a release.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def read_plan(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "plan.json").read_bytes())
    except (OSError, ValueError):
        raise Refusal("The copy is incomplete. Deploy again.") from None


def checked_plan(folder: Path) -> dict[str, Any]:
    plan = read_plan(folder)
    for name, digest in plan["files"].items():
        path = folder / name
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != digest:
            raise Refusal(f"{name} was damaged on its way. Deploy again.")
    return plan
