"""What one image's refined proposals say about each other. Each has one box for all classes."""

import torch
from torch import Tensor
from torchvision.ops import box_iou

from ..structures import Scored

VOTE_IOU = 0.6
CONSENSUS_POWER = 8  # a box at IoU 0.92 counts half, and one at 0.75 a tenth


def by_consensus(scored: Scored) -> Scored:
    """Scale each box's scores by n / (n + 1), where n boxes, itself included, have ended there.

    Refinement draws many proposals to a whole object. One that ends on a part or on a group
    mostly ends there alone. A row whose scores are all 0 is padding, and does not count.
    """
    agreeing = box_iou(scored.boxes, scored.boxes) ** CONSENSUS_POWER @ scored.scores.sum(1, True)
    classes = scored.scores[:, :-1] * (agreeing / (agreeing + 1))
    return Scored(scored.boxes, torch.cat([classes, 1 - classes.sum(1, keepdim=True)], 1))


def voted_boxes(boxes: Tensor, scores: Tensor, classes: Tensor, scored: Scored) -> Tensor:
    """Each detection's box as the score-weighted mean of the `scored` boxes that agree with it."""
    agree = box_iou(boxes, scored.boxes) > VOTE_IOU
    votes = agree * (scored.scores.T[classes] / scores[:, None]) ** 2
    return votes / votes.sum(1, keepdim=True).clamp(min=1e-12) @ scored.boxes
