"""Content hashes, and writing so that a reader never sees half a file."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def content_key(*parts: Any) -> str:
    """A short name for whatever JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def replacing(path: Path, sync: bool = True) -> Iterator[Path]:
    """Yields a name to write to, which replaces `path` if the block ends well. `sync` makes it outlast a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")  # Threads and processes each get their own.
    try:
        yield draft
        if sync:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str, sync: bool = True) -> None:
    with replacing(path, sync) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def as_text(file_name: str) -> str:
    """With any byte that is not UTF-8 spelled out, so that the name can go into JSON and pages."""
    return os.fsencode(file_name).decode(errors="backslashreplace")
