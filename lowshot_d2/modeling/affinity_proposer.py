"""A proposal generator for few examples: each patch guesses the box of the thing it belongs to."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torchvision.ops import box_iou, generalized_box_iou_loss, nms

from ..structures import UNSURE, is_inferred
from .box_grids import keep_inside
from .frozen_rcnn import patches_of
from .patch_net import KIN
from .precision import frozen_precision, products_in
from .windows import Part, by_neighbourhood

# Where a patch looks, in patches along each axis: densely nearby and sparsely far away.
OFFSETS = (-22, -15, -10, -7, -5, -3, -2, -1, 0, 1, 2, 3, 5, 7, 10, 15, 22)
APPEARANCE = 16  # learned channels of the patch itself
NEAR_IOU = 0.3
MOST_BEFORE_NMS = 10_000  # its time grows with the square of their number


class Maps(NamedTuple):
    """One image's (H, W, C) patches."""

    own: Tensor
    kin: Tensor


@PROPOSAL_GENERATOR_REGISTRY.register()
class AffinityProposer(nn.Module):
    """Predicts a box and its IoU from how similar a patch is to those around it.

    That pattern looks alike for all classes, so every box teaches every class. It needs
    `FrozenRCNN`'s unit-length features, and compares patches by their `KIN` where there is such a
    map. Inside this class, boxes are in units of patches.

    Args:
        patches_per_image, positive_fraction: how many patches are trained on, and the share of
            them that is drawn from inside true boxes.
        topk: the number of proposals in training and at test time.
    """

    offsets: Tensor

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        shape: ShapeSpec,
        patches_per_image: int,
        positive_fraction: float,
        topk: tuple[int, int],
        nms_thresh: float,
        precision: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.in_feature, self.stride = in_feature, shape.stride
        self.patches_per_image, self.positive_fraction = patches_per_image, positive_fraction
        self.topk, self.nms_thresh, self.precision = topk, nms_thresh, precision
        self.register_buffer("offsets", torch.tensor(OFFSETS), persistent=False)
        self.appearance = nn.Sequential(nn.Linear(shape.channels, APPEARANCE), nn.Dropout(0.3))
        self.predictor = nn.Sequential(
            nn.Linear(len(OFFSETS) ** 2 + 2 * len(OFFSETS) + APPEARANCE, 128),
            nn.GELU(),
            nn.Linear(128, 128),
            nn.GELU(),
            nn.Linear(128, 5),
        )

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        rpn = cfg.MODEL.RPN
        return {
            "in_feature": rpn.IN_FEATURES[0],
            "shape": input_shape[rpn.IN_FEATURES[0]],
            "patches_per_image": rpn.BATCH_SIZE_PER_IMAGE,
            "positive_fraction": rpn.POSITIVE_FRACTION,
            "topk": (rpn.POST_NMS_TOPK_TRAIN, rpn.POST_NMS_TOPK_TEST),
            "nms_thresh": rpn.NMS_THRESH,
            "precision": frozen_precision(cfg),
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        gt_instances: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        sizes = images.image_sizes
        maps = [self.maps_of(features, i, size) for i, size in enumerate(sizes)]
        if not self.training:
            return list(map(self._best_proposals, maps, sizes)), {}
        assert gt_instances is not None, "training needs targets"
        truths = [x.gt_boxes.tensor / self.stride for x in gt_instances]
        cells, owners = zip(*map(self._sample, maps, gt_instances), strict=True)
        boxes, logits = self._predict(
            *map(torch.cat, zip(*map(self._describe, maps, cells), strict=True))
        )
        boxes, logits = boxes.view(len(maps), -1, 4), logits.view(len(maps), -1)

        proposals, ious = [], []
        for box, logit, truth, size in zip(
            boxes.detach(), logits.detach(), truths, sizes, strict=True
        ):
            ious.append(F.pad(box_iou(box, truth), (0, 1)).amax(1))
            # Noise lets some poor boxes through, for the ROI head to learn from.
            keep = (logit + torch.randn_like(logit)).argsort(descending=True)[: self.topk[0]]
            kept = Boxes(keep_inside(box[keep] * self.stride, size))
            proposals.append(Instances(size, proposal_boxes=kept, objectness_logits=logit[keep]))
        # Inferred boxes are too rough to regress to, and say nothing of what lies apart from them.
        iou, inferred = torch.stack(ious), list(map(is_inferred, gt_instances))
        known = (iou > NEAR_IOU) | ~iou.new_tensor(inferred, dtype=torch.bool)[:, None]
        owners = tuple(
            owner[:0] if rough else owner for owner, rough in zip(owners, inferred, strict=True)
        )
        positives = torch.cat([box[: len(owner)] for box, owner in zip(boxes, owners, strict=True)])
        box_loss = generalized_box_iou_loss(positives, torch.cat(owners), "sum")
        return proposals, {
            "loss_rpn_cls": F.binary_cross_entropy_with_logits(logits, iou, known.float()),
            "loss_rpn_loc": box_loss / max(len(positives), 1),
        }

    def maps_of(self, features: dict[str, Tensor], image: int, size: tuple[int, int]) -> Maps:
        own = features[self.in_feature]
        both = own[image], features.get(KIN, own)[image]
        return Maps(*(patches_of(padded, size, self.stride, self.precision) for padded in both))

    def _sample(self, maps: Maps, target: Instances) -> tuple[Tensor, Tensor]:
        """(n, 2) x, y of the patches to train on, and the true boxes of the first of them."""
        truth = target.gt_boxes.tensor[target.gt_classes != UNSURE] / self.stride
        inside = int(self.patches_per_image * self.positive_fraction) if len(truth) else 0
        owners = truth[torch.randint(max(len(truth), 1), (inside,))]
        extent = truth.new_tensor([maps.kin.shape[1], maps.kin.shape[0]])
        points = torch.rand(self.patches_per_image, 2, device=truth.device)
        points[:inside] = owners[:, :2].lerp(owners[:, 2:], 0.2 + 0.6 * points[:inside])
        points[inside:] *= extent
        return torch.minimum(points, extent - 1).long(), owners

    def _describe(self, maps: Maps, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For the patches at `cells`: their surroundings, their own features and their centres."""
        height, width, _ = maps.kin.shape

        def reach() -> Tensor:
            return torch.cat([cells + OFFSETS[0], cells + OFFSETS[-1] + 1], 1).float()

        def within(items: Tensor | slice, part: Part) -> tuple[Tensor]:
            start = cells.new_tensor([part[1].start, part[0].start])
            return (self._surroundings(maps.kin[part], cells[items] - start),)

        (around,) = by_neighbourhood(within, reach, height, width)
        own = maps.own.flatten(0, 1).index_select(0, cells[:, 1] * width + cells[:, 0])
        return around, own, cells + 0.5

    def _surroundings(self, kin: Tensor, cells: Tensor) -> Tensor:
        height, width, _ = kin.shape
        flat = kin.flatten(0, 1)
        cosines = flat[cells[:, 1] * width + cells[:, 0]] @ flat.T
        x, y = (cells.T[:, :, None] + self.offsets).unbind()
        near_x, near_y = x.clamp(0, width - 1), y.clamp(0, height - 1)
        valid_x, valid_y = (x == near_x).to(flat), (y == near_y).to(flat)
        window = cosines.gather(1, (near_y[:, :, None] * width + near_x[:, None]).flatten(1))
        window = window * (3 * valid_y[:, :, None] * valid_x[:, None]).flatten(1)
        return torch.cat([window, valid_y, valid_x], 1)

    def _predict(self, around: Tensor, own: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        with products_in(self.precision, own.device):
            output = self.predictor(torch.cat([around, 8 * self.appearance(own)], 1)).float()
        reach = (output[:, :4] + 1).clamp(max=6).exp()
        return torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1), output[:, 4]

    def every_box(self, maps: Maps, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """The box, in pixels, and the logit of each patch."""
        height, width, _ = maps.kin.shape
        y, x = (torch.arange(side, device=maps.kin.device) for side in (height, width))
        cells = torch.stack([x.expand(height, -1), y[:, None].expand(-1, width)], 2).flatten(0, 1)
        boxes, logits = self._predict(*self._describe(maps, cells))
        return keep_inside(boxes * self.stride, size), logits

    def _best_proposals(self, maps: Maps, size: tuple[int, int]) -> Instances:
        boxes, logits = self.every_box(maps, size)
        best = logits.argsort(descending=True, stable=True)[:MOST_BEFORE_NMS]
        keep = best[nms(boxes[best], logits[best], self.nms_thresh)[: self.topk[1]]]
        return Instances(size, proposal_boxes=Boxes(boxes[keep]), objectness_logits=logits[keep])
