"""Proposals from a frozen backbone alone: nothing in them is learned from labels."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torchvision.ops import nms

from lowshot_d2.modeling.frozen_rcnn import patches_of

SEED_STEP = 3  # patches
LEVELS = (0.2, 0.35, 0.5, 0.65)  # shares of a seed's highest similarity


def similar_regions(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Boxes, in patches, around what looks like each of a grid of seeds; and how full each is.

    From its seed, a box reaches each way to the first row or column with next to nothing alike.
    """
    height, width, _ = patches.shape
    smooth = F.avg_pool2d(patches.permute(2, 0, 1), 3, 1, 1).permute(1, 2, 0)
    steps = (
        torch.arange(min(1, n - 1), n, SEED_STEP, device=patches.device) for n in (height, width)
    )
    y, x = torch.cartesian_prod(*steps).T
    similarity = torch.einsum("sc,hwc->shw", smooth[y, x], patches)
    peak = similarity.amax((1, 2), keepdim=True)
    alike = torch.cat([similarity >= level * peak for level in LEVELS]).float()
    x, y = x.repeat(len(LEVELS)), y.repeat(len(LEVELS))
    x0, x1, columns = _run_around(alike.sum(1), x)
    y0, y1, rows = _run_around((alike * columns[:, None]).sum(2), y)
    x0, x1, columns = _run_around((alike * rows[:, :, None]).sum(1), x)
    within = (alike * rows[:, :, None] * columns[:, None]).sum((1, 2))
    fullness = within**2 / ((x1 - x0) * (y1 - y0) * alike.sum((1, 2)).clamp(min=1))
    return torch.stack([x0, y0, x1, y1], 1).float(), fullness


def _run_around(counts: Tensor, seed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each row of `counts`: the start, end and mask of the full stretch around its seed."""
    position = torch.arange(counts.shape[1], device=counts.device)
    is_gap = counts <= 0.1 * counts.amax(1, keepdim=True)
    start = torch.where(is_gap & (position < seed[:, None]), position + 1, 0).amax(1)
    end = torch.where(is_gap & (position > seed[:, None]), position, len(position)).amin(1)
    return start, end, (start[:, None] <= position) & (position < end[:, None])


@PROPOSAL_GENERATOR_REGISTRY.register()
class SimilarityProposer(nn.Module):
    """It needs `FrozenRCNN`'s unit-length features, and has no weights and no loss."""

    def __init__(self, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> None:
        super().__init__()
        self.in_feature, self.most = cfg.MODEL.RPN.IN_FEATURES[0], cfg.MODEL.RPN.POST_NMS_TOPK_TEST
        self.stride = input_shape[self.in_feature].stride

    @torch.no_grad()
    def forward(
        self, images: ImageList, features: dict[str, Tensor], gt_instances: Any = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        proposals = []
        for padded, size in zip(features[self.in_feature], images.image_sizes, strict=True):
            boxes, fullness = similar_regions(patches_of(padded, size, self.stride, torch.float32))
            keep = nms(boxes, fullness, 0.8)[: self.most]
            kept = Boxes(boxes[keep] * self.stride)
            proposals.append(Instances(size, proposal_boxes=kept, objectness_logits=fullness[keep]))
        return proposals, {}
