"""Loads labelled data sets, as their publishers, labelling tools or users laid them out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from edge.data.clips import as_clip, is_video
from edge.data.label_files import LabelFiles, Labelled
from edge.data.labels import Annotation, Mark
from edge.data.layout import Entry, Layout, role_of
from edge.data.lists import Roles, listed_roles
from edge.data.roles import TEST_SHARE, TUNE_SHARE, hold_out
from edge.data.samples import Sample, Splits
from edge.errors import EdgeError
from edge.files import content_key
from edge.progress import say

DONT_CARE = re.compile(r"do[\W_]?n[o\W_]?t[\W_]?care|ignored?([\W_]?regions?)?", re.IGNORECASE)
NO_TARGET = Annotation(is_mask=True)


def load_datasets(roots: Sequence[Path], classes: Sequence[str] = (), empty: Sequence[Path] = ()) -> Splits:
    """`classes` names the labelled classes that are targets, or all if it is empty. `empty` folders hold no target."""
    roots, empty = _distinct(roots), _distinct(empty)
    sets = [_Dataset(root, "--data", [*roots, *empty]) for root in roots]
    _check_classes(classes, sets)
    sets += [_Dataset(root, "--empty", [*roots, *empty]) for root in empty]
    names = distinct_names([each.root for each in sets])
    return sum((each.splits(name, classes) for each, name in zip(sets, names, strict=True)), Splits())


def load_dataset(root: Path) -> Splits:
    return load_datasets([root])


def distinct_names(roots: Sequence[Path]) -> list[str]:
    """Each root's own name, numbered if an earlier one has the same."""
    names = [root.resolve().name for root in roots]
    repeats = [names[:place].count(name) for place, name in enumerate(names)]
    return [f"{name}-{repeat + 1}" if repeat else name for name, repeat in zip(names, repeats, strict=True)]


class _Dataset:
    def __init__(self, root: Path, option: str, all_roots: Sequence[Path]) -> None:
        if not root.is_dir() and not (root.is_file() and is_video(root)):
            raise EdgeError(f"{root} is not a folder or a video. Give {option} the folder that holds the frames.")
        self.root, self._own_role = root, _own_role(root, is_alone=len(all_roots) == 1)
        layout = Layout(root, without=all_roots)
        entries = list(layout.entries())
        if not entries:
            raise EdgeError(f"{root} holds no images or videos. Put the frames there.")
        self._listed: Roles = listed_roles(layout) if root.is_dir() else {}
        entries = [entry for entry in entries if self._role(entry)]
        read = _without_targets if option == "--empty" else LabelFiles(layout).read
        self._labelled = [labelled for labelled in map(read, entries) if labelled]
        if len(self._labelled) < len(entries):
            say(f"{len(entries) - len(self._labelled)} files in {root} are in no label file, and are left out.")
        self.classes = {mark.class_name for mark in self._marks() if mark.class_name}

    def splits(self, name: str, classes: Sequence[str]) -> Splits:
        wanted = {each.casefold() for each in classes}
        ignored = {each for each in self.classes if DONT_CARE.fullmatch(each) and each.casefold() not in wanted}
        dropped = {each for each in self.classes - ignored if wanted and each.casefold() not in wanted}
        is_mask = self._has_outlines(ignored | dropped)
        selection = sorted(ignored), sorted(dropped), is_mask
        samples: dict[str | None, list[Sample]] = {"train": [], "val": [], "test": []}
        for labelled in self._labelled:
            annotations = {i: _selected(each, ignored, dropped, is_mask) for i, each in labelled.annotations.items()}
            file_name = f"{name}/{labelled.entry.name}" if self.root.is_dir() else name
            role = self._role(labelled.entry, labelled.role)
            samples[role] += _samples(labelled._replace(annotations=annotations), file_name, selection)
        shares = [0 if samples["val"] else TUNE_SHARE, 0 if samples["test"] else TEST_SHARE]
        spare_tune, spare_test, train = hold_out(samples["train"], shares)
        return Splits(train, samples["val"] + spare_tune, samples["test"] + spare_test)

    def _role(self, entry: Entry, of_label_file: str | None = None) -> str | None:
        """Lists come first, then folders, then the label file's name. A training list leaves out what it omits."""
        for role in ("test", "val", "train"):
            if entry in self._listed.get(role, ()):
                return role
        if entry.role in ("val", "test") and entry.role not in self._listed:
            return entry.role
        if "train" in self._listed:
            return None
        if "trainval" in self._listed:
            return "train" if entry in self._listed["trainval"] else None
        return entry.role or of_label_file or self._own_role

    def _marks(self) -> Iterator[Mark]:
        return (
            mark for each in self._labelled for annotation in each.annotations.values() for mark in annotation.marks
        )

    def _has_outlines(self, other_classes: set[str]) -> bool:
        """Whether every target has an outline. If any has only a box, all count as boxes."""
        targets = [mark for mark in self._marks() if not mark.is_ignored and mark.class_name not in other_classes]
        if targets:
            return all(mark.paint for mark in targets)
        return any(each.mask for each in self._labelled)


def _distinct(roots: Sequence[Path]) -> list[Path]:
    """YOLO's users are used to giving `data.yaml`, which stands for its folder."""
    folders = [root.parent if root.suffix.lower() in (".yaml", ".yml") and root.is_file() else root for root in roots]
    return list({root.resolve(): root for root in folders}.values())


def _own_role(root: Path, is_alone: bool) -> str:
    """A folder such as `set/test` keeps its role. `set/val` would be of no use alone, so it is then split."""
    folder = root.resolve()
    role = role_of(folder.name)
    if role is None or (role == "val" and is_alone):
        return "train"
    has_sibling_role = any(role_of(other.name) not in (None, role) for other in folder.parent.iterdir())
    return role if has_sibling_role else "train"


def _check_classes(classes: Sequence[str], sets: Sequence[_Dataset]) -> None:
    known = sorted({name for each in sets for name in each.classes})
    wanted = {name.casefold() for name in classes}
    for name in classes:
        if name.casefold() not in map(str.casefold, known):
            fix = f"The classes are {', '.join(known)}." if known else "These labels have no classes: leave it out."
            raise EdgeError(f"--classes names {name!r}, which no label has. {fix}")
    for each in sets:
        if wanted and each.classes and wanted.isdisjoint(map(str.casefold, each.classes)):
            say(f"{each.root} has none of the chosen classes, only {', '.join(sorted(each.classes))}.")


def _without_targets(entry: Entry) -> Labelled:
    clip = as_clip(entry.path)
    return Labelled(entry, annotations=dict.fromkeys(range(clip.count) if clip else [None], NO_TARGET), clip=clip)


def _selected(annotation: Annotation, ignored: set[str], dropped: set[str], is_mask: bool) -> Annotation:
    """Objects of the other classes are background. Don't-care objects count neither way."""
    if not ignored and not dropped and not is_mask:
        return annotation
    kept = [mark for mark in annotation.marks if mark.class_name not in dropped]
    marks = tuple(mark._replace(is_ignored=True) if mark.class_name in ignored else mark for mark in kept)
    return annotation._replace(marks=marks, is_mask=is_mask or annotation.is_mask)


def _samples(labelled: Labelled, name: str, selection: object) -> list[Sample]:
    entry, annotations = labelled.entry, labelled.annotations
    if labelled.clip is None:
        recording = name.rpartition("/")[0] if entry.scene else None
        return [Sample(name, entry.path, labelled.mask, recording, annotation=annotations.get(None), scene=entry.scene)]
    for annotation in annotations.values():
        annotation.boxes(*labelled.clip.size)  # A box outside its frame is refused now, before any long step.
    clip = replace(labelled.clip, labels_digest=content_key(labelled.clip.labels_digest, selection))
    return [
        Sample(f"{name}#{index}", entry.path, None, name, index, clip, annotation, entry.scene)
        for index, annotation in annotations.items()
    ]
