"""Everything that the report shows, as JSON with small pictures in it.

It is gathered while the data is at hand, so that the page can be made again anywhere.
"""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data import Dataset, Record
from ..data.dataset import clear_instances
from ..data.images import read_image
from ..drawing import jpeg_base64
from ..engine.job import Job
from ..evaluation.curves import precision_curves
from ..evaluation.metrics import renumbered
from ..files import FORMAT_VERSION
from ..structures import Detections
from . import pool
from .mistakes import KINDS, mistakes

Figure = dict[str, Any]

FIGURES = 12  # in each gallery
MOST_CURVES = 100
LOSS_POINTS = 100


def gather(job: Job, in_pool: Sequence[Detections], threshold: float) -> dict[str, Any]:
    data = job.data
    findings = {
        "format_version": FORMAT_VERSION,
        "summary": data.summary(),
        "notes": job.notes,
        "threshold": threshold,
        "classes": data.class_table(),
        "scores": job.scores,
        "stages": [{**stage, "loss": _losses(job, stage["name"])} for stage in job.stages],
        "inferred": _inferred(job, in_pool, threshold),
        "worth_boxing": _worth_boxing(job, in_pool, threshold),
    }
    if data.val:
        first, last = next(iter(job.scores)), next(reversed(job.scores))
        found = {n: renumbered(data.val, job.detections(n), data.classes) for n in (first, last)}
        curves = {name: precision_curves(data.val, d) for name, d in found.items()}
        weakest = set(sorted(curves[last], key=lambda c: sum(curves[last][c]))[:MOST_CURVES])
        findings["curves"] = {
            c: {name: curves[name][c] for name in curves} for c in curves[last] if c in weakest
        }
        findings |= _mistakes(data.val, [d.take(d.scores >= threshold) for d in found[last]])
    _shorten_paths(findings)
    return findings


def _shorten_paths(findings: dict[str, Any]) -> None:
    """Each gallery names its files from their common folder's name on."""
    galleries = [*findings["inferred"].values(), findings["worth_boxing"], findings.get("mistakes")]
    for figures in filter(None, galleries):
        top = Path(os.path.commonpath([Path(figure["file"]).parent for figure in figures])).parent
        for figure in figures:
            figure["file"] = str(Path(figure["file"]).relative_to(top))


def _losses(job: Job, stage: str) -> list[float]:
    losses = [row["total_loss"] for row in job.logged(stage) if "total_loss" in row]
    parts = np.array_split(losses, min(len(losses), LOSS_POINTS)) if losses else []
    return [round(float(part.mean()), 4) for part in parts]


def _figure(record: Record, caption: str, boxes: list[dict[str, Any]]) -> Figure:
    size = record["width"], record["height"]
    small = tuple(max(round(side * min(400 / max(size), 1)), 1) for side in size)
    for box in boxes:
        box["box"] = (100 * np.array(box["box"]) / (size * 2)).round(2).tolist()  # in percent
    picture = jpeg_base64(read_image(record, (small[1], small[0])))
    return {"file": record["file_name"], "caption": caption, "jpeg": picture, "boxes": boxes}


def _drawn(found: Detections, classes: Sequence[str], style: str) -> list[dict[str, Any]]:
    return [
        {"box": box, "label": f"{classes[c]} {score:.2f}", "style": style}
        for box, score, c in zip(*(values.tolist() for values in found), strict=True)
    ]


def _inferred(job: Job, in_pool: Sequence[Detections], threshold: float) -> dict[str, list[Figure]]:
    """Samples spread evenly over each kind of image, not picked for looking good."""
    data, galleries = job.data, {}
    parts = {"tagged": (0, data.tagged), "unlabelled": (len(data.tagged), data.unlabeled)}
    for kind, (offset, records) in parts.items():
        figures = []
        for i in np.linspace(0, len(records) - 1, min(len(records), FIGURES)).astype(int):
            found = pool.inferred(records[i], in_pool[offset + i], threshold)
            tags = ", ".join(data.classes[c] for c in records[i].get("pos_category_ids", ()))
            caption = f"Tagged {tags}" if tags else ""
            figures.append(_figure(records[i], caption, _drawn(found, data.classes, "found")))
        if figures:
            galleries[kind] = figures
    return galleries


def _worth_boxing(job: Job, in_pool: Sequence[Detections], threshold: float) -> list[Figure]:
    """Classes with the fewest boxes come first. Validation scores play no part in the choice."""
    data, records = job.data, job.data.pool
    boxes = sum(map(clear_instances, data.boxed), Counter())
    doubt = [pool.doubts(r, found, threshold) for r, found in zip(records, in_pool, strict=True)]
    neediest = sorted(range(len(data.classes)), key=boxes.__getitem__)
    return [
        _figure(
            records[i],
            f"Unsure about {data.classes[c]}",
            _drawn(
                in_pool[i].take(np.flatnonzero(in_pool[i].classes == c)[:5]), data.classes, "unsure"
            ),
        )
        for i, c in pool.worth_boxing(doubt, neediest, 2 * FIGURES)
    ]


def _mistakes(val: Dataset, detections: Sequence[Detections]) -> dict[str, Any]:
    by_kind: dict[str, list[Any]] = {kind: [] for kind in KINDS}
    for i, (record, found) in enumerate(zip(val.records, detections, strict=True)):
        for mistake in mistakes(record, found):
            by_kind[mistake.kind].append((i, mistake))
    ranked = (sorted(own, key=lambda entry: -entry[1].gravity) for own in by_kind.values())
    figures = []
    for i, mistake in [*pool.in_turns(own[:FIGURES] for own in ranked)][:FIGURES]:
        boxes = []
        if mistake.annotation is not None:
            true = val.records[i]["annotations"][mistake.annotation]
            label = val.classes[true["category_id"]]
            boxes.append({"box": true["bbox"], "label": label, "style": "true"})
        if mistake.detection is not None:
            boxes += _drawn(detections[i].take(np.array([mistake.detection])), val.classes, "wrong")
        figures.append(_figure(val.records[i], mistake.kind.capitalize(), boxes))
    return {"mistakes": figures, "mistake_counts": {k: len(own) for k, own in by_kind.items()}}
