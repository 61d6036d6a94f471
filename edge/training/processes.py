"""The group of processes that `torchrun` starts, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as distributed

T = TypeVar("T")


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader reads and writes files, so hosts need no shared disk."""
        return self.rank == 0

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box)
        return box[0]


@contextmanager
def joined_processes() -> Iterator[Processes]:
    if not distributed.is_torchelastic_launched():
        yield Processes()
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
