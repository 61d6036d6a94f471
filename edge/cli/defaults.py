"""edge.toml: defaults for the options, from the working directory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from edge.errors import EdgeError

DEFAULTS_FILE = Path("edge.toml")
# These mean different things to different commands, or destroy work.
ONE_COMMAND_ONLY = {"out", "overwrite", "model", "bundle"}
DURATION = {"steps": ["minutes"], "minutes": ["steps"]}
# For each command and parameter, the parameters that cannot go with it. Their stored values give way to a nearer one.
OVERRULES: dict[str, dict[str, list[str]]] = {
    "build": {
        **DURATION,
        "checkpoint": ["onnx", "mean", "std", "fit", "output", "output_name", "task"],
        "onnx": ["checkpoint", "keep"],
        "threshold": ["max_false_alarms"],
        "max_false_alarms": ["threshold"],
    },
    "train": DURATION,
    "prune": {**DURATION, "keep": ["model"]},
}


def overruled_by(command: str, parameters: Iterable[str]) -> set[str]:
    return {other for parameter in parameters for other in OVERRULES.get(command, {}).get(parameter, [])}


def read_defaults(commands: dict[str, Any]) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Returns each command's defaults, and the budgets. A key outside any table goes to each command that takes it."""
    if not DEFAULTS_FILE.exists():
        return {}, {}
    from edge.metrics.budgets import Budgets
    from edge.settings import read_toml, validate

    values = read_toml(DEFAULTS_FILE)
    budgets = values.pop("budgets", {})
    validate(Budgets, budgets, f"{DEFAULTS_FILE}, [budgets]")
    parameters = {
        name: {_key(spelling): parameter for parameter in command.params for spelling in parameter.opts}
        for name, command in commands.items()
    }
    defaults: dict[str, dict[str, Any]] = {name: {} for name in commands}

    def assign(key: str, value: Any, names: list[str], where: str) -> None:
        takers = {name: parameters[name][_key(key)] for name in names if _key(key) in parameters[name]}
        if not takers or isinstance(value, dict):
            raise EdgeError(f"{DEFAULTS_FILE}{where}: {key} is not an option. Use the names that --help lists.")
        for name, parameter in takers.items():
            parts = [str(part) for part in (value if isinstance(value, list) else [value])]
            separator = {"size": "x", "window": ":"}.get(parameter.name, ",")
            takes_many = parameter.multiple or parameter.nargs == -1
            defaults[name][parameter.name] = parts if takes_many else separator.join(parts)

    tables = {name: values.pop(name) for name in commands if isinstance(values.get(name), dict)}
    for key, value in values.items():
        if _key(key) in ONE_COMMAND_ONLY:
            raise EdgeError(f"{DEFAULTS_FILE}: {key} needs a command. Put it under a table such as [build].")
        assign(key, value, list(commands), "")
    for name, table in tables.items():
        own = [parameters[name][_key(key)].name for key in table if _key(key) in parameters[name]]
        overruled = overruled_by(name, own)
        defaults[name] = {key: value for key, value in defaults[name].items() if key not in overruled}
        for key, value in table.items():
            assign(key, value, [name], f", [{name}]")
    return defaults, budgets


def _key(spelling: str) -> str:
    return spelling.lstrip("-").replace("-", "_").lower()
