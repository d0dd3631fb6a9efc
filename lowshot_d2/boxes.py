"""Box overlap in NumPy, for work on the host. Boxes are (N, 4) x0, y0, x1, y1."""

import numpy as np


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def pairwise_intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M) areas that two boxes share."""
    a, b = np.ascontiguousarray(first.T), np.ascontiguousarray(second.T)

    def along(axis: int) -> np.ndarray:
        length = np.minimum.outer(a[axis + 2], b[axis + 2])
        length -= np.maximum.outer(a[axis], b[axis])
        return np.maximum(length, 0, out=length)

    shared = along(0)
    shared *= along(1)
    return shared


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M) intersection over union; 0 for a box without area."""
    shared = pairwise_intersection(first, second)
    union = np.add.outer(areas(first), areas(second))
    union -= shared
    return shared / np.maximum(union, 1e-12)
