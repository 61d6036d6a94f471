"""Finds the frames, masks and lists of a labelled data set, as its publisher or its user laid it out."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edge.data.clips import open_clip
from edge.data.formats.table import read_table
from edge.data.images import IMAGE_SUFFIXES, list_files
from edge.data.labels import Annotation
from edge.data.roles import TEST_SHARE, TUNE_SHARE, hold_out
from edge.data.samples import Sample, Splits
from edge.data.video import VIDEO_SUFFIXES
from edge.errors import EdgeError
from edge.files import file_digest
from edge.settings import read_text

IMAGE_FOLDERS = ("images", "irstd1k_img", "imgs", "image")
MASK_FOLDERS = ("masks", "irstd1k_label", "gt", "gt_object", "labels", "mask")
LIST_FOLDERS = ("idx_427", "img_idx")  # SIRST's and BasicIRSTD's; otherwise the lists lie at the top
LIST_NAME = re.compile(r"(trainval|train|val|test)(?:id|idation)?(?:[_-].*)?\.txt", re.IGNORECASE)
MASK_SUFFIX = re.compile(r"[_.-](pixels0|mask|gt|label|seg)$")


def load_datasets(roots: Sequence[Path], classes: Sequence[str] = (), empty: Sequence[Path] = ()) -> Splits:
    distinct = {root.resolve(): root for root in roots}
    return sum([*map(load_dataset, distinct.values()), *map(_load_empty, empty)], Splits())


def _load_empty(root: Path) -> Splits:
    def samples(role: str) -> list[Sample]:
        nothing = Annotation(is_mask=True)
        return [Sample(f"{root.name}/{role}/{p.name}", p, annotation=nothing) for p in list_files(root / role)]

    tune, train = hold_out(samples("train"), [TUNE_SHARE])
    return Splits(train, tune, samples("test"))


def _load_videos(root: Path) -> list[Sample]:
    samples = []
    for path in list_files(root, VIDEO_SUFFIXES):
        clip = replace(open_clip(path), labels_digest=file_digest(path.with_suffix(".csv")))
        marks: list[list] = [[] for _ in range(clip.count)]
        for index, mark in read_table(path.with_suffix(".csv")):
            marks[index].append(mark)
        name, scene = path.relative_to(root.parent.parent).as_posix(), path.parent.name
        for index, found in enumerate(marks):
            samples.append(Sample(f"{name}#{index}", path, None, name, index, clip, Annotation(tuple(found)), scene))
    return samples


def load_dataset(root: Path) -> Splits:
    if not root.is_dir():
        raise EdgeError(f"{root} is not a folder. Give --data a folder that holds images/ and masks/.")
    if (root / "val").is_dir():
        return Splits(*(_load_videos(root / role) for role in ("train", "val", "test")))
    image_folder, mask_folder = _subfolder(root, IMAGE_FOLDERS), _subfolder(root, MASK_FOLDERS)
    if image_folder is None or mask_folder is None:
        missing = "images" if image_folder is None else "masks"
        raise EdgeError(
            f"{root} has no {missing}/ folder. A data set holds images/ and masks/; "
            "frames without masks go to --unlabelled."
        )
    images, masks = _index(image_folder), _index(mask_folder)
    if not images:
        raise EdgeError(f"{image_folder} holds no images. Put the frames there.")
    masks = {MASK_SUFFIX.sub("", key): paths for key, paths in masks.items()} | masks

    def sample(key: str) -> Sample:
        image = _only(images[key])
        relative = image.relative_to(image_folder)
        if key not in masks:
            expected = mask_folder / relative.with_suffix(".png")
            raise EdgeError(f"{image} has no mask. Add {expected}, all black if there is no target.")
        scene = relative.parent.as_posix() if relative.parent.parts else None
        name = root.resolve().name
        return Sample(
            f"{name}/{relative.as_posix()}", image, _only(masks[key]), scene and f"{name}/{scene}", scene=scene
        )

    lists = {role: _read_list(path, images, image_folder) for role, path in _list_files(root).items()}
    test, tune = lists.get("test", []), lists.get("val", [])
    if "train" in lists:
        train = lists["train"]
    else:
        listed = set(tune if "trainval" in lists else tune + test)
        train = [key for key in lists.get("trainval", images) if key not in listed]
    _refuse_overlap(root, {"training": train, "validation": tune, "test": test}, images)

    shares = [0 if tune else TUNE_SHARE, 0 if test else TEST_SHARE]
    spare_tune, spare_test, rest = hold_out([sample(key) for key in train], shares)
    return Splits(rest, [*map(sample, tune), *spare_tune], [*map(sample, test), *spare_test])


def _subfolder(root: Path, names: Sequence[str]) -> Path | None:
    present = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    return next((present[name] for name in names if name in present), None)


def _key(relative: str) -> str:
    """What a frame is called in any list, on any system, with or without its extension."""
    key = unicodedata.normalize("NFC", relative.replace("\\", "/").removeprefix("./")).lower()
    stem, dot, suffix = key.rpartition(".")
    return stem if dot + suffix in IMAGE_SUFFIXES else key


def _index(folder: Path) -> dict[str, list[Path]]:
    index: dict[str, list[Path]] = {}
    for path in list_files(folder):
        index.setdefault(_key(path.relative_to(folder).as_posix()), []).append(path)
    return index


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise EdgeError(f"{paths[0]} and {paths[1]} have the same name. Rename or remove one.")
    return paths[0]


def _list_files(root: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted((_subfolder(root, LIST_FOLDERS) or root).iterdir()):
        if match := LIST_NAME.fullmatch(path.name):
            role = match[1].lower()
            if role in found:
                raise EdgeError(f"{found[role]} and {path} are both {role} lists. Keep one.")
            found[role] = path
    return found


def _read_list(path: Path, images: dict[str, list[Path]], image_folder: Path) -> list[str]:
    keys = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        name = line.strip().strip('"')
        key = _key(name)
        key = key if key in images else key.removeprefix(f"{image_folder.name.lower()}/")
        if key in images:
            keys.append(key)
        elif name and not name.startswith("#"):
            raise EdgeError(f"{path}, line {number}: {name!r} is not in {image_folder}. Add it or drop the line.")
    if not keys:
        raise EdgeError(f"{path} lists no frames. Fill it in or remove it.")
    listed = set(keys)
    return [key for key in images if key in listed]


def _refuse_overlap(root: Path, lists: dict[str, list[str]], images: dict[str, list[Path]]) -> None:
    seen: dict[str, str] = {}
    for role, keys in lists.items():
        for key in keys:
            if seen.setdefault(key, role) != role:
                raise EdgeError(
                    f"{images[key][0].name} is in both the {seen[key]} and the {role} list of {root}. "
                    "Remove it from one."
                )
