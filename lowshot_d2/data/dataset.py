"""The one in-memory form of box, tag and unlabelled data.

A record is a detectron2 dataset dict with ``file_name``, ``image_id``, ``height`` and ``width``
(0 until known), and the labels of its kind:

- boxed: ``annotations``, each with ``bbox`` (XYXY_ABS), ``category_id``, ``iscrowd`` and
  ``difficult``. An empty list is a background image. With ``inferred``, the boxes are
  model-labelled, and some may be ``unsure``: neither object nor background.
- tagged: ``pos_category_ids``, and ``pos_counts`` beside it (0 where the count is not known).
  With ``not_exhaustive``, the image may also show classes that it is not tagged with.
- unlabelled: neither.

Category ids in records are positions in `Dataset.classes`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..classes import ClassIndex
from ..errors import InputError, listing

Record = dict[str, Any]

MAX_CLASSES = 50_000


@dataclass
class Dataset:
    source: str
    records: list[Record]
    classes: list[str] = field(default_factory=list)
    category_ids: list[Any] = field(default_factory=list)
    """The source's own id for each class; empty if it has none."""
    metric: str = "coco"
    """The metric by which data in this format is usually scored."""
    notes: Counter[str] = field(default_factory=Counter)
    """How often each repair was made while reading."""
    frequencies: list[str] = field(default_factory=list)
    """LVIS's "r", "c" or "f" for each class. Its records hold their class lists in ``lvis``."""

    def __post_init__(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise InputError(
                f"{self.source} has {len(self.classes):,} classes; the limit is {MAX_CLASSES:,}. "
                "Check that its class names are not ids or captions."
            )

    def note_lines(self) -> list[str]:
        return [f"{self.source}: {count:,} {note}" for note, count in self.notes.items()]

    def with_records(self, records: Iterable[Record]) -> "Dataset":
        return replace(self, records=list(records))

    def without_labels(self) -> "Dataset":
        keys = ("file_name", "image_id", "height", "width", "digest", "thumbnail")
        records = [{k: r[k] for k in keys if k in r} for r in self.records]
        return replace(self, records=records, notes=Counter())

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """The same data numbered by `classes`, which must hold every class that has a label."""
        index = ClassIndex(classes)
        used = set().union(*map(classes_of, self.records))
        new = {c: index.require(self.classes[c], self.source) for c in sorted(used)}

        def renumber(record: Record) -> Record:
            record = dict(record)
            if "annotations" in record:
                record["annotations"] = [
                    {**a, "category_id": new[a["category_id"]]} for a in record["annotations"]
                ]
            if "pos_category_ids" in record:
                record["pos_category_ids"] = [new[c] for c in record["pos_category_ids"]]
            return record

        records = [renumber(r) for r in self.records]
        return replace(
            self, records=records, classes=list(classes), category_ids=[], frequencies=[]
        )


class PartlyUsable(InputError):
    """Some entries of a source are bad. `usable` holds the others."""

    def __init__(self, usable: Dataset, problems: list[str], kind: str, remedy: str) -> None:
        self.usable, self.problems, self.kind, self.remedy = usable, problems, kind, remedy
        super().__init__(self.message(10))

    def message(self, most: int) -> str:
        heading = f"{self.usable.source}: {len(self.problems):,} of its {self.kind} cannot be used:"
        return f"{heading}{listing(self.problems, most)}\n{self.remedy}"


def usable(dataset: Dataset, problems: list[str], kind: str, remedy: str) -> Dataset:
    """`dataset`, if reading it met no problem."""
    if problems:
        raise PartlyUsable(dataset, problems, kind, remedy)
    return dataset


def new_record(path: Path, image_id: Any, height: float = 0, width: float = 0) -> Record:
    known = height > 0 and width > 0
    return {
        "file_name": str(path),
        "image_id": image_id,
        "height": int(height) if known else 0,
        "width": int(width) if known else 0,
    }


def new_annotation(
    xyxy: Sequence[float], category: int, iscrowd: bool = False, difficult: bool = False
) -> dict[str, Any]:
    return {
        "bbox": [float(v) for v in xyxy],
        "bbox_mode": 0,  # BoxMode.XYXY_ABS, an IntEnum that would load PyTorch
        "category_id": category,
        "iscrowd": int(iscrowd),
        "difficult": int(difficult),
    }


def set_tags(record: Record, counts: dict[int, int]) -> None:
    record["pos_category_ids"] = sorted(counts)
    record["pos_counts"] = [counts[c] for c in sorted(counts)]


def classes_of(record: Record) -> set[int]:
    """The classes that a record's boxes or tags name."""
    boxed = (a["category_id"] for a in record.get("annotations", ()) if not a.get("unsure"))
    return {*boxed, *record.get("pos_category_ids", ())}


def has_all_tags(record: Record) -> bool:
    """Whether an image has tags that rule out the other classes."""
    return "pos_category_ids" in record and not record.get("not_exhaustive")


def clear_instances(record: Record) -> Counter[int]:
    """How many boxes of each class a record has, leaving out crowds and difficult objects."""
    return Counter(
        a["category_id"] for a in record["annotations"] if not (a["iscrowd"] or a["difficult"])
    )


def clean_boxes(record: Record, notes: Counter[str]) -> None:
    """Clip a record's boxes to its image, where the size is known, and drop those with no area."""
    limits = [record["width"] or float("inf"), record["height"] or float("inf")] * 2
    kept = []
    for annotation in record["annotations"]:
        box = annotation["bbox"]
        x0, y0, x1, y1 = clipped = [min(max(v, 0.0), m) for v, m in zip(box, limits, strict=True)]
        if not (x1 > x0 and y1 > y0):
            notes["boxes with no area dropped"] += 1
            continue
        # Many tools count pixels from 0 where the format counts from 1; that is not worth a note.
        if max(abs(a - b) for a, b in zip(box, clipped, strict=True)) > 1:
            notes["boxes clipped to their image"] += 1
        kept.append({**annotation, "bbox": clipped})
    record["annotations"] = kept
