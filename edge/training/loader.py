"""Cuts batches of crops, in other processes if a GPU leaves the processor free."""

import os
import sys
from collections.abc import Iterable

import torch
from torch.utils.data import DataLoader, Dataset

MOST_WORKERS = 8


def worker_count(device: torch.device) -> int:
    """On a processor, the training step needs every core."""
    return min(MOST_WORKERS, (os.cpu_count() or 2) // 2) if device.type == "cuda" else 0


def crop_loader(crops: Dataset, batches: Iterable[list[int]], workers: int) -> DataLoader:
    """Forked workers share the decoded videos. Python's default would send gigabytes to each of them."""
    return DataLoader(
        crops,
        batch_sampler=batches,
        num_workers=workers,
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=torch.cuda.is_available(),
    )
