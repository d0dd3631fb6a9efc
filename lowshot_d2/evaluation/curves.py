"""Precision against recall at IoU 0.5, and the score at which they are best balanced."""

from collections.abc import Sequence

import numpy as np

from ..data.dataset import Dataset, clear_instances
from ..structures import Detections
from .voc import THRESHOLDS, envelope, ranked_outcomes

RECALLS = np.linspace(0, 1, 51)
THRESHOLD_RANGE = (0.05, 0.9)


def precision_curves(truth: Dataset, detections: Sequence[Detections]) -> dict[str, list[float]]:
    """For each class with objects, the best precision that reaches each of `RECALLS`."""
    outcomes, _, classes, objects = ranked_outcomes(truth, detections, THRESHOLDS[:1])
    curves = {}
    for c in np.flatnonzero(objects):
        own = outcomes[classes == c, 0]
        found, precision = envelope(own[own >= 0])
        reached = np.searchsorted(found, RECALLS * objects[c] - 1e-9)
        curves[truth.classes[c]] = np.append(precision, 0)[reached].round(3).tolist()
    return curves


def best_threshold(truth: Dataset, detections: Sequence[Detections]) -> float:
    """The score, within `THRESHOLD_RANGE`, above which detections have the highest F1."""
    outcomes, scores, _, _ = ranked_outcomes(truth, detections, THRESHOLDS[:1])
    objects = sum(clear_instances(record).total() for record in truth.records)
    candidates = np.arange(THRESHOLD_RANGE[0], THRESHOLD_RANGE[1] + 1e-9, 0.01).round(2)
    above = np.searchsorted(-scores, -candidates, side="right")
    right, claimed = (np.append(0, (outcomes[:, 0] >= n).cumsum())[above] for n in (1, 0))
    f1 = 2 * right / np.maximum(claimed + objects, 1)
    return float(np.quantile(candidates[f1 == f1.max()], 0.5, method="lower"))
