"""Fast R-CNN's heads, with optional online hard example mining (Shrivastava et al., 2016)."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, nms
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.structures import Instances
from torch import Tensor

from lowshot_d2.modeling import StandardScoringROIHeads
from lowshot_d2.structures import UNSURE

OHEM_NMS_IOU = 0.7


def hardest(boxes: Tensor, losses: Tensor, most: int) -> Tensor:
    """Indices of the highest losses. Of boxes that nearly coincide, only the hardest counts."""
    return nms(boxes, losses, OHEM_NMS_IOU)[:most]


@ROI_HEADS_REGISTRY.register()
class FastRCNNROIHeads(StandardScoringROIHeads):
    """With `ohem`, it trains on each image's `batch_size_per_image` hardest proposals."""

    @configurable
    def __init__(self, *, ohem: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ohem = ohem

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return {**super().from_config(cfg, input_shape), "ohem": cfg.MODEL.ROI_HEADS.OHEM}

    def _sample_proposals(
        self, matched_idxs: Tensor, matched_labels: Tensor, gt_classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self.ohem:
            return super()._sample_proposals(matched_idxs, matched_labels, gt_classes)
        classes = F.pad(gt_classes, (0, 1))[matched_idxs]
        classes = classes.masked_fill(matched_labels == 0, self.num_classes)
        kept = ((matched_labels >= 0) & (classes != UNSURE)).nonzero()[:, 0]
        return kept, classes[kept]

    def _forward_box(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        if not self.training:
            return self.box_predictor.inference(self.predict(features, proposals), proposals)[0]
        if self.ohem:
            proposals = self._hard_examples(features, proposals)
        return self.box_predictor.losses(self.predict(features, proposals), proposals)

    @torch.no_grad()
    def _hard_examples(
        self, features: dict[str, Tensor], proposals: list[Instances]
    ) -> list[Instances]:
        lengths = [len(p) for p in proposals]
        outputs = (output.float().split(lengths) for output in self.predict(features, proposals))
        chosen = []
        for p, logits, deltas in zip(proposals, *outputs, strict=True):
            boxes = p.proposal_boxes.tensor
            losses = F.cross_entropy(logits, p.gt_classes, reduction="none")
            objects = (p.gt_classes < self.num_classes).nonzero()[:, 0]
            if len(objects):
                deltas = deltas.unflatten(1, (-1, 4))
                own = deltas[objects, p.gt_classes[objects].clamp(max=deltas.shape[1] - 1)]
                transform, beta = (
                    self.box_predictor.box2box_transform,
                    self.box_predictor.smooth_l1_beta,
                )
                wanted = transform.get_deltas(boxes[objects], p.gt_boxes.tensor[objects])
                losses[objects] += F.smooth_l1_loss(own, wanted, reduction="none", beta=beta).sum(1)
            chosen.append(p[hardest(boxes, losses, self.batch_size_per_image)])
        return chosen
