"""Sorts the files of a data set's folder into frames and labels, and finds a frame by any name that it goes by."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edge.data.images import IMAGE_SUFFIXES, list_files
from edge.data.video import VIDEO_SUFFIXES
from edge.errors import EdgeError

# Of several such folders side by side, the first is read. SIRST-v2's images/ repeats what is in mixed/.
IMAGE_FOLDERS = ("mixed", "images", "irstd1k_img", "jpegimages", "pngimages", "imgs", "image", "obj_train_data")
MASK_FOLDERS = ("masks", "irstd1k_label", "gt", "gt_object", "labels", "mask")
LABEL_FOLDERS = (*MASK_FOLDERS, "annotations", "bboxes")
SORTING_FOLDERS = {*IMAGE_FOLDERS, *LABEL_FOLDERS, "videos"}  # They sort files by kind, and are no part of a name.
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
LABEL_SUFFIXES = {".txt", ".csv", ".tsv", ".xml", ".json", ".yaml", ".yml", ".names"}
MASK_SUFFIX = re.compile(r"[_.-](pixels0|mask|gt|label|seg)$")
ROLE = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?(?:20\d\d|[_-]?(?:data)?set)?")

Key = tuple[str, ...]  # A file's folders and stem, less sorting folders, in lower case. Labels share their frame's.


@dataclass(frozen=True)
class Entry:
    """One picture or clip."""

    path: Path
    key: Key
    name: str  # Its path below the root, less sorting folders.
    role: str | None  # train, val or test, if it lies in such a folder
    scene: str | None  # Its other folders.


class Layout:
    """`root` is a folder or one video. Files below the folders in `without` belong to another set."""

    def __init__(self, root: Path, without: Sequence[Path] = ()) -> None:
        self.folder = root if root.is_dir() else root.parent
        files = _files(root, without)
        self._entries: dict[Key, list[Entry]] = {}
        self._by_stem: dict[str, list[Key]] = {}
        self._labels: dict[Key, list[Path]] = {}
        self._masks: dict[Key, list[Path]] = {}
        self.label_files = [path for path in files if path.suffix.lower() in LABEL_SUFFIXES]
        for path in self.label_files:
            self._labels.setdefault(self.key_of(path), []).append(path)
        self._sort_media([path for path in files if path.suffix.lower() in MEDIA_SUFFIXES])

    @property
    def has_masks(self) -> bool:
        return bool(self._masks)

    def entries(self) -> Iterator[Entry]:
        """In the natural order of their paths."""
        return (entry for entries in self._entries.values() for entry in entries)

    def key_of(self, path: Path) -> Key:
        return name_key(path.relative_to(self.folder).with_suffix(".png").as_posix())

    def label_file(self, entry: Entry, *suffixes: str) -> Path | None:
        """The file of the entry's own name, beside it or in a folder of labels. `clip.mp4.csv` will do as well."""
        paths = [path for path in self._labels.get(entry.key, ()) if path.suffix.lower() in suffixes]
        with_suffix = *entry.key[:-1], entry.key[-1] + entry.path.suffix.lower()
        paths += [path for path in self._labels.get(with_suffix, ()) if path.suffix.lower() in suffixes]
        return min(paths, key=lambda path: suffixes.index(path.suffix.lower()), default=None)

    def mask(self, entry: Entry) -> Path | None:
        return only(self._masks[entry.key]) if entry.key in self._masks else None

    def mask_wanted(self, entry: Entry) -> Path:
        """Where a mask for the entry could be put."""
        some_mask = next(iter(self._masks.values()))[0]
        parts = some_mask.relative_to(self.folder).parts
        depth = max(depth for depth, part in enumerate(parts[:-1], 1) if part.lower() in MASK_FOLDERS)
        name = Path(entry.name).with_suffix(".png")
        if role_of(parts[0]) and entry.role:
            return self.folder.joinpath(name.parts[0], *parts[1:depth], *name.parts[1:])
        return self.folder.joinpath(*parts[:depth], name)

    def find(self, name: str, listed_in: Path, place: str) -> Entry | None:
        """The frame that a list or a label file calls `name`. It may leave folders out, or add another machine's."""
        key, home = name_key(name), self.key_of(listed_in)
        for exact in (home[:-1] + key, key):
            if exact in self._entries:
                return self._only_entry(exact, name)
        found = [known for known in self._by_stem.get(key[-1], ()) if _end_alike(known, key)]
        if len(found) > 1:
            role = role_in_name(listed_in.stem)
            found = [known for known in found if self._entries[known][0].role == role] or found
        if len(found) > 1:
            first, second = (self._entries[known][0].path for known in found[:2])
            raise EdgeError(f"{place}: {name!r} could be {first} or {second}. Give its folder too.")
        return self._only_entry(found[0], name) if found else None

    def check_name(self, entry: Entry) -> None:
        """Two frames of one name would share their labels."""
        only([each.path for each in self._entries[entry.key]])

    def _only_entry(self, key: Key, name: str) -> Entry:
        entries = self._entries[key]
        return next((entry for entry in entries if name.lower().endswith(entry.path.suffix.lower())), entries[0])

    def _sort_media(self, paths: list[Path]) -> None:
        folders = {path: tuple(part.lower() for part in path.relative_to(self.folder).parts[:-1]) for path in paths}
        image_folders = _first_present(set(folders.values()), IMAGE_FOLDERS)
        mask_folders = _first_present(set(folders.values()), MASK_FOLDERS)
        suffixed_masks: dict[Key, list[Path]] = {}
        for path, parts in folders.items():
            key = self.key_of(path)
            if path.suffix.lower() in VIDEO_SUFFIXES or _holds_frames(parts, image_folders):
                self._add_entry(path, key)
            elif any(parts[:depth] in mask_folders for depth in range(1, len(parts) + 1)):
                self._masks.setdefault(key, []).append(path)
                suffixed_masks.setdefault((*key[:-1], MASK_SUFFIX.sub("", key[-1])), []).append(path)
        self._masks = suffixed_masks | self._masks

    def _add_entry(self, path: Path, key: Key) -> None:
        folders = [part for part in path.relative_to(self.folder).parts[:-1] if part.lower() not in SORTING_FOLDERS]
        role = next(filter(None, map(role_of, folders)), None)
        scene = "/".join(folder for folder in folders if not role_of(folder)) or None
        if key not in self._entries:
            self._by_stem.setdefault(key[-1], []).append(key)
        self._entries.setdefault(key, []).append(Entry(path, key, "/".join([*folders, path.name]), role, scene))


def name_key(name: str) -> Key:
    """What a frame is called in any list, on any system, with or without its extension."""
    *folders, file_name = unicodedata.normalize("NFC", name).lower().replace("\\", "/").split("/")
    stem, dot, suffix = file_name.rpartition(".")
    kept = [folder for folder in folders if folder not in SORTING_FOLDERS and folder not in ("", ".", "..")]
    return *kept, stem if dot + suffix in MEDIA_SUFFIXES else file_name


def role_of(folder: str) -> str | None:
    """train, val or test, if the folder's name is one of their usual spellings."""
    match = ROLE.fullmatch(folder.lower())
    return match and match[1].replace("trainval", "train")


def role_in_name(stem: str) -> str | None:
    """The role that a name such as `instances_val2017` speaks of."""
    return next(filter(None, map(role_of, re.split(r"[\W_]", stem))), None)


def only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise EdgeError(f"{paths[0]} and {paths[1]} have the same name. Rename or remove one.")
    return paths[0]


def _files(root: Path, without: Sequence[Path]) -> list[Path]:
    if not root.is_dir():
        beside = [path for path in sorted(root.parent.iterdir()) if path.suffix.lower() in LABEL_SUFFIXES]
        return [root, *beside]
    inner = [other.resolve() for other in without if root.resolve() in other.resolve().parents]
    skipped = [root / other.relative_to(root.resolve()) for other in inner]
    files = list_files(root, MEDIA_SUFFIXES | LABEL_SUFFIXES)
    return [path for path in files if not any(map(path.is_relative_to, skipped))]


def _first_present(folders: set[Key], names: Sequence[str]) -> set[Key]:
    """In each folder that has sub-folders of these names, the one whose name comes first."""
    best: dict[Key, str] = {}
    for parts in folders:
        for depth, part in enumerate(parts):
            if part in names:
                best[parts[:depth]] = min(best.get(parts[:depth], part), part, key=names.index)
    return {(*parent, name) for parent, name in best.items()}


def _holds_frames(parts: Key, image_folders: set[Key]) -> bool:
    """Beside a folder of images, other pictures are masks or illustrations."""
    for depth in range(len(parts) + 1):
        step = parts[depth] if depth < len(parts) else ""
        if (*parts[:depth], step) in image_folders:
            return True
        has_image_folder = any((*parts[:depth], name) in image_folders for name in IMAGE_FOLDERS)
        if step in LABEL_FOLDERS or (has_image_folder and not role_of(step)):
            return False
    return True


def _end_alike(first: Key, second: Key) -> bool:
    shared = min(len(first), len(second))
    return first[-shared:] == second[-shared:]
