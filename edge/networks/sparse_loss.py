"""The sparse network's loss: presence over the whole crop, and shapes in a few chosen cells."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from edge.networks.base import VOID, without_void
from edge.networks.sparse_cells import Cells
from edge.settings import Settings

STRIDE = 4  # Presence has one logit for this many pixels each way.
SUREST = 0.99  # Presence is never taught to pass this, so scores do not pile up at 1.
OUTLINE_WEIGHT = 0.3
RING_WEIGHT = 0.1  # Presence beside a target costs little: it only wastes one of the mask branch's cells.


def widened(presence: Tensor) -> Tensor:
    """Presence vouches for its neighbours too, since a target's faint rim may lie in them."""
    return F.max_pool2d(presence, 3, 1, 1)


class SparseLoss(Settings):
    target_cells: PositiveInt = 44  # In each step, the mask branch learns from this many cells with a target,
    alarm_cells: PositiveInt = 14  # and from this many empty ones in which presence is most wrong.
    hard_negatives: PositiveInt = 24  # for each crop
    alarm_weight: PositiveFloat = 7.0  # Raise it for fewer false alarms, and lower it for fewer misses.
    video_caution: PositiveFloat = 1.0  # With history, a false alarm weighs this many times more.
    mask_weight: NonNegativeFloat = 2.0

    def cells_to_teach(self, presence: Tensor, truth: Tensor) -> Tensor:
        cells = Cells(truth)
        has_target, likelihood = cells.peaks(truth) > 0, cells.peaks(presence.float()).sigmoid()
        order = torch.rand(len(has_target), device=truth.device)
        order = order - 0.5 * cells.peaks((truth == VOID).float())  # A mask teaches more about shapes than a box.
        # Target cells rank first, in random order. If there are too few, likely empty cells fill their places.
        rank = torch.where(has_target, 2 + order, likelihood)
        alarms = likelihood.masked_fill(has_target, -1).topk(min(self.alarm_cells, len(rank))).indices
        rank = rank.index_add(0, alarms, 4.0 * ~has_target[alarms])
        return rank.topk(min(self.target_cells + self.alarm_cells, len(rank))).indices

    def of_shapes(self, outline: Tensor, masks: Tensor, chosen: Tensor, truth: Tensor) -> Tensor:
        cells = Cells(truth)
        true_cells = cells.patches(truth, chosen, 0)
        shapes = _shape_loss(masks, true_cells)
        shapes = shapes + OUTLINE_WEIGHT * _shape_loss(cells.patches(outline, chosen, 0), true_cells)
        return self.mask_weight * shapes

    def of_presence(self, presence: Tensor, truth: Tensor, has_history: Tensor | bool) -> Tensor:
        presence = presence.float()
        target = F.max_pool2d(truth.clamp(min=0), STRIDE)
        void = F.max_pool2d((truth == VOID).float(), STRIDE)
        near = widened(torch.maximum(target, void))
        # A large target weighs only a little more than a small one.
        weight = target / F.avg_pool2d(target, 7, 1, 3, divisor_override=1).clamp(min=1) ** 0.9
        sure = torch.full_like(presence, SUREST)
        misses = sum(
            F.binary_cross_entropy_with_logits(logits, sure, weight, reduction="sum") / 2
            for logits in (presence, widened(presence))
        )
        alarms = F.softplus(presence)
        caution = 1 + (self.video_caution - 1) * has_history
        far_alarms = (alarms * caution * (1 - near)).flatten()
        hardest = far_alarms.topk(self.hard_negatives * len(presence), sorted=False).values
        ring = (alarms * (widened(target) - target) * (1 - void)).sum()
        total = misses + self.alarm_weight * hardest.sum() / 2 + RING_WEIGHT * ring / 8
        return total / len(presence)


def _shape_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Soft IoU, half pooled as mIoU is and half for each cell so that a tiny target counts, and cross-entropy."""
    logits, truth = without_void(logits.flatten(1), truth.flatten(1))
    probability = logits.sigmoid()
    overlap = (probability * truth).sum(1)
    union = (probability + truth).sum(1) - overlap
    pooled = (overlap.sum() + 1) / (union.sum() + 1)
    each = ((overlap + 1) / (union + 1)).mean()
    entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="sum") / (truth.sum() + len(truth))
    return 1 - (pooled + each) / 2 + entropy / 2
