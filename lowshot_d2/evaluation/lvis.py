"""LVIS's average precision, through its own package."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..errors import InputError
from ..structures import Detections
from .coco import documents, named_scores


def lvis_ap(truth: Dataset, detections: Sequence[Detections]) -> dict[str, np.ndarray]:
    if not truth.frequencies:
        raise InputError(
            f"{truth.source} is not LVIS: it needs a 'frequency' on each category and "
            "'neg_category_ids' on each image. Use another metric."
        )
    try:
        from lvis import LVIS, LVISEval, LVISResults
    except ModuleNotFoundError:
        raise InputError("The LVIS metric needs `pip install lvis`.") from None
    document, rows = documents(truth, detections)
    for category, frequency in zip(document["categories"], truth.frequencies, strict=True):
        category["frequency"] = frequency
    for image, record in zip(document["images"], truth.records, strict=True):
        image.update({key: [c + 1 for c in ids] for key, ids in record["lvis"].items()})
    index: Any = LVIS.__new__(LVIS)  # its constructor takes only a path
    index.dataset, index.logger = document, logging.getLogger(__name__)
    index._create_index()
    # It refuses an empty list. A box without area finds nothing, and is not counted.
    nothing = {
        "image_id": document["images"][0]["id"],
        "category_id": 1,
        "bbox": [0] * 4,
        "score": 0,
    }
    scorer = LVISEval(index, LVISResults(index, rows or [nothing]), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scores = named_scores(scorer.eval["precision"])
    groups = {f"AP{f}": np.array(truth.frequencies) == f for f in "rcf"}
    return scores | {name: np.where(own, scores["AP"], np.nan) for name, own in groups.items()}
