"""Replaces a bundle so that a failure leaves the old one as it was, and so that only edge's own files are deleted."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from edge.bundle.folder import ENGINES, MANIFEST, PAGE, REPORT
from edge.errors import EdgeError

GITIGNORE = "# A bundle holds your imagery.\n*\n"
# Besides the files that the manifest lists, these are what edge, or a file browser, leaves in a bundle.
OWN_FILES = re.compile(
    rf"""{re.escape(MANIFEST)} | {re.escape(REPORT)} | {re.escape(PAGE)}
    | {ENGINES}/(int8|fp16|fp32)\.[0-9a-f]{{24}}\.[0-9a-f]{{16}}\.engine
    | {ENGINES}/(timings\.[0-9a-f]{{24}}\.cache | verified\.[0-9a-f]{{24}}\.json | gating\.lock)
    | (\w+/)?\.([0-9a-f]{{32}} | \d+-[0-9a-f]{{24}})\.(json|html|engine|cache)  # An unfinished write leaves this.
    | (\w+/)?(\.DS_Store | Thumbs\.db)""",
    re.VERBOSE,
)
OWN_FOLDERS = (ENGINES, "validation")


def failed_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.failed")


def check_destinations(out: Path) -> None:
    """Refuses a build that could not replace both `out` and its `.failed` twin without losing something."""
    check_replaceable(out)
    _check_failed(failed_folder(out))


def check_replaceable(folder: Path) -> None:
    """Only a bundle, with nothing else in it at any depth, may be replaced."""
    is_plain_folder = folder.is_dir() and not folder.is_symlink()
    if (not folder.exists() and not folder.is_symlink()) or (is_plain_folder and not any(folder.iterdir())):
        return
    manifest = _json_in(folder / MANIFEST) if is_plain_folder else {}
    if not {"format", "graphs", "files"} <= manifest.keys():
        raise EdgeError(f"{folder} exists and is not a bundle. Move it, or give --out another name.")
    for path in sorted(folder.rglob("*")):
        if not _is_own(path, path.relative_to(folder).as_posix(), manifest["files"]):
            raise EdgeError(f"{path} is not part of the bundle and would be lost. Move it, or give another --out.")


def _check_failed(folder: Path) -> None:
    check_replaceable(folder)
    if _json_in(folder / REPORT).get("status", "failed") != "failed":
        raise EdgeError(f"{folder} holds a bundle that passed its gate. Move it, or give another --out.")


def _is_own(path: Path, name: str, listed: dict[str, str]) -> bool:
    if path.is_dir():
        return name in OWN_FOLDERS and not path.is_symlink()
    if name == ".gitignore":
        return path.read_bytes().split() == GITIGNORE.encode().split()
    return name in listed or OWN_FILES.fullmatch(name) is not None


def _json_in(path: Path) -> dict:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


@contextmanager
def draft_of(out: Path) -> Iterator[Path]:
    """Yields an empty folder beside `out`, which is gone afterwards unless `publish` has moved it."""
    out.parent.mkdir(parents=True, exist_ok=True)
    draft, lock = _beside(out, "draft"), FileLock(_beside(out, "lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise EdgeError(f"Another build is writing {out}. Wait for it, or give another --out.") from None
    try:
        _settle(out)
        shutil.rmtree(draft, ignore_errors=True)  # A build that was killed leaves one.
        draft.mkdir()
        (draft / ".gitignore").write_text(GITIGNORE)
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        lock.release()


def publish(draft: Path, folder: Path) -> None:
    _settle(folder)
    check_replaceable(folder)  # A file may have been put there during the build.
    try:
        if folder.exists():
            folder.rename(_beside(folder, "replaced"))
        draft.rename(folder)
    finally:
        _settle(folder)


def discard_failed(out: Path) -> None:
    """An earlier attempt's bundle would mislead, but it stays if anything else has been put in it."""
    with suppress(EdgeError):
        _check_failed(failed_folder(out))
        shutil.rmtree(failed_folder(out), ignore_errors=True)


def _beside(folder: Path, purpose: str) -> Path:
    return folder.with_name(f".{folder.name}.edge-{purpose}")


def _settle(folder: Path) -> None:
    """Finishes or undoes a swap, whenever it was cut short."""
    replaced = _beside(folder, "replaced")
    if replaced.exists() and not folder.exists():
        replaced.rename(folder)
    shutil.rmtree(replaced, ignore_errors=True)
