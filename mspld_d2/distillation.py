"""Making one model give what the fused ones do: F* itself is its target on the pool.

Pseudo boxes would turn the teachers' doubts into wrong labels, and lose what fusing gains.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.modeling import GeneralizedRCNN
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from lowshot_d2.data import Record
from lowshot_d2.data.dataset import has_all_tags
from lowshot_d2.data.mapper import Mapper, as_proposals, to_view
from lowshot_d2.modeling.frozen_rcnn import Input, extract
from lowshot_d2.structures import Scored

from .fusion import best_class_boxes, fuse
from .pool_store import PoolScores

SCORE_WEIGHT = 6.0  # beside the boxed images' losses; most proposals are plain background


class TaughtMapper(Mapper):
    """Gives a record that has a "position" in the pool its B(I), and F* as "taught".

    Args:
        use_tags: whether an image's tags rule out the other classes.
    """

    def __init__(self, own: Mapper, scores: PoolScores, use_tags: bool) -> None:
        super().__init__(own.cfg, own.frozen_step, own.features, own.proposals)
        self.scores, self.use_tags = scores, use_tags

    def for_training(self, record: Record, rng: np.random.Generator) -> dict[str, Any]:
        item = super().for_training(record, rng)
        if "position" in record:
            proposals, outputs = self.scores[record["position"]]
            boxes, scores = within_tags(fuse(outputs), record if self.use_tags else {})
            view = record, item["size"], item["flip"]
            item["proposals"] = as_proposals(proposals.boxes, *view)
            item["taught"] = Scored(to_view(boxes, *view), scores)
        return item


def within_tags(fused: Scored, record: Record) -> Scored:
    """Move to the background the scores of the classes that an image's tags rule out."""
    if not has_all_tags(record):
        return fused
    classes = torch.zeros_like(fused.scores[:, :-1])
    classes[:, record["pos_category_ids"]] = fused.scores[:, record["pos_category_ids"]]
    background = (1 - classes.sum(1, keepdim=True)).clamp(min=0)
    return Scored(fused.boxes, torch.cat([classes, background], 1))


def distillation_losses(own: Scored, taught: Scored) -> dict[str, Tensor]:
    """The scores' divergence, and the boxes' misfit as far as the teachers see an object there."""
    logs = own.scores.float().clamp(min=1e-12).log()
    objects = 1 - taught.scores[:, -1]
    misfit = generalized_box_iou_loss(best_class_boxes(own), taught.boxes)
    divergence = F.kl_div(logs, taught.scores, reduction="sum") / max(len(logs), 1)
    return {
        "loss_taught_scores": SCORE_WEIGHT * divergence,
        "loss_taught_boxes": (misfit * objects).sum() / objects.sum().clamp(min=1),
    }


class Distilling(nn.Module):
    """Trains `student` as usual on boxed inputs, and towards the teachers on the others."""

    def __init__(self, student: GeneralizedRCNN) -> None:
        super().__init__()
        self.student = student

    def forward(self, inputs: list[Input]) -> dict[str, Tensor]:
        model, device = self.student, self.student.device
        names = "loss_boxed", "loss_taught_scores", "loss_taught_boxes"
        losses = dict.fromkeys(names, torch.zeros((), device=device))  # alike on every rank
        if boxed := [x for x in inputs if "taught" not in x]:
            losses["loss_boxed"] = torch.stack([x.float() for x in model(boxed).values()]).sum()
        if taught := [x for x in inputs if "taught" in x]:
            proposals = [x["proposals"].to(device) for x in taught]
            own = model.roi_heads.score(extract(model, taught)[1], proposals)
            joined = (
                Scored(*(torch.cat(parts).to(device) for parts in zip(*side, strict=True)))
                for side in (own, [x["taught"] for x in taught])
            )
            losses |= distillation_losses(*joined)
        return losses
