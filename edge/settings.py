"""Typed settings, and reading them from what users type."""

from pathlib import Path
from typing import Any, TypeVar

import tomli
from pydantic import BaseModel, ConfigDict, ValidationError

from edge.errors import EdgeError


class Settings(BaseModel):
    """Immutable, and refuses unknown keys so that a typo cannot pass for a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


S = TypeVar("S", bound=BaseModel)


def validate(kind: type[S], values: Any, origin: object) -> S:
    """Check `values`; an error names `origin` and the keys at fault."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = [": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"]])) for e in error.errors()]
        raise EdgeError(f"{origin}: {'; '.join(faults[:3])}. Correct it and run again.") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise EdgeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise EdgeError(f"{path} is not valid TOML: {error}. Correct that line.") from None


def changed(settings: S, changes: dict[str, Any], origin: object = "The options") -> S:
    """A checked copy, with tables merged key by key."""
    return validate(type(settings), merged(settings.model_dump(), changes), origin)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result
