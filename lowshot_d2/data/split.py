"""Turning fully boxed data into a few boxes plus tags or unlabelled images."""

import hashlib
from pathlib import Path

from ..errors import InputError
from ..files import write_json, write_text
from .coco import coco_document
from .dataset import Dataset, Record, clear_instances, set_tags
from .tags import write_tag_csv


def split_shots(dataset: Dataset, shots: int, seed: int) -> tuple[Dataset, Dataset]:
    """Draw `shots` more images for each class, and return them and the rest.

    A drawn image keeps all its boxes, so a class may end with more than `shots` images; one with
    too few gives all it has. The draw depends on the seed and on class and file names only: not on
    the process, the library versions, the data's folder or the order of its records.
    """

    def rank(name: str, record: Record) -> bytes:
        return hashlib.sha256(f"{seed}/{name}/{Path(record['file_name']).name}".encode()).digest()

    showing: dict[int, list[int]] = {}
    for i, record in enumerate(dataset.records):
        for category in clear_instances(record):
            showing.setdefault(category, []).append(i)
    chosen: set[int] = set()
    for name, category in sorted((dataset.classes[c], c) for c in showing):
        ranked = sorted((rank(name, dataset.records[i]), i) for i in showing[category])
        chosen.update([i for _, i in ranked if i not in chosen][:shots])
    return (
        dataset.with_records(r for i, r in enumerate(dataset.records) if i in chosen),
        dataset.with_records(r for i, r in enumerate(dataset.records) if i not in chosen),
    )


def as_tags(dataset: Dataset) -> Dataset:
    """Boxed data with each image's boxes replaced by its tags and their counts."""
    tagged = dataset.without_labels()
    for record, boxed in zip(tagged.records, dataset.records, strict=True):
        crowds = {a["category_id"]: 0 for a in boxed["annotations"] if a["iscrowd"]}
        set_tags(record, {**clear_instances(boxed), **crowds})
    return tagged


def write_split(folder: Path, boxed: Dataset, pool: Dataset, with_counts: bool = False) -> None:
    """Write ``boxes.json``, and the pool as both ``tags.csv`` and ``unlabeled.txt``."""
    if (folder / "boxes.json").resolve() == Path(boxed.source).resolve():
        raise InputError(f"{boxed.source} would be overwritten. Choose another --out.")
    write_json(folder / "boxes.json", coco_document(boxed))
    write_tag_csv(folder / "tags.csv", as_tags(pool), with_counts)
    write_text(folder / "unlabeled.txt", "".join(f"{r['file_name']}\n" for r in pool.records))
