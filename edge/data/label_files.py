"""Decides which file labels which frame of a data set, and has it read."""

import math
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from edge.data.clips import STACK_SUFFIXES, Clip, is_video, open_clip
from edge.data.formats.coco import read_coco
from edge.data.formats.cvat import cvat_clip, cvat_pictures, is_cvat
from edge.data.formats.markup import read_xml
from edge.data.formats.mot import read_mot
from edge.data.formats.table import has_header, read_table
from edge.data.formats.values import ClipLabels
from edge.data.formats.voc import read_voc
from edge.data.formats.yolo import described_classes, listed_classes, read_description, read_yolo
from edge.data.labels import Annotation, Mark
from edge.data.layout import Entry, Layout, name_key, role_in_name
from edge.data.lists import description_file
from edge.errors import EdgeError
from edge.files import file_digest
from edge.progress import say
from edge.settings import read_text

TABLE_SUFFIXES = (".csv", ".tsv")
CLIP_LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".xml", ".txt")
LEAST_REGULAR_FRAMES = 5  # This many frames, all a multiple of one step apart, show that only those were labelled.


class Labelled(NamedTuple):
    """A picture has a mask or one annotation. A clip has an annotation for each labelled frame."""

    entry: Entry
    annotations: dict[int | None, Annotation]  # They are kept by frame number, which is None for a picture.
    mask: Path | None = None
    clip: Clip | None = None
    role: str | None = None  # The name of a label file may give it, as `instances_val.json` does.


class LabelFiles:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def read(self, entry: Entry) -> Labelled | None:
        """None if the entry is no part of the labelled set. A frame whose labels are missing is an error."""
        is_stack = entry.path.suffix.lower() in STACK_SUFFIXES and self._layout.label_file(entry, *TABLE_SUFFIXES)
        return self._read_clip(entry) if is_video(entry.path) or is_stack else self._read_picture(entry)

    def _read_picture(self, entry: Entry) -> Labelled | None:
        mask = self._layout.mask(entry)
        if mask is None and entry in self._shared:
            shared, path = self._shared[entry]
            return Labelled(entry, {None: shared}, role=role_in_name(path.stem))
        self._layout.check_name(entry)
        if mask:
            return Labelled(entry, {}, mask)
        annotation = self._own_annotation(entry)
        if annotation is None and not self._shared:
            raise self._unlabelled(entry)
        return None if annotation is None else Labelled(entry, {None: annotation})

    def _own_annotation(self, entry: Entry) -> Annotation | None:
        if path := self._layout.label_file(entry, ".xml"):
            return read_voc(read_xml(path))
        if path := self._layout.label_file(entry, ".txt"):
            return read_yolo(path, self._yolo_classes)
        # YOLO needs no file for a picture with no target, and SIRST-v2 names such pictures in a list.
        is_empty = entry.role in self._roles_with_yolo_files or entry.key[-1] in self._backgrounds
        return Annotation() if is_empty else None

    def _unlabelled(self, entry: Entry) -> EdgeError:
        if self._layout.has_masks:
            wanted = self._layout.mask_wanted(entry)
            return EdgeError(f"{entry.path} has no mask. Add {wanted}, all black if there is no target.")
        if any(self._layout.label_file(each, *CLIP_LABEL_SUFFIXES) for each in self._layout.entries()):
            return EdgeError(f"{entry.path} has no label file. Add one, or move it to a folder given as --empty.")
        return EdgeError(
            f"{self._layout.folder} has no masks/ folder and no YOLO, COCO, Pascal VOC or CVAT labels. "
            "Frames without labels go to --unlabelled, or to --empty if they hold no target."
        )

    @cached_property
    def _shared(self) -> dict[Entry, tuple[Annotation, Path]]:
        """The labels in COCO and CVAT files, each of which covers many pictures."""
        shared: dict[Entry, tuple[Annotation, Path]] = {}
        for path in self._layout.label_files:
            for name, place, annotation in self._pictures_in(path):
                entry = self._layout.find(name, path, place)
                if entry is None:
                    raise EdgeError(f"{place}: {name!r} is not in {self._layout.folder}. Add it, or drop its labels.")
                if entry in shared:
                    raise EdgeError(f"{place}: {name!r} is also labelled in {shared[entry][1]}. Keep one of them.")
                shared[entry] = annotation, path
        return shared

    def _pictures_in(self, path: Path) -> list[tuple[str, str, Annotation]]:
        if path.suffix.lower() == ".json":
            return read_coco(path)
        if path.suffix.lower() != ".xml" or self._layout.key_of(path) in self._keys:
            return []
        root = read_xml(path)
        if not is_cvat(root) or path in self._clip_files.values():
            return []
        return list(cvat_pictures(root)) or self._unpacked_frames(root, path)

    def _unpacked_frames(self, root: Element, path: Path) -> list[tuple[str, str, Annotation]]:
        """CVAT exports a video's frames as pictures, named by their numbers."""
        home = self._layout.key_of(path)[:-1]
        stems = [key[-1] for key in self._keys if key[:-1] == home]
        names = {int(stem[6:]): stem for stem in stems if re.fullmatch(r"frame_\d+", stem)}
        labels = cvat_clip(root)
        marks: dict[int, list[Mark]] = {frame: [] for frame in names}
        for frame, mark in labels.marks:
            if frame not in marks:
                raise EdgeError(f"{mark.place}: there is no picture frame_{frame:06}. Export the frames as well.")
            marks[frame].append(mark)
        size = labels.labelled_size
        return [(names[frame], str(path), Annotation(tuple(marks[frame]), labelled_size=size)) for frame in names]

    @cached_property
    def _keys(self) -> set[tuple[str, ...]]:
        return {entry.key for entry in self._layout.entries()}

    @cached_property
    def _roles_with_yolo_files(self) -> set[str | None]:
        """A role with no label file at all was never labelled, and must not pass for one without targets."""
        if self._layout.has_masks:
            return set()
        pictures = (entry for entry in self._layout.entries() if not is_video(entry.path))
        return {entry.role for entry in pictures if self._layout.label_file(entry, ".txt")}

    @cached_property
    def _backgrounds(self) -> set[str]:
        path = self._named("v2background.txt")
        return {name_key(name)[-1] for name in read_text(path).split()} if path else set()

    @cached_property
    def _yolo_classes(self) -> dict[int, str]:
        if path := description_file(self._layout):
            return described_classes(read_description(path), path)
        path = self._named("classes.txt", "obj.names", "classes.names")
        return listed_classes(path) if path else {}

    @cached_property
    def _mot_classes(self) -> dict[int, str]:
        path = self._named("labels.txt")
        return listed_classes(path, first=1) if path else {}

    def _named(self, *names: str) -> Path | None:
        return next((path for path in self._layout.label_files if path.name.lower() in names), None)

    @cached_property
    def _clip_files(self) -> dict[Entry, Path]:
        """A video that is alone in its folder may also use the names that CVAT and MOTChallenge give their files."""
        by_folder: dict[tuple[str, ...], list[Entry]] = {}
        for entry in self._layout.entries():
            by_folder.setdefault(entry.key[:-1], []).append(entry)
        files = {}
        for path in self._layout.label_files:
            if path.name.lower() in ("annotations.xml", "gt.txt"):
                neighbours = by_folder.get(self._layout.key_of(path)[:-1], [])
                if len(neighbours) == 1 and is_video(neighbours[0].path):
                    files[neighbours[0]] = path
        for entry in self._layout.entries():
            suffixes = CLIP_LABEL_SUFFIXES if is_video(entry.path) else TABLE_SUFFIXES
            if own := self._layout.label_file(entry, *suffixes):
                files[entry] = own
        return files

    def _read_clip(self, entry: Entry) -> Labelled | None:
        path = self._clip_files.get(entry)
        if path is None:
            if not self._clip_files and any(not is_video(each.path) for each in self._layout.entries()):
                return None  # This is a set of pictures, which holds a video for some other purpose.
            raise EdgeError(
                f"{entry.path} has no label file. Add {entry.path.with_suffix('.csv').name} beside it, "
                "or give the video to --empty if it shows no target, or to --unlabelled."
            )
        self._layout.check_name(entry)
        clip = replace(open_clip(entry.path), labels_digest=file_digest(path))
        return Labelled(entry, _by_frame(self._clip_labels(path), clip, path), clip=clip)

    def _clip_labels(self, path: Path) -> ClipLabels:
        if path.suffix.lower() == ".xml":
            root = read_xml(path)
            if not is_cvat(root):
                raise EdgeError(f"{path} is not a CVAT file. Export the labels as 'CVAT for video'.")
            return cvat_clip(root)
        is_table = path.suffix.lower() in TABLE_SUFFIXES or has_header(path)
        return read_table(path) if is_table else read_mot(path, self._mot_classes)


def _by_frame(labels: ClipLabels, clip: Clip, path: Path) -> dict[int | None, Annotation]:
    marks: list[list[Mark]] = [[] for _ in range(clip.count)]
    for frame, mark in labels.marks:
        if not 0 <= frame < clip.count:
            first, last = labels.first_frame, clip.count - 1 + labels.first_frame
            raise EdgeError(
                f"{mark.place}: frame {frame + first} is not in {clip.path.name}, whose frames are {first} to {last} "
                "in this format. Correct the frame numbers, or use the video that was labelled."
            )
        marks[frame].append(mark)
    labelled = labels.labelled or _labelled_frames([frame for frame, found in enumerate(marks) if found], clip, path)
    size = labels.labelled_size
    return {
        frame: Annotation(tuple(found), labelled_size=size)
        for frame, found in enumerate(marks)
        if found or frame in labelled
    }


def _labelled_frames(with_marks: list[int], clip: Clip, path: Path) -> range:
    """A frame with no row has no target, unless the rows show that only every n-th frame was looked at."""
    step = math.gcd(*(frame - with_marks[0] for frame in with_marks))
    if step < 2 or len(with_marks) < LEAST_REGULAR_FRAMES:
        return range(clip.count)
    say(f"{path} labels one frame in every {step}. The frames between them are left out.")
    return range(with_marks[0] % step, clip.count, step)
