"""Proposal generators that propose for tagged images, but learn from boxed ones only."""

from typing import Any

import torch
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from lowshot_d2.modeling import AffinityProposer

from .batches import boxed_and_tagged, zero_loss


class NoLossFromTags(nn.Module):
    """Put this before any proposal generator among a class's bases. It adds no weights."""

    loss_names = ("loss_rpn_cls", "loss_rpn_loc")

    def forward(
        self, images: ImageList, features: dict[str, Tensor], gt_instances: list[Any] | None = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            return super().forward(images, features, gt_instances)
        assert gt_instances is not None, "training needs targets"
        boxed, tagged = boxed_and_tagged(gt_instances)
        proposals: dict[int, Instances] = {}
        if boxed:
            batch = boxed.images(images), boxed.features(features), boxed.of(gt_instances)
            found, losses = super().forward(*batch)
            proposals.update(zip(boxed.positions, found, strict=True))
        else:
            losses = dict.fromkeys(self.loss_names, zero_loss(self))
        if tagged:
            try:
                with torch.no_grad():
                    self.eval()
                    found, _ = super().forward(tagged.images(images), tagged.features(features))
            finally:
                self.train()
            proposals.update(zip(tagged.positions, found, strict=True))
        in_order = [proposals[i] for i in range(len(gt_instances))]
        return in_order, {name: loss * boxed.share for name, loss in losses.items()}


@PROPOSAL_GENERATOR_REGISTRY.register()
class DLWLRPN(NoLossFromTags, RPN):
    """detectron2's RPN for mixed batches."""


@PROPOSAL_GENERATOR_REGISTRY.register()
class DLWLAffinityProposer(NoLossFromTags, AffinityProposer):
    """The default recipe's proposal generator for mixed batches."""
