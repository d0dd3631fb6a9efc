"""Agglomerative clustering of proposals by overlap, for DLWL's Eq. 3."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from lowshot_d2.boxes import pairwise_iou


def cluster_boxes(boxes: np.ndarray, iou: float = 0.2, method: str = "average") -> np.ndarray:
    """Merge groups of boxes for as long as the IoU between two groups is at least `iou`.

    Args:
        boxes: (P, 4) finite x0, y0, x1, y1. A box without area overlaps nothing.
        method: which IoU between two groups counts: their "average" pair's, their best pair's
            ("single") or their worst pair's ("complete").

    Returns:
        (P,) int64 cluster numbers from 0.
    """
    if len(boxes) < 2:
        return np.zeros(len(boxes), dtype=np.int64)
    boxes = np.asarray(boxes, np.float32)
    overlaps = squareform(pairwise_iou(boxes, boxes), checks=False)
    tree = linkage(np.maximum(1 - overlaps, 0, dtype=np.float64), method)
    return fcluster(tree, 1 - iou, "distance").astype(np.int64) - 1
