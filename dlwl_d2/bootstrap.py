"""Section 3.2: the lowshot model's scores, S_init, steady the first steps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from lowshot_d2.boxes import pairwise_iou
from lowshot_d2.data import Record
from lowshot_d2.data.mapper import from_view
from lowshot_d2.engine.detector import Detector
from lowshot_d2.files import read_ragged
from lowshot_d2.modeling.scoring import score_image
from lowshot_d2.structures import Detections


def initial_scores(
    proposals: np.ndarray, boxes: np.ndarray, scores: np.ndarray, iou: float = 0.7
) -> np.ndarray:
    """S_init, (P, C+1): the scores of the detection that each proposal overlaps most.

    A proposal that overlaps none by more than `iou` is certain background.

    Args:
        proposals: (P, 4).
        boxes, scores: (D, 4) and (D, C+1), background last.
    """
    result = np.zeros((len(proposals), scores.shape[1]), np.float32)
    result[:, -1] = 1
    if len(boxes):
        overlaps = pairwise_iou(proposals, boxes)
        matched = overlaps.max(1) > iou
        result[matched] = scores[overlaps.argmax(1)[matched]]
    return result


def annealed_weight(done: float, first: float, last: float) -> float:
    """The weight of S_init when the share `done` of training is over."""
    return first ** (1 - done) * last**done


def detect_priors(detector: Detector, record: Record, most: int) -> tuple[np.ndarray, np.ndarray]:
    """A tagged image's best detections: boxes (D, 4), and scores (D, C+1) as `Tags` holds them.

    Each keeps its proposal's whole score vector, not only its winning class. Columns of classes
    that the image is not tagged with never enter Eq. 1, so they are not stored.
    """
    scored, _, size = score_image(detector.model, detector.mapper.for_test(record))
    found, rows = detector.model.roi_heads.select(scored, size, min_score=0.0, most=most)
    boxes = from_view(found.pred_boxes.tensor, record, size, flip=False)
    scores = scored.scores[rows][:, [*record["pos_category_ids"], -1]]
    return boxes.cpu().numpy().copy(), scores.to("cpu", torch.float16).numpy().copy()


def with_priors(records: Sequence[Record], path: Path) -> list[Record]:
    """The tagged records, each with what `detect_priors` gave for it, from a ragged file."""
    return [
        {**r, "prior_boxes": b, "prior_scores": s.reshape(-1, len(r["pos_category_ids"]) + 1)}
        for r, b, s in zip(records, *read_ragged(path, "boxes", "scores"), strict=True)
    ]


def detect_tags(detector: Detector, record: Record, most: int) -> Detections:
    """A tagged image's best detections of its own tags, however low they score."""
    scored, _, size = score_image(detector.model, detector.mapper.for_test(record))
    is_tag = scored.scores.new_zeros(scored.scores.shape[1])
    is_tag[record["pos_category_ids"]] = 1
    scored = scored._replace(scores=scored.scores * is_tag)
    found = detector.model.roi_heads.select(scored, size, min_score=0.0, most=most)[0]
    found.pred_boxes.tensor = from_view(found.pred_boxes.tensor, record, size, flip=False)
    return Detections.of(found[found.pred_boxes.nonempty()])
