"""What a detector gets wrong on boxed images."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..boxes import areas, pairwise_iou
from ..data import Record
from ..evaluation.voc import THRESHOLDS, match
from ..structures import Detections

KINDS = ("wrong class", "box is off", "found twice", "nothing there", "missed")


class Mistake(NamedTuple):
    kind: str
    gravity: float
    """A false detection's score, or the share of the image that a missed object covers."""
    detection: int | None
    annotation: int | None


def mistakes(record: Record, found: Detections) -> Iterator[Mistake]:
    """At IoU 0.5. `found` must number its classes as the record does."""
    objects = record["annotations"]
    truth = np.array([a["bbox"] for a in objects]).reshape(-1, 4)
    overlap = pairwise_iou(found.boxes, truth)
    same = found.classes[:, None] == np.array([a["category_id"] for a in objects], int)
    for i in np.flatnonzero(match(record, found, THRESHOLDS[:1])[:, 0] == 0).tolist():
        own, other = overlap[i] * same[i], overlap[i] * ~same[i]
        tests = [("found twice", own, 0.5), ("wrong class", other, 0.5), ("box is off", own, 0.1)]
        kind, j = next(
            ((name, int(iou.argmax())) for name, iou, least in tests if (iou >= least).any()),
            ("nothing there", None),
        )
        yield Mistake(kind, float(found.scores[i]), i, j)
    shares = areas(truth) / (record["height"] * record["width"])
    for j, annotation in enumerate(objects):
        is_found = ((overlap[:, j] >= 0.5) & same[:, j]).any()
        if not (is_found or annotation["difficult"] or annotation["iscrowd"]):
            yield Mistake("missed", float(shares[j]), None, j)
