"""ROI heads that train on batches of boxed and tagged images."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from lowshot_d2.errors import require_choice
from lowshot_d2.modeling import FactorisedROIHeads, ScoringROIHeads, StandardScoringROIHeads
from lowshot_d2.structures import Tags

from .batches import boxed_and_tagged, zero_loss
from .matcher import IGNORED, UNPICKED, WEAK_MATCHER_REGISTRY


def weak_loss(log_probs: Tensor, labels: Tensor, open_labels: Tensor) -> Tensor:
    """The mean over proposals of -log P(a label that the proposal may have).

    Args:
        log_probs: (R, K+1).
        labels: (R,), as `LPMatcher` gives them.
        open_labels: (R, K+1) bool, the labels that an `UNPICKED` proposal may have.
    """
    definite = log_probs.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    any_of = log_probs.masked_fill(~open_labels, -torch.inf).logsumexp(1)
    likelihood = torch.where(labels == UNPICKED, any_of, definite)
    return -likelihood.masked_fill(labels == IGNORED, 0).sum() / max(len(labels), 1)


class LearnsFromTags(ScoringROIHeads):
    """Put this before any `ScoringROIHeads` among a class's bases. It adds no weights.

    Boxed images train as they would without it. A tagged image gives only a classification loss,
    on its best `batch_size_per_image` proposals, with the labels of the weak matcher.
    """

    loss_names: tuple[str, ...] = ("loss_cls", "loss_box_reg")

    @configurable
    def __init__(
        self,
        *,
        weak_matcher: Any,
        weak_weight: float = 1.0,
        prior_proposals: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.weak_matcher, self.weak_weight = weak_matcher, weak_weight
        self.prior_proposals = prior_proposals

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        require_choice("DLWL.MATCHER", cfg.DLWL.MATCHER, [*dict(WEAK_MATCHER_REGISTRY)])
        return {
            **super().from_config(cfg, input_shape),
            "weak_matcher": WEAK_MATCHER_REGISTRY.get(cfg.DLWL.MATCHER)(cfg),
            "weak_weight": cfg.DLWL.LOSS_WEIGHT,
            "prior_proposals": cfg.DLWL.BOOTSTRAP.AS_PROPOSALS,
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Any] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            return super().forward(images, features, proposals, targets)
        assert targets is not None, "training needs targets"
        boxed, tagged = boxed_and_tagged(targets)
        if boxed:
            batch = boxed.features(features), boxed.of(proposals), boxed.of(targets)
            _, losses = super().forward(boxed.images(images), *batch)
        else:
            losses = dict.fromkeys(self.loss_names, zero_loss(self))
        losses = {name: loss * boxed.share for name, loss in losses.items()}
        losses["loss_weak"] = torch.zeros_like(losses["loss_cls"])
        if tagged:
            loss = self._weak_loss(
                tagged.features(features), tagged.of(proposals), tagged.of(targets)
            )
            losses["loss_weak"] = self.weak_weight * tagged.share * loss
        return proposals, losses

    def _weak_loss(
        self, features: dict[str, Tensor], proposals: list[Instances], tags: list[Tags]
    ) -> Tensor:
        proposals = list(map(self._candidates, proposals, tags))
        boxes = [p.proposal_boxes.tensor for p in proposals]
        log_probs, labels = self.weak_matcher(
            boxes, tags, lambda: self.log_probs(features, proposals)
        )
        open_labels = np.zeros((len(tags), self.num_classes + 1), bool)
        for row, image in zip(open_labels, tags, strict=True):
            row[[*image.classes, -1]] = True
        open_labels = open_labels.repeat([len(b) for b in boxes], axis=0)
        return weak_loss(log_probs, labels, torch.from_numpy(open_labels).to(labels.device))

    def _candidates(self, proposals: Instances, tags: Tags) -> Instances:
        boxes = proposals.proposal_boxes.tensor
        if self.prior_proposals:
            boxes = torch.cat([boxes.new_tensor(tags.prior_boxes[: self.prior_proposals]), boxes])
        return Instances(
            proposals.image_size, proposal_boxes=Boxes(boxes[: self.batch_size_per_image])
        )


@ROI_HEADS_REGISTRY.register()
class DLWLROIHeads(LearnsFromTags, StandardScoringROIHeads):
    """detectron2's `StandardROIHeads` for mixed batches."""


@ROI_HEADS_REGISTRY.register()
class DLWLFactorisedROIHeads(LearnsFromTags, FactorisedROIHeads):
    """The default recipe's heads for mixed batches."""

    loss_names = ("loss_cls", "loss_fit", "loss_box_reg")
