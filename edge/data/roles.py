"""Holds frames out of training, for tuning and for testing, where a data set does not say which."""

from collections.abc import Callable, Sequence

from edge.data.samples import Sample
from edge.files import content_key

TUNE_SHARE = TEST_SHARE = 0.1
MOST_OVERSHOOT = 2  # A role takes at most this many times its share, if smaller groups allow it.

Group = list[Sample]


def hold_out(samples: Sequence[Sample], shares: Sequence[float]) -> list[list[Sample]]:
    """One list for each share, then the rest. The same names always split in the same way.

    Neighbouring frames are near copies, so scenes stay whole. If there are too few scenes to give one to each role,
    recordings stay whole. If there are too few of those as well, the last frames of each are held out.
    """
    role_of: dict[int, int] = {}
    for queue in _queues(samples, sum(share > 0 for share in shares)):
        total = sum(map(len, queue))
        for role, share in enumerate(shares):
            groups_to_leave = sum(later > 0 for later in shares[role:])
            for sample in _take(queue, share * total, groups_to_leave):
                role_of[id(sample)] = role
    parts: list[list[Sample]] = [[] for _ in range(len(shares) + 1)]
    for sample in samples:
        parts[role_of.get(id(sample), len(shares))].append(sample)
    return parts


def _queues(samples: Sequence[Sample], held_out_roles: int) -> list[list[Group]]:
    """Lists of groups that stay whole. Each role takes its share from the end of every list."""
    if not held_out_roles:
        return []
    for key in (_scene, _recording):
        groups = _grouped(samples, key)
        if len(groups) > held_out_roles:
            return [[groups[name] for name in sorted(groups, key=content_key)]]
    return [[[sample] for sample in group] for group in groups.values()]


def _scene(sample: Sample) -> str:
    return sample.scene or sample.image.stem


def _recording(sample: Sample) -> str:
    return f"{sample.scene}/{sample.image.stem}" if sample.clip else _scene(sample)


def _grouped(samples: Sequence[Sample], key: Callable[[Sample], str]) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    for sample in samples:
        groups.setdefault(key(sample), []).append(sample)
    return groups


def _take(queue: list[Group], wanted: float, groups_to_leave: int) -> list[Sample]:
    """Removes about `wanted` frames from the queue. A long recording is passed over, so that it is left to train on."""
    taken: list[Sample] = []
    while len(taken) < wanted and len(queue) > groups_to_leave:
        room = max(MOST_OVERSHOOT * wanted - len(taken), 1)
        from_the_end = range(len(queue) - 1, -1, -1)
        place = next((place for place in from_the_end if len(queue[place]) <= room), None)
        if place is None and taken:
            break
        if place is None:
            place = min(from_the_end, key=lambda place: len(queue[place]))
        taken += queue.pop(place)
    return taken
