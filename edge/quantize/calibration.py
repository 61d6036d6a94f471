"""Chooses the tiles that calibrate a network, and cuts them as the network will see them."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edge.data.history import SETTLING_FRAMES
from edge.data.images import to_grey
from edge.data.labels import Truth
from edge.data.preprocess import Preprocessing
from edge.data.samples import Sample, identify, read_samples, runs
from edge.progress import tracked
from edge.runtime.tiling import Tile, tiles

Run = list[Sample]  # These are consecutive frames. The last one calibrates, and the others build up its history.
Views = Mapping[str, Callable[[np.ndarray], np.ndarray]]

# These bound what is read of a large set.
MOST_STILLS, MOST_CLIPS, MOST_RUNS, MOST_DECODED_FRAMES = 1024, 32, 128, 4096
WITHOUT_HISTORY, AS_MOVING = "spread", "moving"


class Choice(NamedTuple):
    run: int  # This is its place in the shortlist.
    tile: int
    reason: str


class _Candidate(NamedTuple):
    run: int
    tile: int
    has_target: bool | None  # This is unknown without labels.
    spot: float  # This is the strongest point of local contrast, which is what a target looks like.
    brightness: float
    clutter: float


def shortlist(samples: Sequence[Sample]) -> list[Run]:
    """Returns the frames worth reading, in an order that depends on their content and not on how they were listed."""
    by_content = {identity.pixels: sample for identity, sample in zip(identify(samples), samples, strict=True)}
    stills = [[by_content[key]] for key in sorted(by_content) if by_content[key].clip is None]
    clips: dict[str, list[Sample]] = {}
    for sample in by_content.values():
        if sample.clip:
            clips.setdefault(sample.clip.digest, []).append(sample)
    kept = sorted(clips)[:MOST_CLIPS]
    return stills[:MOST_STILLS] + [run for digest in kept for run in _spread_runs(clips[digest], len(kept))]


def _spread_runs(clip: list[Sample], clips: int) -> list[Run]:
    """A clip is decoded from its start, so the runs come from its first frames."""
    first_frames = sorted(clip, key=lambda sample: sample.index or 0)[: MOST_DECODED_FRAMES // clips]
    length = SETTLING_FRAMES + 1
    pieces = [run[start : start + length] for run in runs(first_frames) for start in range(0, len(run), length)]
    return pieces[:: math.ceil(len(pieces) * clips / MOST_RUNS)]


def choose_tiles(shortlisted: Sequence[Run], preprocessing: Preprocessing, count: int, views: Views) -> list[Choice]:
    """Draws in turn from each kind of tile that stretches a range, and from each view of the tiles with targets."""
    frames = read_samples(run[-1] for run in tracked(shortlisted, "Choosing calibration frames"))
    candidates = [
        candidate
        for place, (_, frame, truth) in enumerate(frames)
        for candidate in _measured(place, frame, truth, preprocessing)
    ]
    with_targets = sorted((c for c in candidates if c.has_target is not False), key=lambda c: -c.spot)
    without_targets = sorted((c for c in candidates if c.has_target is not True), key=lambda c: -c.clutter)
    shuffled = [candidates[place] for place in np.random.default_rng(0).permutation(len(candidates))]
    plain = {
        "target": with_targets,
        "bright": sorted(candidates, key=lambda c: -c.brightness),
        "clutter": without_targets,
        WITHOUT_HISTORY: shuffled,
    }
    altered = {name: [c for c in shuffled if c.has_target is not False] or shuffled for name in views}
    if preprocessing.history:
        altered[AS_MOVING] = [c for c in with_targets if len(shortlisted[c.run]) == 1]

    taken: set[_Candidate] = set()
    queues = [_untaken(ranked, reason, taken) for reason, ranked in plain.items()]
    queues += [_untaken(ranked, reason, set()) for reason, ranked in altered.items()]
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))
    return sorted(itertools.islice(in_turn, count))


def _untaken(ranked: list[_Candidate], reason: str, taken: set[_Candidate]) -> Iterator[Choice]:
    for candidate in ranked:
        if candidate not in taken:
            taken.add(candidate)
            yield Choice(candidate.run, candidate.tile, reason)


def _measured(run: int, frame: np.ndarray, truth: Truth | None, preprocessing: Preprocessing) -> Iterator[_Candidate]:
    for number, tile in enumerate(_covering(to_grey(preprocessing.levels(frame)), preprocessing)):
        pixels = tile.pixels.astype(np.float32)
        local = cv2.blur(pixels, (3, 3))
        contrast = local - cv2.blur(pixels, (11, 11))
        region = tile.target if preprocessing.fit == "native" else np.s_[0 : frame.shape[0], 0 : frame.shape[1]]
        has_target = None if truth is None else _holds_target(truth, *region)
        yield _Candidate(run, number, has_target, float(contrast.max()), float(local.max()), float(contrast.std()))


def _holds_target(truth: Truth, rows: slice, columns: slice) -> bool:
    if truth.mask is not None:
        return bool(truth.mask[rows, columns].any())
    return any(rows.start <= box.top < rows.stop and columns.start <= box.left < columns.stop for box in truth.boxes)


def cut_tiles(
    shortlisted: Sequence[Run], choices: Sequence[Choice], preprocessing: Preprocessing, views: Views
) -> np.ndarray:
    """Returns network inputs (tiles, 1, planes, height, width). They lie in a temporary file, not in memory."""
    by_run = [list(group) for _, group in itertools.groupby(choices, key=lambda choice: choice.run)]
    with tempfile.TemporaryFile() as file:
        for group in tracked(by_run, "Reading calibration frames"):
            run = shortlisted[group[0].run]
            frames = [sample.frame() for sample in (run if preprocessing.history else run[-1:])]
            for choice in group:
                planes = _last_planes(_as_seen(frames, choice.reason, views), preprocessing)
                tile = next(itertools.islice(_covering(planes, preprocessing), choice.tile, None))
                file.write(tile.pixels.tobytes())
        file.flush()
        return np.memmap(file, np.float32, "r", shape=(len(choices), 1, *preprocessing.shape))


def _as_seen(frames: list[np.ndarray], reason: str, views: Views) -> list[np.ndarray]:
    if reason == WITHOUT_HISTORY:
        return frames[-1:]
    if reason == AS_MOVING:  # An engine calibrated on stills must serve video too, so small things newly appear here.
        return [cv2.medianBlur(frames[-1], 5)] * SETTLING_FRAMES + frames[-1:]
    return [views[reason](frame) for frame in frames] if reason in views else frames


def _last_planes(frames: list[np.ndarray], preprocessing: Preprocessing) -> np.ndarray:
    history = preprocessing.new_history()
    for frame in frames[:-1]:
        preprocessing.planes(frame, history)
    return preprocessing.planes(frames[-1], history)


def _covering(planes: np.ndarray, preprocessing: Preprocessing) -> Iterator[Tile]:
    _, height, width = preprocessing.shape
    return tiles(planes, height, width, preprocessing.padding)
