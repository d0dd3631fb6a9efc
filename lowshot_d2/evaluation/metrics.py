"""One entry for every metric."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..classes import ClassIndex
from ..data.dataset import Dataset
from ..errors import InputError, require_choice
from ..structures import Detections
from .coco import coco_ap
from .loose import ilsvrc_ap, location_ap
from .lvis import lvis_ap
from .voc import corloc, voc_ap

Metric = Callable[[Dataset, Sequence[Detections]], dict[str, np.ndarray]]
"""Gives one or more named scores, each a value from 0 to 1 for each class; NaN if it is absent."""

METRICS: dict[str, Metric] = {
    "coco": coco_ap,
    "voc07": partial(voc_ap, eleven_points=True),
    "voc12": partial(voc_ap, eleven_points=False),
    "corloc": corloc,
    "lvis": lvis_ap,
    "location": location_ap,
    "ilsvrc": ilsvrc_ap,
}


def evaluate(
    truth: Dataset,
    detections: Sequence[Detections],
    classes: Sequence[str],
    metric: str = "",
    lowshot: Sequence[str] = (),
) -> dict[str, Any]:
    """Score each record's detections, whose classes are positions in `classes`.

    Classes are matched by name. One that only the truth has scores 0; one that it lacks, or of
    which it has no box, is left out.

    Args:
        lowshot: classes whose main scores are also given apart from the others'.

    Returns:
        The metric's name, each of its scores in percent as the mean over classes, and "per_class".
    """
    metric = metric or truth.metric
    require_choice("The metric", metric, list(METRICS))
    scores = METRICS[metric](truth, renumbered(truth, detections, classes))
    if lowshot:
        index = ClassIndex(lowshot)
        is_few = np.array([index.find(name) is not None for name in truth.classes])
        for name in list(scores)[:2]:
            scores[f"{name} lowshot"] = np.where(is_few, scores[name], np.nan)
            scores[f"{name} highshot"] = np.where(is_few, np.nan, scores[name])
    present = {name: ~np.isnan(values) for name, values in scores.items()}
    means = {k: 100 * float(v[present[k]].mean()) for k, v in scores.items() if present[k].any()}
    per_class = {
        name: {k: 100 * float(v[c]) for k, v in scores.items() if present[k][c]}
        for c, name in enumerate(truth.classes)
    }
    return {"metric": metric, **means, "per_class": {k: v for k, v in per_class.items() if v}}


def renumbered(
    truth: Dataset, detections: Sequence[Detections], classes: Sequence[str]
) -> list[Detections]:
    """The detections of the truth's classes, numbered as it numbers them."""
    position = class_positions(truth, classes)
    moved = (d._replace(classes=position[d.classes]) for d in detections)
    return [d.take(d.classes >= 0) for d in moved]


def class_positions(truth: Dataset, classes: Sequence[str]) -> np.ndarray:
    """Where each of `classes` is in the truth's classes, or -1. Refuses a hopeless comparison."""
    if not any(record["annotations"] for record in truth.records):
        raise InputError(f"{truth.source} has no boxes to score against. Give boxed data.")
    index = ClassIndex(truth.classes)
    position = np.array([-1 if (c := index.find(name)) is None else c for name in classes], int)
    if len(classes) and (position < 0).all():
        raise InputError(
            f"{truth.source} has none of the detector's classes: it has {truth.classes[:5]}, "
            f"the detector {list(classes[:5])}. Use the same names in both."
        )
    return position
