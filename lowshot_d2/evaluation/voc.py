"""PASCAL VOC's average precision, and CorLoc. Crowds count like difficult objects."""

from collections.abc import Sequence

import numpy as np

from ..boxes import pairwise_iou
from ..data.dataset import Dataset, Record, clear_instances
from ..structures import Detections

THRESHOLDS = np.arange(50, 100, 5) / 100


def match(record: Record, found: Detections, thresholds: np.ndarray) -> np.ndarray:
    """(N, thresholds): 1 where a detection is right, 0 where wrong, -1 where it does not count.

    Each detection goes to the true box of its class that it overlaps most. Of those that overlap
    it enough, the best-scoring one is right.
    """
    objects = record["annotations"]
    outcome = np.zeros((len(found.scores), len(thresholds)), np.int8)
    if not objects or not len(outcome):
        return outcome
    same = found.classes[:, None] == [a["category_id"] for a in objects]
    iou = pairwise_iou(found.boxes, np.array([a["bbox"] for a in objects])) * same
    order = np.argsort(-found.scores, kind="stable")
    best, hits = iou.argmax(1)[order], iou.max(1)[order, None] >= thresholds
    for j in np.unique(best[hits.any(1)]):
        own = hits & (best == j)[:, None]
        ignored = objects[j]["difficult"] or objects[j]["iscrowd"]
        outcome[order] += -own.astype(np.int8) if ignored else own & (own.cumsum(0) == 1)
    return outcome


def ranked_outcomes(
    truth: Dataset, detections: Sequence[Detections], thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Every detection's `match`, score and class, best first; and each class's objects."""
    pairs = zip(truth.records, detections, strict=True)
    outcomes = np.concatenate([match(record, found, thresholds) for record, found in pairs])
    scores = np.concatenate([d.scores for d in detections])
    classes = np.concatenate([d.classes for d in detections])
    order = np.argsort(-scores, kind="stable")
    objects = [c for record in truth.records for c in clear_instances(record).elements()]
    counts = np.bincount(np.array(objects, int), minlength=len(truth.classes))
    return outcomes[order], scores[order], classes[order], counts


def envelope(right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """After each ranked detection: the objects found, and the best precision from there on."""
    found = right.cumsum(dtype=np.int64)
    return found, np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]


def voc_ap(
    truth: Dataset, detections: Sequence[Detections], eleven_points: bool
) -> dict[str, np.ndarray]:
    """AP50 is what VOC calls mAP; AP is the same rule's mean over IoU 0.5 to 0.95."""
    outcomes, _, classes, objects = ranked_outcomes(truth, detections, THRESHOLDS)
    ap = np.full((len(truth.classes), len(THRESHOLDS)), np.nan)
    for c in np.flatnonzero(objects):
        own = outcomes[classes == c].T
        ap[c] = [average_precision(o[o >= 0], objects[c], eleven_points) for o in own]
    return {"AP50": ap[:, 0], "AP": ap.mean(1), "AP75": ap[:, 5]}


def average_precision(right: np.ndarray, objects: int, eleven_points: bool) -> float:
    found, precision = envelope(right)
    if eleven_points:
        return np.append(precision, 0)[np.searchsorted(10 * found, np.arange(11) * objects)].mean()
    return precision[right > 0].sum() / objects


def corloc(truth: Dataset, detections: Sequence[Detections]) -> dict[str, np.ndarray]:
    """Of the images that show a class, the share whose top box of that class has IoU >= 0.5."""
    located, positive = np.zeros((2, len(truth.classes)))
    for record, found in zip(truth.records, detections, strict=True):
        hit = match(record, found, THRESHOLDS[:1])[:, 0] != 0
        for c in clear_instances(record):
            own = found.classes == c
            positive[c] += 1
            located[c] += own.any() and hit[own][found.scores[own].argmax()]
    return {"CorLoc": located / np.where(positive > 0, positive, np.nan)}
