"""WSDDN (Bilen and Vedaldi, 2016) with contrastive context (Kantorov et al., 2016).

It learns from tags alone, and bootstraps DLWL where there are no boxes (Section 4.4).
Shapes: P proposals of one image, K classes.
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, build_box_head
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from lowshot_d2.modeling import ScoringROIHeads
from lowshot_d2.modeling.box_grids import grid_weights, region
from lowshot_d2.modeling.frozen_rcnn import patches_of
from lowshot_d2.modeling.scoring import TestLimits
from lowshot_d2.structures import Scored, Tags

CONTEXT = 1.8  # a proposal's context reaches to this multiple of its size


def two_streams(class_logits: Tensor, place_logits: Tensor) -> Tensor:
    """(P, K) scores: a softmax over classes times one over proposals. Columns sum to at most 1."""
    return class_logits.softmax(1) * place_logits.softmax(0)


class TwoStreamHeads(ScoringROIHeads):
    """A subclass says how a proposal is described, and how that description becomes logits."""

    @configurable
    def __init__(self, *, test_limits: TestLimits, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._test_limits = test_limits

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return {**super().from_config(cfg), "test_limits": TestLimits.of(cfg)}

    @property
    def test_limits(self) -> TestLimits:
        return self._test_limits

    def logits(self, features: dict[str, Tensor], proposals: Instances) -> tuple[Tensor, Tensor]:
        """The two streams' (P, K) logits, from one image's (1, C, H, W) features."""
        raise NotImplementedError

    def _scores(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Tensor]:
        images = (
            {name: x[i : i + 1] for name, x in features.items()} for i in range(len(proposals))
        )
        logits = map(self.logits, images, proposals)
        return [two_streams(classes.float(), places.float()) for classes, places in logits]

    def score(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Scored]:
        """A class's best proposal gets the whole image's score for it, and the others less."""
        results = []
        for own, scores in zip(proposals, self._scores(features, proposals), strict=True):
            scores = scores * scores.sum(0) / scores.amax(0).clamp(min=1e-12)
            scores = scores / scores.sum(1, keepdim=True).clamp(min=1)
            background = (1 - scores.sum(1, keepdim=True)).clamp(min=0)
            results.append(Scored(own.proposal_boxes.tensor, torch.cat([scores, background], 1)))
        return results

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Tags] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            scored = zip(self.score(features, proposals), proposals, strict=True)
            return [self.select(s, p.image_size)[0] for s, p in scored], {}
        assert targets is not None, "training needs targets"
        shown = torch.stack([scores.sum(0) for scores in self._scores(features, proposals)])
        tagged = torch.zeros_like(shown, dtype=torch.bool)
        for row, tags in zip(tagged, targets, strict=True):
            row[tags.classes.tolist()] = True
        likelihood = torch.where(tagged, shown, 1 - shown).clamp(min=1e-6)
        return proposals, {"loss_tags": -likelihood.log().sum(1).mean()}


@ROI_HEADS_REGISTRY.register()
class WSDDNROIHeads(TwoStreamHeads):
    """On ROI pooling and the config's box head. The place stream sees a proposal's rim less the
    frame around it, so that a part of an object, which goes on outside, scores low."""

    @configurable
    def __init__(
        self, *, in_features: list[str], pooler: ROIPooler, box_head: Any, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.in_features, self.pooler, self.box_head = in_features, pooler, box_head
        self.classes = nn.Linear(box_head.output_shape.channels, self.num_classes)
        self.places = nn.Linear(box_head.output_shape.channels, self.num_classes, bias=False)
        bins = pooler.output_size[0]
        is_outer = ((torch.arange(bins) + 0.5) / bins * 2 - 1).abs() > 1 / CONTEXT
        self.register_buffer("frame", is_outer[:, None] | is_outer, persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        names, head = cfg.MODEL.ROI_HEADS.IN_FEATURES, cfg.MODEL.ROI_BOX_HEAD
        bins, scales = head.POOLER_RESOLUTION, [1 / input_shape[name].stride for name in names]
        pooled = ShapeSpec(channels=input_shape[names[0]].channels, height=bins, width=bins)
        return {
            **super().from_config(cfg, input_shape),
            "in_features": names,
            "pooler": ROIPooler(bins, scales, head.POOLER_SAMPLING_RATIO, head.POOLER_TYPE),
            "box_head": build_box_head(cfg, pooled),
        }

    def logits(self, features: dict[str, Tensor], proposals: Instances) -> tuple[Tensor, Tensor]:
        maps, boxes = [features[name] for name in self.in_features], proposals.proposal_boxes
        margin = (CONTEXT - 1) / 2 * (boxes.tensor[:, 2:] - boxes.tensor[:, :2])
        wider = Boxes(boxes.tensor + torch.cat([-margin, margin], 1))
        own, around = self.pooler(maps, [boxes]), self.pooler(maps, [wider])
        contrast = self.box_head(own * self.frame) - self.box_head(around * self.frame)
        return self.classes(self.box_head(own)), self.places(contrast)


@ROI_HEADS_REGISTRY.register()
class FrozenWSDDNROIHeads(TwoStreamHeads):
    """For `FrozenRCNN`: one cosine classifier on a box's mean feature feeds both streams."""

    GAIN = 20.0
    PRIOR = 3.0  # the weight of what is known about a box without its class
    GRID = 9  # over the context; the middle five bins are the box

    @configurable
    def __init__(self, *, in_feature: str, shape: ShapeSpec, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.in_feature, self.stride = in_feature, shape.stride
        self.prototypes = nn.Parameter(torch.randn(self.num_classes, shape.channels) * 0.01)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        name = cfg.MODEL.ROI_HEADS.IN_FEATURES[0]
        own = {"in_feature": name, "shape": input_shape[name]}
        return super().from_config(cfg, input_shape) | own

    def logits(self, features: dict[str, Tensor], proposals: Instances) -> tuple[Tensor, Tensor]:
        maps = features[self.in_feature][0]
        patches = patches_of(maps, proposals.image_size, self.stride, torch.float32)
        boxes = proposals.proposal_boxes.tensor / self.stride
        rows, columns = grid_weights(boxes, len(patches), patches.shape[1], self.GRID, CONTEXT)
        box = region(rows, columns, F.pad(rows.new_ones(5), (2, 2)))
        frame = region(rows, columns, rows.new_ones(self.GRID)) - box
        inside, around = F.normalize(torch.stack([box, frame]) @ patches.flatten(0, 1), dim=2)
        weight = self.GAIN * F.normalize(self.prototypes)
        classes = F.linear(F.dropout(inside, 0.3, self.training), weight)
        # A part of an object looks like its frame. A box without a frame shows nothing either way.
        apart = torch.where(frame.sum(1) < 1, 0, 1 - torch.linalg.vecdot(inside, around))
        prior = self.PRIOR * (proposals.objectness_logits + apart)
        return classes, F.linear(inside, weight) + prior[:, None]
