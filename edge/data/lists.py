"""Reads what a data set says about its frames' roles: its lists, or else its `data.yaml`."""

import re
from pathlib import Path
from typing import Any

from edge.data.formats.yolo import read_description
from edge.data.layout import Entry, Layout, name_key, role_of
from edge.errors import EdgeError
from edge.settings import read_text

# A role's list is read from the first of these folders that has one.
LIST_FOLDERS = ("idx_427", "img_idx", "splits", "split", "imagesets/main", "imagesets", "lists", ".")
LIST_NAME = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?(?:[_-].*)?(?:\.txt)+")
ROLE_WORDS = {"train": "training", "val": "validation", "test": "test"}

Roles = dict[str, set[Entry]]  # The keys are train, trainval, val and test.


def listed_roles(layout: Layout) -> Roles:
    files = _list_files(layout)
    roles = {role: _read_list(path, layout) for role, path in files.items()} if files else _described_roles(layout)
    _refuse_overlap(roles, layout)
    return roles


def description_file(layout: Layout) -> Path | None:
    """YOLO's `data.yaml`, under any name."""
    at_top = [path for path in layout.label_files if path.parent == layout.folder]
    candidates = [path for path in at_top if path.suffix.lower() in (".yaml", ".yml")]
    candidates.sort(key=lambda path: path.stem.lower() != "data")
    return next((path for path in candidates if "names" in read_description(path)), None)


def _list_files(layout: Layout) -> dict[str, Path]:
    labels = {layout.label_file(entry, ".txt") for entry in layout.entries()}  # A frame may be called test_1.png.
    by_folder: dict[str, dict[str, list[Path]]] = {}
    for path in layout.label_files:
        match = LIST_NAME.fullmatch(path.name.lower())
        if match and path not in labels:
            folder = path.parent.relative_to(layout.folder).as_posix().lower()
            by_folder.setdefault(folder, {}).setdefault(match[1], []).append(path)
    lists: dict[str, list[Path]] = {}
    for folder in LIST_FOLDERS:
        lists = by_folder.pop(folder, {}) | lists
    for stray in by_folder.values():
        _refuse_stray_lists([path for role, paths in stray.items() if role not in lists for path in paths])
    return {role: _one_list(role, paths) for role, paths in lists.items()}


def _refuse_stray_lists(paths: list[Path]) -> None:
    """To pass over a test list would put its frames into training."""
    for path in paths:
        if role_of(path.name.partition(".")[0]):
            raise EdgeError(f"{path} looks like a list of frames. Move the lists to the top of the set, or to splits/.")


def _one_list(role: str, paths: list[Path]) -> Path:
    whole_set = [path for path in paths if path.stem.lower().endswith("_full")]  # SIRST-v2 also lists subsets.
    paths = whole_set or paths
    if len(paths) > 1:
        raise EdgeError(f"{paths[0]} and {paths[1]} are both {role} lists. Keep one.")
    return paths[0]


def _read_list(path: Path, layout: Layout) -> set[Entry]:
    entries = set()
    for line, row in enumerate(read_text(path).splitlines(), 1):
        name, place = row.strip().strip('"'), f"{path}, line {line}"
        entry = layout.find(name, path, place) if name else None
        if entry:
            entries.add(entry)
        elif name and not name.startswith("#"):
            raise EdgeError(f"{place}: {name!r} is not in {layout.folder}. Add it or drop the line.")
    if not entries:
        raise EdgeError(f"{path} lists no frames. Fill it in or remove it.")
    return entries


def _described_roles(layout: Layout) -> Roles:
    path = description_file(layout)
    if path is None:
        return {}
    description = read_description(path)
    roles = {role: _described(description.get(role, []), role, path, layout) for role in ROLE_WORDS}
    # YOLO demands `val`, so people repeat another folder there. Tune frames are then held out of training instead.
    if roles["val"] in (roles["train"], roles["test"]):
        roles["val"] = set()
    if roles["test"] == roles["train"]:
        roles["test"] = set()
    return {role: entries for role, entries in roles.items() if entries}


def _described(value: Any, role: str, path: Path, layout: Layout) -> set[Entry]:
    """`value` names folders or lists. They are looked for inside the set, since it often came from another machine."""
    entries: set[Entry] = set()
    for name in map(str, value if isinstance(value, list) else [value]):
        if name in ("", "null", "~"):
            continue
        found = _in_list(name, layout) if name.lower().endswith(".txt") else _in_folder(name, layout)
        if not found and role != "test":  # Exports name a test folder even when they have none.
            raise EdgeError(f"{path}: `{role}` is {name}, but {layout.folder} has no frames there. Correct it.")
        entries |= found
    return entries


def _in_list(name: str, layout: Layout) -> set[Entry]:
    file_name = name_key(name)[-1]
    lists = [path for path in layout.label_files if path.name.lower() == file_name]
    return _read_list(lists[0], layout) if lists else set()


def _in_folder(name: str, layout: Layout) -> set[Entry]:
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", "..")]
    for start in range(len(parts)):
        folder = layout.folder.joinpath(*parts[start:])
        entries = {entry for entry in layout.entries() if entry.path.is_relative_to(folder)}
        if entries:
            return entries
    return set()


def _refuse_overlap(roles: Roles, layout: Layout) -> None:
    training = roles.get("train") or roles.get("trainval", set()) - roles.get("val", set())
    seen: dict[Entry, str] = {}
    for word, entries in zip(ROLE_WORDS.values(), (training, roles.get("val", ()), roles.get("test", ())), strict=True):
        for entry in sorted(entries, key=lambda entry: entry.key):
            if seen.setdefault(entry, word) != word:
                raise EdgeError(
                    f"{entry.path.name} is in both the {seen[entry]} and the {word} list of {layout.folder}. "
                    "Remove it from one."
                )
