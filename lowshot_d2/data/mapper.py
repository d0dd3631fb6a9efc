"""The one dataset mapper, for boxed, tagged and unlabelled images."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..modeling.frozen_rcnn import snap
from ..structures import UNSURE, Tags
from .crops import random_crop
from .dataset import Record, has_all_tags
from .images import read_image

Size = tuple[int, int]
FeatureReader = Callable[[Record], dict[str, Tensor] | None]


class Mapper:
    """Turns a record into a model's input.

    A training input's "instances" are `Instances` for a boxed record and `Tags` for a tagged one.

    Args:
        frozen_step: for a `FrozenRCNN`, its `size_step`. The image then always has its test-time
            size, and the model applies the input's "size" and "flip" to the feature maps.
        features: a record's cached features, or None if it has none.
        proposals: a record's precomputed (P, 4) proposals, best first.
    """

    def __init__(
        self,
        cfg: CfgNode,
        frozen_step: int = 0,
        features: FeatureReader | None = None,
        proposals: Callable[[Record], np.ndarray] | None = None,
    ) -> None:
        self.cfg, self.frozen_step = cfg, frozen_step
        self.features, self.proposals = features, proposals

    def for_test(self, record: Record, flip: bool = False) -> dict[str, Any]:
        topk = self.cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST
        return self._input(record, self.test_size(record), flip, topk)

    def for_training(self, record: Record, rng: np.random.Generator) -> dict[str, Any]:
        whole, record = record, self._crop(record, rng)
        size = self._train_size(record, rng)
        flip = self.cfg.INPUT.RANDOM_FLIP == "horizontal" and rng.random() < 0.5
        item = self._input(whole, size, flip, self.cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN)
        if "crop" in record:
            item["crop"] = record["crop"]
        if "annotations" in record:
            objects = [a for a in record["annotations"] if not a["iscrowd"]]
            classes = [UNSURE if a.get("unsure") else a["category_id"] for a in objects]
            item["instances"] = Instances(
                size,
                gt_boxes=Boxes(to_view([a["bbox"] for a in objects], record, size, flip)),
                gt_classes=torch.tensor(classes, dtype=torch.int64),
                gt_inferred=torch.full((len(objects),), "inferred" in record),
            )
        elif "pos_category_ids" in record:
            item["instances"] = Tags(
                np.array(record["pos_category_ids"], np.int64),
                np.array(record["pos_counts"], np.int64),
                to_view(record.get("prior_boxes", []), record, size, flip).numpy(),
                record.get("prior_scores"),
                has_all_tags(record),
            )
        return item

    def test_size(self, record: Record) -> Size:
        limits = self.cfg.INPUT
        size = _fit(record, limits.MIN_SIZE_TEST, limits.MAX_SIZE_TEST)
        return snap(size, self.frozen_step or 1)

    def _crop(self, record: Record, rng: np.random.Generator) -> Record:
        frozen, size = self.cfg.MODEL.FROZEN, self.test_size(record)
        can_be = self.frozen_step and "annotations" in record and not self.proposals
        if can_be and 0 < frozen.CROP < max(size):
            return random_crop(
                record, size, self.frozen_step, frozen.CROP, frozen.CROP_ON_OBJECT, rng
            )
        return record

    def _train_size(self, record: Record, rng: np.random.Generator) -> Size:
        if self.frozen_step:
            frozen = self.cfg.MODEL.FROZEN
            scale = math.exp(rng.uniform(*np.log(frozen.SCALE_RANGE)))
            stretch = frozen.STRETCH ** rng.uniform(-1, 1)
            x0, y0, x1, y1 = record.get("crop") or (0, 0, *self.test_size(record)[::-1])
            height, width = y1 - y0, x1 - x0
            return snap((height * scale * stretch, width * scale / stretch), self.frozen_step)
        limits = self.cfg.INPUT
        sides = limits.MIN_SIZE_TRAIN
        in_range = limits.MIN_SIZE_TRAIN_SAMPLING == "range"
        side = rng.integers(sides[0], sides[1] + 1) if in_range else rng.choice(sides)
        return snap(_fit(record, int(side), limits.MAX_SIZE_TRAIN), 1)

    def _input(self, record: Record, size: Size, flip: bool, topk: int) -> dict[str, Any]:
        item: dict[str, Any] = {
            key: record[key]
            for key in ("file_name", "image_id", "height", "width", "digest", "decoded", "encoded")
            if key in record
        }
        item.update(size=size, flip=flip)
        if self.features and (features := self.features(record)):
            item["features"] = features
        elif self.frozen_step:
            item["image"] = self.pixels(record, self.test_size(record))
        else:
            image = self.pixels(record, size)
            item["image"] = image.flip(2) if flip else image
        if self.proposals:
            item["proposals"] = as_proposals(self.proposals(record)[:topk], record, size, flip)
        return item

    def pixels(self, record: Record, size: Size) -> Tensor:
        """(3, H, W) uint8, in the config's channel order."""
        image = torch.from_numpy(read_image(record, size)).permute(2, 0, 1)
        return image.flip(0) if self.cfg.INPUT.FORMAT == "BGR" else image


def _fit(record: Record, short: int, long: int) -> tuple[float, float]:
    """detectron2's rule: scale the short side to `short`, unless the long side passes `long`."""
    size = record["height"], record["width"]
    scale = min(short / min(size), long / max(size)) if short else 1
    return size[0] * scale, size[1] * scale


def to_view(boxes: Any, record: Record, size: Size, flip: bool) -> Tensor:
    """Move (N, 4) boxes from a record's image to its resized and perhaps mirrored view."""
    scale = np.array([size[1] / record["width"], size[0] / record["height"]] * 2, np.float32)
    moved = torch.from_numpy(np.asarray(boxes, np.float32).reshape(-1, 4) * scale)
    return _mirrored(moved, size[1]) if flip else moved


def from_view(boxes: Tensor, record: Record, size: Size, flip: bool) -> Tensor:
    """The inverse of `to_view`, for (N, 4) or (N, K * 4) boxes."""
    flat = _mirrored(boxes.reshape(-1, 4), size[1]) if flip else boxes.reshape(-1, 4)
    scale = boxes.new_tensor([record["width"] / size[1], record["height"] / size[0]] * 2)
    return (flat * scale).view_as(boxes)


def _mirrored(boxes: Tensor, width: int) -> Tensor:
    return torch.stack([width - boxes[:, 2], boxes[:, 1], width - boxes[:, 0], boxes[:, 3]], 1)


def as_proposals(boxes: Any, record: Record, size: Size, flip: bool) -> Instances:
    """Boxes on a record's image, best first, as detectron2's proposals for a view of it."""
    ranks = -torch.arange(len(boxes), dtype=torch.float32)
    moved = Boxes(to_view(boxes, record, size, flip))
    return Instances(size, proposal_boxes=moved, objectness_logits=ranks)
