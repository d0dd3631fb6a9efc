"""N_c of Eq. 2: how many instances a tag stands for."""

from collections.abc import Sequence

import numpy as np

from lowshot_d2.data import Record


def average_counts(records: Sequence[Record], classes: int, default: float) -> np.ndarray:
    """(classes,) the mean number of boxes in the images that show a class; else `default`."""
    boxes, images = np.zeros((2, classes))
    for record in records:
        shown = [a["category_id"] for a in record["annotations"] if not a["iscrowd"]]
        np.add.at(boxes, shown, 1)
        images[list(set(shown))] += 1
    return np.where(images > 0, boxes / np.maximum(images, 1), default)


def round_stochastically(values: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Whole numbers whose expectation is `values`, given draws from [0, 1)."""
    return np.floor(values + uniform).astype(np.int64)
