"""Thins video to short runs of consecutive frames. Neighbouring frames are near copies, but history needs some."""

import math
from collections.abc import Sequence

from edge.data.samples import Sample, runs

RUN_LENGTH = 16  # History is almost fully known by the end of a run.
LONG_RUN_LENGTH = 320  # History has settled for most of a long run.
LARGEST_SHARE = 1 / 3  # At most this share of a long stretch of video is kept.
Run = list[Sample]


def short_runs(samples: Sequence[Sample], most_frames: int) -> list[Sample]:
    """Keeps every still, and about `most_frames` of the video, spread over the recordings and along each."""
    video = [sample for sample in samples if sample.index is not None]
    kept = _chosen_runs(video, most_frames)
    if not any(_shows_target(sample) for run in kept for sample in run):
        # Targets are rare here, and a gate with none proves nothing.
        with_targets = [sample for sample in video if _shows_target(sample)]
        kept = (
            _chosen_runs(with_targets, most_frames // 2) + _chosen_runs(video, most_frames // 2)
            if with_targets
            else kept
        )
    chosen = {id(sample) for run in kept for sample in run}
    return [sample for sample in samples if sample.index is None or id(sample) in chosen]


def long_runs(video: Sequence[Sample], most_frames: int) -> list[Sample]:
    """Keeps all of the video, or about `most_frames` of it in evenly spread runs."""
    pieces = [
        stretch[start : start + LONG_RUN_LENGTH]
        for stretch in runs(video)
        for start in range(0, len(stretch), LONG_RUN_LENGTH)
    ]
    return [sample for run in _within(pieces, most_frames) for sample in run]


def _chosen_runs(video: Sequence[Sample], most_frames: int) -> list[Run]:
    by_recording: dict[str | None, list[Run]] = {}
    for stretch in runs(video):
        starts = range(0, max(len(stretch) - RUN_LENGTH, 0) + 1, RUN_LENGTH)
        pieces = [stretch[start : start + RUN_LENGTH] for start in starts]
        most_pieces = max(2, math.ceil(len(pieces) * LARGEST_SHARE))
        by_recording.setdefault(stretch[0].recording, []).extend(_spread(pieces, most_pieces))
    shares = [_within(pieces, most_frames // len(by_recording)) for pieces in by_recording.values()]
    return _within([run for share in shares for run in share], most_frames)


def _within(pieces: list[Run], most_frames: int) -> list[Run]:
    frames = sum(map(len, pieces))
    return pieces if frames <= most_frames else _spread(pieces, max(1, len(pieces) * most_frames // frames))


def _spread(pieces: list[Run], count: int) -> list[Run]:
    """Takes the middle one of each of `count` equal parts."""
    count = min(count, len(pieces))
    return [pieces[(2 * part + 1) * len(pieces) // (2 * count)] for part in range(count)]


def _shows_target(sample: Sample) -> bool:
    truth = sample.truth()
    return truth is not None and (bool(truth.boxes) if truth.mask is None else bool(truth.mask.any()))
