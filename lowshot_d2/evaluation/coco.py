"""COCO's average precision, through pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..data.coco import coco_document
from ..data.dataset import Dataset
from ..structures import Detections


def documents(
    truth: Dataset, detections: Sequence[Detections]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The truth as a COCO dictionary, and the detections as its results."""
    # Fresh ids: pycocotools miscounts an annotation whose id is 0, or is repeated.
    document = coco_document(replace(truth, category_ids=[]))
    for annotation in document["annotations"]:
        annotation["iscrowd"] |= annotation.get("difficult", 0)  # neither found nor missed
    rows: list[dict[str, Any]] = []
    for image, found in zip(document["images"], detections, strict=True):
        for (x0, y0, x1, y1), score, category in zip(*(v.tolist() for v in found), strict=True):
            row = {"id": len(rows) + 1, "image_id": image["id"], "category_id": category + 1}
            box = [x0, y0, x1 - x0, y1 - y0]
            rows.append({**row, "bbox": box, "area": box[2] * box[3], "score": score})
    return document, rows


def coco_ap(truth: Dataset, detections: Sequence[Detections]) -> dict[str, np.ndarray]:
    document, rows = documents(truth, detections)
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(_index(document), _index({**document, "annotations": rows}), "bbox")
        scorer.params.maxDets = [100]
        scorer.evaluate()
        scorer.accumulate()
    return named_scores(scorer.eval["precision"][..., 0])


def named_scores(precision: np.ndarray) -> dict[str, np.ndarray]:
    """From the (IoU, recall, class, area) table of pycocotools and lvis."""
    precision = precision.mean(1)
    precision[precision < 0] = np.nan
    by_area = dict(zip(["AP", "APs", "APm", "APl"], precision.mean(0).T, strict=True))
    return {"AP50": precision[0, :, 0], "AP": by_area["AP"], "AP75": precision[5, :, 0], **by_area}


def _index(document: dict[str, Any]) -> COCO:
    index = COCO()
    index.dataset = document
    index.createIndex()
    return index
