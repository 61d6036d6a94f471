"""Finds recipes, targets and checkpoints by name. Wherever a name is accepted, so is a path."""

from importlib import resources
from pathlib import Path
from typing import Any, Literal

from edge.errors import EdgeError
from edge.settings import S, merged, read_toml, validate

Section = Literal["models", "calibration", "targets"]


def names(section: Section, suffix: str = ".toml") -> list[str]:
    return sorted(path.stem for path in _folder(section).glob(f"*{suffix}"))


def find(section: Section, name: str | Path, suffix: str = ".toml") -> Path:
    if str(name) in names(section, suffix):
        return _folder(section) / f"{name}{suffix}"
    if Path(name).is_file():
        return Path(name)
    known = ", ".join(names(section, suffix))
    raise EdgeError(f"{name} is not a file or a known name. Give a {suffix} file or one of: {known}.")


def load(kind: type[S], section: Section, name: str | Path) -> S:
    path = find(section, name)
    return validate(kind, _read_extended(section, path, seen=()), path)


def _folder(section: Section) -> Path:
    return Path(str(resources.files(f"edge.catalog.{section}")))


def _read_extended(section: Section, path: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    """A file may start from another one with `extends = NAME_OR_PATH`."""
    if path.resolve() in seen:
        raise EdgeError(f"{path} extends itself. Remove one `extends` line.")
    values = read_toml(path)
    if "extends" not in values:
        return values
    base = str(values.pop("extends"))
    base_path = find(section, base if base in names(section) else path.parent / base)
    return merged(_read_extended(section, base_path, (*seen, path.resolve())), values)
