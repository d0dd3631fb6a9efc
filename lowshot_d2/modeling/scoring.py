"""ROI heads that show their scores for every proposal, from which pseudo labels are made."""

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.modeling import ROI_HEADS_REGISTRY, GeneralizedRCNN, ROIHeads, StandardROIHeads
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from detectron2.structures import Instances
from torch import Tensor

from ..structures import Scored
from .frozen_rcnn import Input, extract, propose


class TestLimits(NamedTuple):
    min_score: float
    nms_iou: float
    most: int

    @staticmethod
    def of(cfg: CfgNode) -> "TestLimits":
        heads = cfg.MODEL.ROI_HEADS
        return TestLimits(
            heads.SCORE_THRESH_TEST, heads.NMS_THRESH_TEST, cfg.TEST.DETECTIONS_PER_IMAGE
        )


class ScoringROIHeads(ROIHeads):
    """The interface. R is the number of proposals in the batch, K the number of classes."""

    def log_probs(self, features: dict[str, Tensor], proposals: list[Instances]) -> Tensor:
        """(R, K+1) differentiable log-probabilities of the proposals as they are."""
        raise NotImplementedError

    def score(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Scored]:
        """Each proposal's refined box and test-time scores."""
        raise NotImplementedError

    def refine_and_score(
        self, features: dict[str, Tensor], proposals: Instances
    ) -> tuple[Scored, Tensor]:
        """One image's `score`, after the head has moved the proposals, if it is one that does so.

        Also gives each box's (P,) support: a factor from 0 to 1 by which to rank it.
        """
        (scored,) = self.score(features, [proposals])
        return scored, torch.ones_like(scored.scores[:, 0])

    @property
    def test_limits(self) -> TestLimits:
        raise NotImplementedError

    def select(
        self, scored: Scored, image_size: tuple[int, int], **limits: Any
    ) -> tuple[Instances, Tensor]:
        """One image's detections, and the row of `scored` that each came from.

        Args:
            limits: fields of `TestLimits` to override.
        """
        chosen = self.test_limits._replace(**limits)
        return fast_rcnn_inference_single_image(scored.boxes, scored.scores, image_size, *chosen)


@ROI_HEADS_REGISTRY.register()
class StandardScoringROIHeads(StandardROIHeads, ScoringROIHeads):
    """detectron2's `StandardROIHeads`, with the same weights and behaviour."""

    def predict(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        """The class logits and box deltas."""
        maps = [features[name] for name in self.box_in_features]
        pooled = self.box_pooler(maps, [p.proposal_boxes for p in proposals])
        return self.box_predictor(self.box_head(pooled))

    def log_probs(self, features: dict[str, Tensor], proposals: list[Instances]) -> Tensor:
        return self.predict(features, proposals)[0].float().log_softmax(1)

    def score(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Scored]:
        predictions = self.predict(features, proposals)
        boxes = self.box_predictor.predict_boxes(predictions, proposals)
        return list(map(Scored, boxes, self.box_predictor.predict_probs(predictions, proposals)))

    @property
    def test_limits(self) -> TestLimits:
        head = self.box_predictor
        return TestLimits(head.test_score_thresh, head.test_nms_thresh, head.test_topk_per_image)


@torch.no_grad()
def score_image(model: GeneralizedRCNN, item: Input) -> tuple[Scored, Tensor, tuple[int, int]]:
    """Run a model up to `refine_and_score`. Also gives the size of the frame of the boxes."""
    images, features = extract(model, [item])
    (proposals,), _ = propose(model, [item], images, features)
    return *model.roi_heads.refine_and_score(features, proposals), images.image_sizes[0]
