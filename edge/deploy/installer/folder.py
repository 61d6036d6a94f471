"""The folder that releases live in. It may hold the user's files too, so edge touches only what it recognises."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .system import not_ours, text_of

RELEASE_NAME = re.compile(r"\d{8}-\d{6}-[a-z0-9_]{8}")
VENV_NAME = re.compile(r"[0-9a-f]{16}")
MARK = ".made-by-edge"
# Run as a script, not with -m: from the home folder, ~/edge would be taken for the package.
LAUNCH = "from edge.cli.main import main\n\nmain()\n"
# What edge writes into a release, besides the files that the manifest lists. It is recognised by the last two.
RELEASE_FILES = (
    "engines/*.*.*.engine",
    "engines/timings.*.cache",
    "engines/verified.*.json",
    "engines/gating.lock",
    "engines/.*",
    "report.json",
    "report.html",
    "venv",
    "edge",
    "manifest.json",
    "launch.py",
)


@contextmanager
def staging(root: Path) -> Iterator[Path]:
    """An empty folder in `root`. Afterwards, it is gone, with whatever else of edge's is no longer used."""
    linked_releases(root)  # which refuses another program's links before anything changes
    folder = Path(tempfile.mkdtemp(prefix=".incoming-", dir=root))
    try:
        (folder / MARK).touch()
        discard_staging(root, keep=folder)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        discard_unused(root)


def linked_releases(root: Path) -> dict[str, str | None]:
    """The names of the releases that `current` and `previous` point to."""
    names: dict[str, str | None] = {}
    for link in (root / "current", root / "previous"):
        release = root / "releases" / link.resolve().name
        points_into_releases = link.is_symlink() and link.resolve() == release.resolve()
        was_deleted = RELEASE_NAME.fullmatch(release.name) and not release.exists()
        if points_into_releases and is_own_release(release):
            names[link.name] = release.name
        elif not os.path.lexists(link) or (points_into_releases and was_deleted):
            names[link.name] = None
        else:
            raise not_ours(link)
    return names


def set_links(root: Path, names: dict[str, str | None], scratch: Path) -> None:
    os.sync()  # after a power cut, a link must not name files that never reached the disk
    for link, release in names.items():
        if release:
            (scratch / link).symlink_to(f"releases/{release}")
            (scratch / link).replace(root / link)
        else:
            (root / link).unlink(missing_ok=True)


def is_own_release(path: Path) -> bool:
    """A copy that the user made under another name is the user's."""
    has_own_name = RELEASE_NAME.fullmatch(path.name) and not path.is_symlink()
    return bool(has_own_name) and text_of(path / "launch.py") == LAUNCH


def is_own_venv(path: Path) -> bool:
    if not VENV_NAME.fullmatch(path.name) or path.is_symlink():
        return False
    is_from_before_marks = (path / "ready").is_file() and any(path.glob("lib/*/site-packages/cfgm_edge-*.dist-info"))
    return (path / MARK).is_file() or is_from_before_marks


def is_own_staging(path: Path) -> bool:
    if path.is_symlink() or not path.is_dir():
        return False
    if path.name != ".incoming":
        return (path / MARK).is_file()
    # Earlier releases of edge staged under this one name, with no mark.
    entries = {entry.name for entry in path.iterdir()}
    return entries <= {"bundle", "wheels", "install.py", "plan.json"} and bool(listed_files(path / "bundle"))


def listed_files(bundle: Path) -> list[str]:
    try:
        return list(json.loads(text_of(bundle / "manifest.json"))["files"])
    except (ValueError, KeyError, TypeError):
        return []


def discard_staging(root: Path, keep: Path) -> None:
    """Removes what killed installs left."""
    for path in root.glob(".incoming*"):
        if path != keep and is_own_staging(path):
            shutil.rmtree(path, ignore_errors=True)


def discard_unused(root: Path) -> None:
    linked = linked_releases(root)
    for release in root.glob("releases/*") if linked["current"] else ():
        if release.name not in linked.values() and is_own_release(release):
            discard_release(release)
    used = {(release / "venv").resolve() for release in root.glob("releases/*")}
    for venv in root.glob("venvs/*"):
        if venv.resolve() not in used and is_own_venv(venv):
            shutil.rmtree(venv, ignore_errors=True)


def discard_release(release: Path) -> None:
    """Leaves whatever the user saved in it, with the folders that hold it."""
    files = [release / name for name in listed_files(release)]
    files += [path for pattern in RELEASE_FILES for path in release.glob(pattern)]
    for path in files:
        with suppress(OSError):
            path.unlink()
    for folder in (release / "engines", release / "validation", release):
        with suppress(OSError):
            folder.rmdir()
