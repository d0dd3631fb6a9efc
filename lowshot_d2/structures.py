"""Targets and predictions that detectron2's `Instances` cannot hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .boxes import areas, pairwise_intersection

if TYPE_CHECKING:  # reading and scoring files needs no PyTorch
    from detectron2.structures import Instances
    from torch import Tensor

UNSURE = -1
"""The class of a target box that may or may not be an object. detectron2's sampler skips it."""


def is_inferred(target: Instances) -> bool:
    """Whether an image's boxes are model-labelled: rough, and perhaps not all of its objects."""
    return target.has("gt_inferred") and bool(target.gt_inferred.any())


@dataclass
class Tags:
    """What stands in place of ground-truth `Instances` for a tagged image. C is its number of tags.

    It stays on the host, where labels are assigned.
    """

    classes: np.ndarray
    """(C,) int64."""
    counts: np.ndarray
    """(C,) instances of each class; 0 where that is not known."""
    prior_boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    """(D, 4) an earlier model's detections, in the frame of the flipped and resized image."""
    prior_scores: np.ndarray | None = None
    """(D, C+1) their scores for `classes`, then for background. None: there is no such model."""
    exhaustive: bool = True
    """Whether the image shows no class but these."""

    def to(self, device: object) -> Tags:
        return self


class Scored(NamedTuple):
    """A head's output for the P proposals of one image, before thresholds and NMS."""

    boxes: Tensor
    """(P, 4), or (P, K * 4) with one box for each of the K classes."""
    scores: Tensor
    """(P, K+1) probabilities, background last."""


class Detections(NamedTuple):
    """One image's N detections on the host, in the pixels of the original image."""

    boxes: np.ndarray
    """(N, 4) x0, y0, x1, y1."""
    scores: np.ndarray
    classes: np.ndarray

    @staticmethod
    def of(instances: Instances) -> Detections:
        fields = instances.pred_boxes.tensor, instances.scores, instances.pred_classes
        return Detections(*(values.cpu().numpy().copy() for values in fields))

    def take(self, index: np.ndarray) -> Detections:
        return Detections(*(values[index] for values in self))


def without_nested(found: Detections, limit: float) -> Detections:
    """Drop a box if it and a better, kept one of its class share over `limit` of the smaller.

    `found` must be best first.
    """
    size = areas(found.boxes)
    nested = pairwise_intersection(found.boxes, found.boxes) > limit * np.minimum.outer(size, size)
    nested &= found.classes[:, None] == found.classes
    kept = np.zeros(len(size), bool)
    for i, rivals in enumerate(nested):
        kept[i] = not (rivals & kept).any()
    return found.take(kept)


def class_thresholds(pool: Sequence[Detections], allowed: np.ndarray) -> np.ndarray:
    """(K,) the score of each class's ``allowed[c]``-th best box in the pool; 0 if it has fewer."""
    scores = np.concatenate([found.scores for found in pool])
    classes = np.concatenate([found.classes for found in pool])
    thresholds = np.zeros(len(allowed), scores.dtype)
    for c, count in enumerate(allowed.tolist()):
        own = np.sort(scores[classes == c])
        if count <= len(own):
            thresholds[c] = own[-count] if count else np.inf
    return thresholds
