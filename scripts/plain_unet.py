"""A small U-Net that shares nothing with edge's networks. It stands for a user's own ONNX model."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge.data.images import to_grey
from edge.data.samples import Sample, read_samples

STEPS, BATCH, CROP = 1200, 16, 64


class PlainUnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([_block(1, 8), _block(8, 16), _block(16, 32)])
        self.up = nn.ModuleList([_block(48, 16), _block(24, 8)])
        self.head = nn.Conv2d(8, 1, 1)

    def forward(self, frame: Tensor) -> Tensor:
        skips = [self.down[0](frame)]
        for block in self.down[1:]:
            skips.append(block(F.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for block in self.up:
            features = block(torch.cat([skips.pop(), F.interpolate(features, scale_factor=2)], 1))
        return self.head(features).sigmoid()


def write_plain_unet(path: Path, samples: Sequence[Sample]) -> Path:
    """Trains it briefly on frames with masks, and exports it for 256x256 inputs on the 0 to 1 scale."""
    torch.manual_seed(0)
    random, network = np.random.default_rng(0), PlainUnet()
    pairs = [np.stack([to_grey(frame) / 255, truth.mask]) for _, frame, truth in read_samples(samples)]
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=STEPS)
    for _ in range(STEPS):
        crops = [_crop(pairs[number], random) for number in random.integers(len(pairs), size=BATCH)]
        frames, masks = torch.tensor(np.stack(crops), dtype=torch.float32).split(1, dim=1)
        predicted = network(frames)
        overlap = (predicted * masks).sum()
        loss = F.binary_cross_entropy(predicted, masks) - overlap / (predicted.sum() + masks.sum() - overlap + 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (torch.zeros(1, 1, 256, 256),), path, dynamo=False)
    return path


def _block(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def _crop(pair: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Half of the crops lie around a target. Each gets a gain of its own."""
    size, targets = np.array(pair.shape[1:]), np.argwhere(pair[1])
    centre = random.choice(targets) if len(targets) and random.random() < 0.5 else random.integers(size)
    top, left = np.clip(centre - random.integers(CROP, size=2), 0, size - CROP)
    return pair[:, top : top + CROP, left : left + CROP] * np.array([random.uniform(0.5, 1.1), 1])[:, None, None]
