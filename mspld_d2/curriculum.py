"""Pseudo boxes from F*, and the priors Psi_y and Psi_v that keep the unreliable ones out."""

import numpy as np
import torch
from torchvision.ops import batched_nms

from lowshot_d2.modeling.agreement import voted_boxes
from lowshot_d2.structures import Detections, Scored


def pseudo_boxes(
    boxes: np.ndarray, scores: np.ndarray, min_score: float, nms_iou: float, support: np.ndarray
) -> Detections:
    """Threshold and per-class NMS on (P, 4) boxes with (P, K+1) scores. Gives the best first.

    The threshold is on the scores as they are. All else goes by them times the (P,) `support`.
    """
    rows, classes = np.nonzero(scores[:, :-1] >= min_score)
    found = Detections(boxes[rows], scores[rows, classes] * support[rows], classes)
    return found.take(batched_nms(*map(torch.from_numpy, found), nms_iou).numpy())


def vote(found: Detections, boxes: np.ndarray, scores: np.ndarray) -> Detections:
    """Move each box to the score-weighted mean of the (P, 4) `boxes` that agree with it."""
    own, confidence, classes, *scored = map(torch.from_numpy, (*found, boxes, scores))
    return found._replace(boxes=voted_boxes(own, confidence, classes, Scored(*scored)).numpy())


def without_small(found: Detections, min_side: float) -> Detections:
    return found.take((found.boxes[:, 2:] - found.boxes[:, :2]).min(1) >= min_side)


def is_crowded(found: Detections, boxes: int, classes: int) -> bool:
    """Whether an image has at least `boxes` boxes of one class, or at least `classes` classes."""
    counts = np.unique(found.classes, return_counts=True)[1]
    return len(counts) >= classes or int(counts.max(initial=0)) >= boxes
