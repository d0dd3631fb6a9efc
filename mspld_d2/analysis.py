"""How good the pseudo boxes are (the paper's Fig. 3), where the pool's truth is given.

Nothing here is read by training.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from lowshot_d2.classes import ClassIndex
from lowshot_d2.data import Dataset, Record, check_images, load_boxes
from lowshot_d2.data.dataset import classes_of, clear_instances
from lowshot_d2.errors import InputError
from lowshot_d2.evaluation.voc import THRESHOLDS, corloc, match
from lowshot_d2.structures import Detections, Scored

from .teaching import Lesson


class PoolTruth:
    """Scores the pool images that `source` has boxes for, matched by their content."""

    def __init__(self, source: str, pool: Sequence[Record], classes: Sequence[str]) -> None:
        truth = check_images(load_boxes(source))
        truth = truth.with_classes(ClassIndex([*classes, *truth.classes]).names)
        by_digest = {record["digest"]: record for record in truth.records}
        self.known = [i for i, record in enumerate(pool) if record["digest"] in by_digest]
        self.truth: Dataset = truth.with_records(by_digest[pool[i]["digest"]] for i in self.known)
        if not self.known:
            raise InputError(f"ANALYSIS.POOL_TRUTH {source} has no pool image. Check the path.")

    def report(self, lesson: Lesson, fused: Iterable[Scored]) -> dict[str, float]:
        """Precision and recall of the chosen images' classes and boxes, and F*'s CorLoc, in %."""
        tags, boxes = np.zeros((2, 3))  # right, claimed, true
        for i, record in zip(self.known, self.truth.records, strict=True):
            found = lesson.boxes[i]
            if lesson.selection[i] < 0:
                found = found.take(np.zeros(0, int))
            true, claimed = clear_instances(record), set(found.classes.tolist())
            claimed -= classes_of(record) - set(true)  # only difficult: neither right nor wrong
            outcome = match(record, found, THRESHOLDS[:1])
            tags += len(claimed & set(true)), len(claimed), len(true)
            boxes += int((outcome > 0).sum()), int((outcome >= 0).sum()), true.total()
        shown = dict(zip(self.known, map(classes_of, self.truth.records), strict=True))
        best = [_best_boxes(scored, shown[i]) for i, scored in enumerate(fused) if i in shown]
        return {
            "image_precision": 100 * tags[0] / max(tags[1], 1),
            "image_recall": 100 * tags[0] / max(tags[2], 1),
            "instance_precision": 100 * boxes[0] / max(boxes[1], 1),
            "instance_recall": 100 * boxes[0] / max(boxes[2], 1),
            "corloc": 100 * float(np.nanmean(corloc(self.truth, best)["CorLoc"])),
        }


def _best_boxes(scored: Scored, wanted: set[int]) -> Detections:
    boxes, scores = scored.boxes.numpy(), scored.scores.numpy()[:, :-1]
    classes = np.array([c for c in wanted if c < scores.shape[1] and len(boxes)], int)
    rows = np.array([scores[:, c].argmax() for c in classes], int)
    return Detections(boxes[rows], scores[rows, classes], classes)
