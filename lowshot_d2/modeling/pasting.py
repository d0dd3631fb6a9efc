"""Copy and paste on feature maps.

A few boxed images, and the easy images that a model picks for itself, show mostly large objects
that stand alone. A row of smaller copies of one teaches what a group is not: one object.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from detectron2.structures.boxes import pairwise_intersection
from torch import Tensor

from ..structures import UNSURE
from .box_grids import resample

LEAST_SIDE = 3  # patches; a smaller object has no shape to copy
COPY_SIDES = (4, 11)  # the range of a copy's longer side, in patches
MOST_COPIES = 4
HIDDEN_SHARE = 0.4  # an object that copies cover more of is no longer a sure target


def paste_copies(
    maps: Sequence[Tensor], target: Instances, stride: int, rng: np.random.Generator
) -> Instances:
    """Paste one object of an image into its own (H, W, C) `maps`, in place.

    The first map, which must be of unit length, gives the object's outline.

    Returns:
        `target` with the copies added.
    """
    height, width, _ = maps[0].shape
    boxes = target.gt_boxes.tensor / stride
    is_large = (boxes[:, 2:] - boxes[:, :2]).amin(1) >= LEAST_SIDE
    eligible = (is_large & (target.gt_classes != UNSURE)).nonzero()[:, 0].tolist()
    if not eligible:
        return target
    chosen = eligible[rng.integers(len(eligible))]
    x0, y0, x1, y1 = boxes[chosen].round().long().tolist()
    crops = [patches[y0:y1, x0:x1].clone() for patches in maps]
    shape = _silhouette(crops[0], maps[0])
    if shape.float().mean() < 0.3 or shape.numel() > 0.85 * height * width:
        return target
    places = _row_of_places((y1 - y0, x1 - x0), (height, width), rng)
    for left, top, right, bottom in places:
        view = bottom - top, right - left, False
        inside = resample(shape, *view)
        for patches, crop in zip(maps, crops, strict=True):
            region = patches[top:bottom, left:right]
            region.copy_(torch.where(inside, resample(crop, *view), region))

    copies = target[boxes.new_full((len(places),), chosen, dtype=torch.int64)]
    copies.gt_boxes = Boxes(boxes.new_tensor(places).view(-1, 4) * stride)
    covered = (
        pairwise_intersection(target.gt_boxes, copies.gt_boxes).sum(1) / target.gt_boxes.area()
    )
    kept = target[:]
    kept.gt_classes = target.gt_classes.masked_fill(covered > HIDDEN_SHARE, UNSURE)
    return Instances.cat([kept, copies])


def _silhouette(crop: Tensor, whole: Tensor) -> Tensor:
    """(h, w, 1): the patches that are more like the crop's middle than the rest of the image."""
    height, width, _ = crop.shape
    middle = crop[height // 4 : height - height // 4, width // 4 : width - width // 4].sum((0, 1))
    outside = whole.sum((0, 1)) - crop.sum((0, 1))
    return (crop @ (F.normalize(middle, dim=0) - F.normalize(outside, dim=0)) > 0)[..., None]


def _row_of_places(
    size: tuple[int, int], within: tuple[int, int], rng: np.random.Generator
) -> list[list[int]]:
    """x0, y0, x1, y1 of copies that stand side by side, touching or nearly."""
    scale = min(rng.uniform(*COPY_SIDES) / max(size), 1)
    x, y = rng.uniform(0, 0.6 * within[1]), rng.uniform(0, 0.8 * within[0])
    places = []
    for _ in range(rng.integers(MOST_COPIES) + 1):
        own = scale * rng.uniform(0.75, 1.25)
        height, width = (max(round(side * own), 2) for side in size)
        top = int(min(max(y + rng.normal(0, height / 4), 0), within[0] - height))
        if top < 0 or int(x) + width > within[1]:
            break
        places.append([int(x), top, int(x) + width, top + height])
        x += width * rng.uniform(0.75, 1.3)
    return places
