"""Refusals, commands and small files, for the rest of the installer."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Any


class Refusal(Exception):
    def __init__(self, message: str, code: int = 2, **details: Any) -> None:
        super().__init__(message)
        self.outcome = {"code": code, "message": message, **details}


def not_ours(path: Path) -> Refusal:
    return Refusal(f"{path} was not made by edge, and would be replaced. Move it, or give another --dir.")


def text_of(path: Path) -> str:
    """The text of a file, or nothing if there is no such text file."""
    try:
        return path.read_text("utf-8") if path.is_file() else ""
    except (OSError, ValueError):
        return ""


def replace_text(path: Path, text: str, mode: int, scratch: Path) -> None:
    draft = scratch / path.name  # in a private folder
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.chmod(mode)
    draft.replace(path)


def attempt(command: list[Any], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 127, "", f"{command[0]} is not installed.")


def run(command: list[Any], folder: Path | None = None) -> None:
    result = attempt(command, folder)
    if result.returncode:
        raise Refusal(last_line(result))


def last_line(result: subprocess.CompletedProcess[str]) -> str:
    return (result.stderr.strip() or f"{result.args[0]} exited with {result.returncode}.").splitlines()[-1]
