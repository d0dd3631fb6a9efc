"""Self-paced selection: the update of V^j in Eqs. 8-10.

Shapes: U pool images, K classes, P proposals. A selection is (U,): the class for which each image
is chosen, or -1. That is V^j, whose rows hold at most one 1 (Eq. 5).
"""

from collections.abc import Sequence

import numpy as np

from lowshot_d2.boxes import pairwise_iou
from lowshot_d2.structures import Detections

FOREGROUND_IOU = 0.5
FOREGROUND_SHARE = 0.25
DELTA_WEIGHTS = np.array([10, 10, 5, 5])


def image_loss(
    pseudo: Detections, proposals: np.ndarray, boxes: np.ndarray, scores: np.ndarray
) -> float:
    """L_s: one model's Fast R-CNN loss against an image's pseudo boxes; infinite without any.

    It is the expectation over Fast R-CNN's sampling, in which a quarter of a batch is foreground.
    The proposal nearest to each pseudo box always counts as foreground.

    Args:
        proposals, boxes, scores: (P, 4), and the model's (P, 4) and (P, K+1) outputs for them.
    """
    if not len(pseudo.scores):
        return np.inf
    overlaps = pairwise_iou(proposals, pseudo.boxes)
    objects = overlaps.max(1) >= FOREGROUND_IOU
    objects[overlaps.argmax(0)] = True
    nearest = overlaps.argmax(1)[objects]
    surprise = -np.log(scores.clip(min=1e-8))
    start = proposals[objects]
    error = np.abs(_deltas(start, boxes[objects]) - _deltas(start, pseudo.boxes[nearest]))
    smooth_l1 = np.where(error < 1, error**2 / 2, error - 0.5).sum(1)
    foreground = (surprise[objects, pseudo.classes[nearest]] + smooth_l1).mean()
    background = surprise[~objects, -1].sum() / max((~objects).sum(), 1)
    return float(FOREGROUND_SHARE * foreground + (1 - FOREGROUND_SHARE) * background)


def _deltas(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    old, new = ((b[:, 2:] - b[:, :2]).clip(min=1e-3) for b in (start, end))
    shift = (end[:, :2] + new / 2 - start[:, :2] - old / 2) / old
    return np.concatenate([shift, np.log(new / old)], 1) * DELTA_WEIGHTS


def class_costs(
    losses: np.ndarray, shown: np.ndarray, others: Sequence[np.ndarray], gamma: float
) -> np.ndarray:
    """L_c (Eq. 8) less the other models' votes, for the N pairs of an image and a class.

    Args:
        losses: (U,) L_s.
        shown: (N, 2) each image with each class of its pseudo boxes. For other pairs L_c is
            infinite, so they can never be chosen.
        others: the other models' selections.
    """
    images, classes = shown.T
    return losses[images] - gamma * sum(other[images] == classes for other in others)


def pace_thresholds(costs: np.ndarray, shown: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(K,) lambda_c, set just high enough to admit ``counts[c]`` images (and any that tie)."""
    lambdas = np.full(len(counts), -np.inf)
    for c, count in enumerate(counts.tolist()):
        own = np.sort(costs[shown[:, 1] == c])
        if count and len(own):
            lambdas[c] = np.nextafter(own[min(count, len(own)) - 1], np.inf)
    return lambdas


def select(costs: np.ndarray, shown: np.ndarray, lambdas: np.ndarray, images: int) -> np.ndarray:
    """Eq. 10: the selection that minimises Eq. 4 with everything else fixed.

    An image that passes for several classes goes to the one that lowers Eq. 4 most.
    """
    margins = costs - lambdas[shown[:, 1]]
    order = margins.argsort(kind="stable")
    passing = shown[order[margins[order] < 0]]
    chosen, first = np.unique(passing[:, 0], return_index=True)
    selection = np.full(images, -1)
    selection[chosen] = passing[first, 1]
    return selection
