"""Typed settings, and reading them from what users type."""

from pathlib import Path
from typing import Any, TypeVar

import tomli
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from edge.errors import EdgeError


class Settings(BaseModel):
    """These are immutable, and refuse unknown keys so that a typo cannot pass for a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _keep_defaults_of_partial_tables(cls, values: Any) -> Any:
        """A table that sets one key keeps this field's defaults for the others, not those of the table's class."""
        if not isinstance(values, dict):
            return values
        defaults = {
            name: field.default.model_dump(exclude_unset=True)
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Settings) and isinstance(values.get(name), dict)
        }
        return merged(defaults, values)


S = TypeVar("S", bound=BaseModel)
# With this, one path, name or number stands for a list of one.
ONE_OR_SEVERAL = BeforeValidator(lambda value: [value] if isinstance(value, str | Path | int | float) else value)


def validate(kind: type[S], values: Any, origin: object) -> S:
    """Checks `values`. An error names `origin` and the keys at fault."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = [_described(kind, fault) for fault in error.errors()[:3]]
        raise EdgeError(f"{origin}: {'; '.join(faults)}. Correct it and run again.") from None


def _described(kind: type[BaseModel], fault: Any) -> str:
    key, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        known = ", ".join(_keys_of_table(kind, fault["loc"][:-1]))
        message = f"there is no such key (the keys are {known})" if known else "there is no such key"
    return f"{key}: {message}" if key else message


def _keys_of_table(kind: Any, path: tuple[str, ...]) -> list[str]:
    for name in path:
        field = getattr(kind, "model_fields", {}).get(name)
        kind = field and field.annotation
    return list(getattr(kind, "model_fields", {}))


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
    """Returns a checked copy, with tables merged key by key."""
    return validate(type(settings), merged(settings.model_dump(), changes), origin)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result
