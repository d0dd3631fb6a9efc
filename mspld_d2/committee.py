"""Running several detectors on one shared set of proposals, B(I).

Everything that goes in or out is on the host, in the pixels of the original image.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import nms

from lowshot_d2.data import Record
from lowshot_d2.data.mapper import as_proposals, from_view
from lowshot_d2.engine.detector import Detector
from lowshot_d2.modeling.frozen_rcnn import FrozenRCNN, Input, extract
from lowshot_d2.modeling.scoring import score_image
from lowshot_d2.structures import Scored

from .fusion import best_class_boxes, fuse

DUPLICATE_IOU = 0.8


class Shared(NamedTuple):
    """B(I)."""

    boxes: np.ndarray
    """(P, 4)."""
    support: np.ndarray
    """(P,) the factor by which the model that proposed a box ranks it; 1 if it is not known."""

    def rows(self) -> np.ndarray:
        """(P, 5), to store."""
        return np.column_stack(self)

    @staticmethod
    def of(rows: np.ndarray) -> "Shared":
        return Shared(rows[:, :4], rows[:, 4])


def shared_proposals(
    detectors: Sequence[Detector], record: Record, most_learned: int, ranked: bool = False
) -> Shared:
    """The precomputed proposals that any of them use, and the best boxes of the others."""
    given, learned = {}, []
    for detector in detectors:
        if detector.proposals:
            most = detector.cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST
            given[tuple(detector.proposals.methods)] = detector.proposals(record)[:most]
        else:
            scored, support, size = score_image(detector.model, detector.mapper.for_test(record))
            boxes = from_view(best_class_boxes(scored), record, size, flip=False)
            support = support if ranked else torch.ones_like(support)
            learned.append((boxes, scored.scores[:, :-1].amax(1), support))
    parts = [(boxes, np.ones(len(boxes), np.float32)) for boxes in given.values()]
    if learned:
        boxes, scores, support = (torch.cat(own).cpu() for own in zip(*learned, strict=True))
        boxes = boxes.clamp(min=0).minimum(
            boxes.new_tensor([record["width"], record["height"]] * 2)
        )
        kept = nms(boxes, scores * support, DUPLICATE_IOU)
        kept = kept[(boxes[kept, 2:] > boxes[kept, :2]).all(1)][:most_learned]
        parts.append((boxes[kept].numpy(), support[kept].numpy()))
    return Shared(*map(np.concatenate, zip(*parts, strict=True)))


@torch.no_grad()
def score_proposals(
    detector: Detector, records: Sequence[Record], proposals: Sequence[np.ndarray], mirror: bool
) -> list[Scored]:
    """F(I, B(I)) of Eq. 3 for a batch of images, averaged with their mirror images if asked."""
    views = []
    for flip, inputs in _views(detector, records, [False, True][: 1 + mirror]):
        images, features = extract(detector.model, inputs)
        frames = [(r, size, flip) for r, size in zip(records, images.image_sizes, strict=True)]
        moved = [
            as_proposals(boxes, *frame).to(detector.model.device)
            for boxes, frame in zip(proposals, frames, strict=True)
        ]
        scored = zip(detector.model.roi_heads.score(features, moved), frames, strict=True)
        views.append(
            [Scored(from_view(s.boxes, *frame).cpu(), s.scores.cpu()) for s, frame in scored]
        )
    return [fuse(outputs) for outputs in zip(*views, strict=True)]


def _views(
    detector: Detector, records: Sequence[Record], flips: Sequence[bool]
) -> Iterator[tuple[bool, list[Input]]]:
    model, for_test = detector.model, detector.mapper.for_test
    if not isinstance(model, FrozenRCNN):
        return ((flip, [for_test(record, flip) for record in records]) for flip in flips)
    # It mirrors its maps and not the pixels, so the views share them.
    inputs = [item | {"head_maps": model.head_maps(item)} for item in map(for_test, records)]
    return ((flip, [item | {"flip": flip} for item in inputs]) for flip in flips)
