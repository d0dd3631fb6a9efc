"""Simpler ways to learn from tags, to compare the linear program with."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torchvision.ops import box_area

from lowshot_d2.structures import Detections, Tags, class_thresholds

from .matcher import IGNORED, WEAK_MATCHER_REGISTRY


@WEAK_MATCHER_REGISTRY.register()
class MaxSizeMatcher:
    """Detic's max-size loss (Zhou et al., 2022): only an image's largest proposal is trained.

    Detic has a sigmoid for each class, and gives that proposal all the tags at once. A softmax
    takes one label, so it gets one tag at random: in expectation, the mean of the tags' losses.
    """

    def __init__(self, cfg: CfgNode) -> None:
        pass

    def __call__(
        self, boxes: Sequence[Tensor], tags: Sequence[Tags], forward: Callable[[], Tensor]
    ) -> tuple[Tensor, Tensor]:
        labels = [own.new_full((len(own),), IGNORED, dtype=torch.int64) for own in boxes]
        for own, label, image in zip(boxes, labels, tags, strict=True):
            if len(own) and len(image.classes):
                drawn = int(torch.randint(len(image.classes), ()))
                label[box_area(own).argmax()] = int(image.classes[drawn])
        return forward(), torch.cat(labels)


def omni_weak_boxes(
    found: Sequence[Detections], tags: Sequence[Sequence[int]], counts: np.ndarray
) -> list[Detections]:
    """Section 4.1's pseudo boxes, from each image's detections (best first) of its own tags.

    Each class's threshold leaves its tagged images `counts` boxes on average. An image in which
    it leaves none keeps its best.
    """
    found = [own.take(np.isin(own.classes, named)) for own, named in zip(found, tags, strict=True)]
    images = np.bincount([c for named in tags for c in named], minlength=len(counts))
    thresholds = class_thresholds(found, np.rint(counts * images).astype(int))
    kept = []
    for own in found:
        keep = own.scores >= thresholds[own.classes]
        keep[np.unique(own.classes, return_index=True)[1]] = True
        kept.append(own.take(keep))
    return kept
