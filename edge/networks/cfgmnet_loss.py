"""CFGMNet's four-part loss (eq. 21 to 24)."""

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from edge.networks.base import without_void
from edge.settings import Settings

LEVEL_WEIGHTS = (1.0, 0.5, 0.25, 0.125)  # the main output, then the auxiliary ones from fine to coarse
FOCAL_ALPHA, FOCAL_GAMMA = 0.75, 2


class BranchLoss(Settings):
    """A weight of 0 switches a term off, and `hard_negatives = 1` gives plain cross-entropy (Table 7)."""

    hard_negatives: float = Field(default=0.05, gt=0, le=1)  # share of a frame's pixels
    dice: NonNegativeFloat = 0.25
    iou: NonNegativeFloat = 0.25
    focal: NonNegativeFloat = 0.5

    def __call__(self, logits: Tensor, truth: Tensor) -> Tensor:
        logits, truth = without_void(logits.flatten(1), truth.flatten(1))  # (batch, pixels)
        entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        count = max(1, round(self.hard_negatives * logits.shape[1]))
        hardest = (entropy * (1 - truth)).topk(count, sorted=False).values
        counted = (truth.sum() + hardest.numel()).clamp(max=truth.numel())
        mined = ((entropy * truth).sum() + hardest.sum()) / counted

        probability = logits.sigmoid()
        overlap, total = (probability * truth).sum(1), (probability + truth).sum(1)
        # Dice for each frame, so that a tiny target counts; IoU pooled, as mIoU is.
        dice = 1 - ((2 * overlap + 1) / (total + 1)).mean()
        iou = 1 - (overlap.sum() + 1) / ((total - overlap).sum() + 1)
        balance = torch.where(truth > 0, FOCAL_ALPHA, 1 - FOCAL_ALPHA)
        focal = (balance * (probability - truth).abs() ** FOCAL_GAMMA * entropy).mean()
        return mined + self.dice * dice + self.iou * iou + self.focal * focal


class CFGMNetLoss(Settings):
    mask: BranchLoss = BranchLoss()
    presence: BranchLoss = BranchLoss(hard_negatives=0.10, dice=0.2, iou=0, focal=0)
    presence_weight: NonNegativeFloat = 0.5

    def __call__(self, heads: list[Tensor], auxiliary: list[Tensor], truth: Tensor) -> Tensor:
        losses = [self.mask(logits, truth) for logits in (heads[0], *auxiliary)]
        if len(heads) > 1:
            losses[0] = losses[0] + self.presence_weight * self.presence(heads[1], truth)
        weights = LEVEL_WEIGHTS[: len(losses)]
        return torch.stack([w * loss for w, loss in zip(weights, losses, strict=True)]).sum() / sum(weights)
