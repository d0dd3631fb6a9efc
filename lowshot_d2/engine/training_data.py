"""All the data of one run: checked, numbered alike and kept apart."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..classes import ClassIndex
from ..data import Dataset, Record, check_images
from ..data.dataset import classes_of
from ..progress import say


@dataclass
class TrainingData:
    """No image is in two of these parts. Labels are positions in `classes`, except in `val`."""

    classes: list[str]
    category_ids: list[object]
    boxed: list[Record]
    tagged: list[Record]
    unlabeled: list[Record]
    val: Dataset | None
    lowshot: list[str]
    """The classes that a split left few boxes of, unless that is all of them."""

    @property
    def all_records(self) -> list[Record]:
        """Those that training reads most often come first."""
        return [*self.boxed, *self.tagged, *self.unlabeled, *(self.val.records if self.val else [])]

    @property
    def pool(self) -> list[Record]:
        return [*self.tagged, *self.unlabeled]

    def summary(self) -> str:
        return (
            f"{len(self.classes):,} classes; {len(self.boxed):,} boxed, "
            f"{len(self.tagged):,} tagged and {len(self.unlabeled):,} unlabelled images; "
            f"{len(self.val.records) if self.val else 0:,} for validation"
        )

    def class_table(self) -> list[dict[str, object]]:
        """A row for each class."""
        images, tags = (
            Counter(c for record in records for c in classes_of(record))
            for records in (self.boxed, self.tagged)
        )
        boxes = Counter(a["category_id"] for r in self.boxed for a in r["annotations"])
        val = self.val or Dataset("", [])
        index = ClassIndex(self.classes)
        known = [index.find(name) for name in val.classes]
        in_val = Counter(known[a["category_id"]] for r in val.records for a in r["annotations"])
        return [
            {"class": name, "boxed images": images[c], "boxes": boxes[c], "tagged images": tags[c]}
            | ({"validation boxes": in_val[c]} if self.val else {})
            for c, name in enumerate(self.classes)
        ]

    def digests(self) -> dict[str, str]:
        parts = {"boxes": self.boxed, "tags": self.tagged, "unlabelled images": self.unlabeled}
        return {name: digest_of(records, self.classes) for name, records in parts.items()}


def digest_of(records: Sequence[Record], classes: Sequence[str]) -> str:
    """A hash of the images' content and labels, which does not change when the files move."""
    digest = hashlib.sha256(json.dumps(classes).encode())
    for record in records:
        boxes = [
            [a[key] for key in ("bbox", "category_id", "iscrowd", "difficult")]
            for a in record.get("annotations", ())
        ]
        tags = [record.get(key) for key in ("pos_category_ids", "pos_counts", "not_exhaustive")]
        digest.update(json.dumps([record["digest"], boxes, tags]).encode())
    return digest.hexdigest()[:24]


def checked(dataset: Dataset) -> Dataset:
    """`check_images`, telling the user what was repaired."""
    dataset = check_images(dataset)
    for line in dataset.note_lines():
        say(line)
    return dataset
