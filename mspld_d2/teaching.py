"""Lines 7-11 of Algorithm 1: from the pool's scores to one model's next training images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from lowshot_d2.data import Record
from lowshot_d2.data.dataset import has_all_tags
from lowshot_d2.structures import Detections, Scored, class_thresholds, without_nested

from . import curriculum, selection
from .committee import Shared
from .fusion import fuse


@dataclass
class Lesson:
    selection: np.ndarray
    """(U,) the class for which each image is chosen, or -1."""
    boxes: list[Detections]
    """Each image's pseudo boxes."""
    unsure: list[Detections]
    lambdas: np.ndarray
    counts: np.ndarray
    """(K,) R_k."""
    seeming: np.ndarray
    """(K,) the number of pool images that are taken to show each class."""


class Teacher:
    """Holds what the curriculum learns from the boxed images. It never sees the pool's truth."""

    def __init__(self, settings: CfgNode, boxed: Sequence[Record], classes: int) -> None:
        self.settings = settings
        self.images, self.boxes = np.zeros((2, classes))
        most_boxes = most_classes = 2
        for record in boxed:
            shown = [a["category_id"] for a in record["annotations"] if not a["iscrowd"]]
            present, counts = np.unique(np.array(shown, int), return_counts=True)
            self.images[present] += 1
            self.boxes[present] += counts
            most_boxes = int(counts.max(initial=most_boxes))
            most_classes = max(most_classes, len(present))
        prior = settings.PRIOR
        self.crowded = (
            prior.CROWDED_BOXES or 2 * most_boxes,
            prior.CROWDED_CLASSES or 2 * most_classes,
        )

    def lesson(
        self,
        pool: Sequence[Record],
        scores: Iterable[tuple[Shared, list[Scored]]],
        learner: int,
        others: Sequence[np.ndarray],
        round_number: int,
        most_seeming: np.ndarray | None = None,
    ) -> Lesson:
        """
        Args:
            scores: each image's proposals, and each teacher's output. It is gone through twice.
            learner: the position, among the teachers, of the model that is to be trained.
            others: the latest selections of the other teachers.
            round_number: k, from 1.
            most_seeming: (K,) a limit on `Lesson.seeming`, for the pace "pool".
        """
        settings = self.settings
        found = [
            self.candidates(record, fuse(outputs), proposals.support)
            for record, (proposals, outputs) in zip(pool, scores, strict=True)
        ]
        seeming = np.bincount(_shown(found)[:, 1], minlength=len(self.images))
        if settings.PACE == "pool":
            seeming = seeming.clip(0, most_seeming)
        counts = self.pace(round_number, seeming)
        thresholds = self.thresholds(found, counts)
        unsure = [
            f.take((f.scores < thresholds[f.classes]) & settings.PRIOR.KEEP_UNSURE) for f in found
        ]
        found = [f.take(f.scores >= thresholds[f.classes]) for f in found]
        losses = np.array(
            [
                selection.image_loss(pseudo, boxes, *(t.numpy() for t in outputs[learner]))
                for pseudo, ((boxes, _), outputs) in zip(found, scores, strict=True)
            ]
        )
        shown = _shown(found)
        costs = selection.class_costs(losses, shown, others, settings.GAMMA / max(len(others), 1))
        lambdas = selection.pace_thresholds(costs, shown, counts)
        chosen = selection.select(costs, shown, lambdas, len(pool))
        return Lesson(chosen, found, unsure, lambdas, counts, seeming)

    def thresholds(self, found: Sequence[Detections], counts: np.ndarray) -> np.ndarray:
        """(K,) the least score of each class's pseudo boxes."""
        prior = self.settings.PRIOR
        if not prior.ENABLED or self.settings.PACE == "all":
            return np.zeros(len(counts))
        if prior.ALLOWANCE_OF == "boxes":
            counts = counts * self.boxes / np.maximum(self.images, 1)
        else:
            found = [f.take(np.unique(f.classes, return_index=True)[1]) for f in found]
        thresholds = class_thresholds(found, np.ceil(prior.ALLOWANCE * counts).astype(int))
        return thresholds.clip(max=prior.MAX_THRESHOLD)

    def candidates(self, record: Record, fused: Scored, support: np.ndarray) -> Detections:
        """An image's pseudo boxes before the class thresholds; none if it is too crowded."""
        settings, prior = self.settings, self.settings.PRIOR
        boxes = (
            fused.boxes.numpy().clip(0, [record["width"], record["height"]] * 2).astype(np.float32)
        )
        scores = fused.scores.numpy() * (boxes[:, 2:] > boxes[:, :2]).all(1, keepdims=True)
        found = curriculum.pseudo_boxes(
            boxes, scores, settings.MIN_SCORE, settings.NMS_IOU, support
        )
        found = curriculum.vote(found, boxes, scores * support[:, None])
        if settings.USE_TAGS and has_all_tags(record):
            found = found.take(np.isin(found.classes, record["pos_category_ids"]))
        if prior.ENABLED:
            found = curriculum.without_small(found, prior.MIN_SIDE)
            found = without_nested(found, prior.NESTED)
            if curriculum.is_crowded(found, *self.crowded):
                found = found.take(np.zeros(0, int))
        return found

    def pace(self, round_number: int, seeming: np.ndarray) -> np.ndarray:
        """(K,) R_k, given `Lesson.seeming`."""
        settings = self.settings
        if settings.PACE == "labelled":  # R_(k+1) = R_k (k + 1) / k
            return (round_number * self.images).astype(int)
        last = settings.ROUNDS + (settings.FINAL == "student")
        share = np.interp(round_number, [1, max(last, 2)], settings.POOL_SHARES)
        return np.ceil(seeming * (1 if settings.PACE == "all" else share)).astype(int)


def _shown(found: Sequence[Detections]) -> np.ndarray:
    pairs = [(i, c) for i, f in enumerate(found) for c in sorted(set(f.classes.tolist()))]
    return np.array(pairs, int).reshape(-1, 2)
