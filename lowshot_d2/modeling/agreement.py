"""What one image's refined proposals say about each other. Each has one box for all classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torchvision.ops import box_iou

from ..structures import Scored

VOTE_IOU = 0.6
CONSENSUS_POWER = 8  # a box at IoU 0.92 counts half, and one at 0.75 a tenth


@dataclass(frozen=True)
class Ranking:
    """Gives the boxes and scores that detections are selected from. See MODEL.FACTORISED."""

    consensus: bool = False
    every_step: bool = False
    objectness_power: float = 0.0

    @staticmethod
    def of(cfg: CfgNode) -> "Ranking":
        own = cfg.MODEL.FACTORISED
        estimates_iou = cfg.MODEL.PROPOSAL_GENERATOR.NAME.endswith("AffinityProposer")
        return Ranking(own.CONSENSUS, own.EVERY_STEP, own.OBJECTNESS_POWER * estimates_iou)

    def __call__(self, steps: Sequence[Scored], objectness_logits: Tensor | None) -> Scored:
        """From each step's result for the same proposals. A row of scores of 0 is padding."""
        return weighted(*self.weigh(steps, objectness_logits))

    def weigh(
        self, steps: Sequence[Scored], objectness_logits: Tensor | None
    ) -> tuple[Scored, Tensor]:
        """The N boxes that compete, the last step's last, and the (N,) support of each."""
        steps = steps if self.every_step else steps[-1:]
        boxes, scores = map(torch.cat, zip(*steps, strict=True))
        support = torch.ones_like(scores[:, 0])
        if self.objectness_power and objectness_logits is not None:
            support = objectness_logits.sigmoid().repeat(len(steps)) ** self.objectness_power
        if self.consensus:
            # Refinement draws many proposals to a whole object. One that ends on a part or on a
            # group mostly ends there alone.
            agreeing = box_iou(boxes, boxes) ** CONSENSUS_POWER @ scores.sum(1, True) / len(steps)
            support = support * (agreeing / (agreeing + 1))[:, 0]
        return Scored(boxes, scores), support


def weighted(scored: Scored, support: Tensor) -> Scored:
    """Scale each row's class scores by its support, from 0 to 1. The rest goes to background."""
    classes = scored.scores[:, :-1] * support[:, None]
    return Scored(scored.boxes, torch.cat([classes, 1 - classes.sum(1, keepdim=True)], 1))


def voted_boxes(boxes: Tensor, scores: Tensor, classes: Tensor, scored: Scored) -> Tensor:
    """Each detection's box as the score-weighted mean of the `scored` boxes that agree with it."""
    agree = box_iou(boxes, scored.boxes) > VOTE_IOU
    votes = agree * (scored.scores.T[classes] / scores[:, None]) ** 2
    return votes / votes.sum(1, keepdim=True).clamp(min=1e-12) @ scored.boxes
