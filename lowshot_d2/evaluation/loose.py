"""Two metrics that ask less of a box than IoU 0.5: location mAP, and ILSVRC's rule."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..boxes import areas, pairwise_iou
from ..data.dataset import Dataset, Record, clear_instances
from ..structures import Detections
from .voc import average_precision

TOLERANCE = 18  # pixels

Verdicts = Iterator[tuple[float, bool]]
"""The score of each prediction for one image and class, and whether it is right."""


def location_ap(truth: Dataset, detections: Sequence[Detections]) -> dict[str, np.ndarray]:
    """One point for each image and class: the centre of its top box. It is right inside a true
    box of the class, or within `TOLERANCE` of one."""

    def judge(boxes: np.ndarray, found: Detections) -> Verdicts:
        point = found.boxes[0].reshape(2, 2).mean(0)
        inside = (boxes[:, :2] - TOLERANCE <= point) & (point <= boxes[:, 2:] + TOLERANCE)
        yield found.scores[0], inside.all(1).any()

    return {"mAP": _class_ap(truth, detections, judge, lambda count: 1)}


def ilsvrc_ap(truth: Dataset, detections: Sequence[Detections]) -> dict[str, np.ndarray]:
    """A detection takes the best true box that is still free, of those that it overlaps by at
    least min(0.5, wh / ((w + 10)(h + 10)))."""

    def judge(boxes: np.ndarray, found: Detections) -> Verdicts:
        least = np.minimum(0.5, areas(boxes) / areas(boxes + np.array([0, 0, 10, 10])))
        overlaps = pairwise_iou(found.boxes, boxes)
        overlaps[overlaps < least] = 0
        for score, row in zip(found.scores, overlaps, strict=True):
            yield score, row.any()
            if row.any():
                overlaps[:, row.argmax()] = 0

    return {"mAP": _class_ap(truth, detections, judge, lambda count: count)}


def _class_ap(
    truth: Dataset,
    detections: Sequence[Detections],
    judge: Callable[[np.ndarray, Detections], Verdicts],
    to_find: Callable[[int], int],
) -> np.ndarray:
    """
    Args:
        judge: takes a class's true boxes in an image, and its detections there, best first.
        to_find: how many right predictions an image with so many objects of a class allows.
    """
    verdicts: list[list[tuple[float, bool]]] = [[] for _ in truth.classes]
    positives = np.zeros(len(truth.classes), int)
    for record, found in zip(truth.records, detections, strict=True):
        clear = clear_instances(record)
        for c, count in clear.items():
            positives[c] += to_find(count)
        found = found.take(np.argsort(-found.scores, kind="stable"))
        unclear = {a["category_id"] for a in record["annotations"]} - set(clear)
        for c in set(found.classes.tolist()) - unclear:
            verdicts[c] += judge(_boxes_of(record, c), found.take(found.classes == c))
    ap = np.full(len(truth.classes), np.nan)
    for c in np.flatnonzero(positives).tolist():
        right = [is_right for _, is_right in sorted(verdicts[c], key=lambda verdict: -verdict[0])]
        ap[c] = average_precision(np.array(right, int), positives[c], eleven_points=False)
    return ap


def _boxes_of(record: Record, category: int) -> np.ndarray:
    own = (a for a in record["annotations"] if a["category_id"] == category)
    return np.array([a["bbox"] for a in own if not (a["iscrowd"] or a["difficult"])]).reshape(-1, 4)
