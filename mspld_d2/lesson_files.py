"""What a round chose for a model, as ``pseudo_boxes.json`` (COCO) and ``selection.json``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowshot_d2.data import Dataset, Record
from lowshot_d2.data.coco import coco_document, with_detections
from lowshot_d2.data.dataset import new_annotation
from lowshot_d2.files import read_json, write_json

from .teaching import Lesson


def has_lesson(folder: Path) -> bool:
    return (folder / "selection.json").exists()


def write_lesson(
    folder: Path,
    lesson: Lesson,
    pool: Sequence[Record],
    classes: list[str],
    analysis: dict[str, float] | None,
) -> None:
    """An image's id is its position in the pool, from 1."""
    records = []
    for i in np.flatnonzero(lesson.selection >= 0).tolist():
        record = with_detections({**pool[i], "image_id": i + 1}, lesson.boxes[i])
        unsure = with_detections(record, lesson.unsure[i])["annotations"]
        record["annotations"] += [{**annotation, "unsure": True} for annotation in unsure]
        records.append(record)
    dataset = Dataset("pseudo boxes", records, classes)
    document = coco_document(dataset, "Model-labelled boxes, chosen by MSPLD")
    write_json(folder / "pseudo_boxes.json", document)
    summary: dict[str, Any] = {
        "classes": {
            name: {
                "seeming": int(lesson.seeming[c]),
                "pace": int(lesson.counts[c]),
                "lambda": float(lesson.lambdas[c]) if np.isfinite(lesson.lambdas[c]) else None,
                "image_ids": (np.flatnonzero(lesson.selection == c) + 1).tolist(),
            }
            for c, name in enumerate(classes)
        },
        "analysis": analysis,
    }
    write_json(folder / "selection.json", summary)


def read_seeming(folder: Path) -> np.ndarray:
    classes = read_json(folder / "selection.json")["classes"]
    return np.array([own["seeming"] for own in classes.values()])


def read_lesson(folder: Path, pool: Sequence[Record]) -> tuple[np.ndarray, list[Record]]:
    """The selection, and the chosen images as boxed records."""
    selection = np.full(len(pool), -1)
    for c, chosen in enumerate(read_json(folder / "selection.json")["classes"].values()):
        selection[np.array(chosen["image_ids"], int) - 1] = c
    boxes: dict[int, list[dict[str, Any]]] = {}
    for row in read_json(folder / "pseudo_boxes.json")["annotations"]:
        x, y, w, h = row["bbox"]
        annotation = new_annotation([x, y, x + w, y + h], row["category_id"] - 1)
        boxes.setdefault(row["image_id"] - 1, []).append({**annotation, "unsure": "unsure" in row})
    images = Dataset("pool", [pool[i] for i in boxes]).without_labels().records
    return selection, [
        {**r, "annotations": a, "inferred": True}
        for r, a in zip(images, boxes.values(), strict=True)
    ]
