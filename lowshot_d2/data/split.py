"""Turning fully boxed data into a few boxes plus tags or unlabelled images."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from ..classes import ClassIndex
from ..errors import InputError
from ..files import write_json, write_text
from .coco import coco_document
from .dataset import Dataset, Record, classes_of, clear_instances, set_tags
from .tags import write_tag_csv

DESCRIPTION = "Written by lowshot split"


def _rank(seed: int, *names: str) -> bytes:
    return hashlib.sha256("/".join([str(seed), *names]).encode()).digest()


def _name(record: Record) -> str:
    return Path(record["file_name"]).name


def lowshot_classes(
    classes: Sequence[str], names: Sequence[str], count: int, seed: int
) -> list[str]:
    """Those named, or else `count` drawn by the seed. Empty stands for all."""
    index = ClassIndex(classes)
    named = [classes[index.require(name, "The lowshot classes")] for name in names]
    return sorted(named or sorted(classes, key=lambda name: _rank(seed, name))[:count])


def sample(records: Sequence[Record], most: int, seed: int) -> list[Record]:
    """At most `most` records, in order; below 0, all. A larger sample holds a smaller one."""
    if most < 0:
        return list(records)
    order = sorted(range(len(records)), key=lambda i: _rank(seed, _name(records[i])))
    return [records[i] for i in sorted(order[:most])]


def split_shots(
    dataset: Dataset, shots: int, seed: int, lowshot: Sequence[str] = ()
) -> tuple[Dataset, Dataset]:
    """Draw `shots` more images for each class, and return them and the rest.

    A drawn image keeps all its boxes, so a class may end with more than `shots` images; one with
    too few gives all it has. The draw depends on the seed and on class and file names only: not on
    the process, the library versions, the data's folder or the order of its records.

    Args:
        lowshot: draw for these classes only. Every image that shows none of them keeps its boxes,
            as in DLWL's COCO-N-strong.
    """
    records, few = dataset.records, {dataset.classes.index(name) for name in lowshot}
    showing: dict[int, list[int]] = {}
    for i, record in enumerate(records):
        for category in clear_instances(record):
            showing.setdefault(category, []).append(i)
    chosen = {i for i, record in enumerate(records) if few and not few & classes_of(record)}
    for name, category in sorted((dataset.classes[c], c) for c in showing if c in few or not few):
        ranked = sorted((_rank(seed, name, _name(records[i])), i) for i in showing[category])
        chosen.update([i for _, i in ranked if i not in chosen][:shots])
    return (
        dataset.with_records(r for i, r in enumerate(records) if i in chosen),
        dataset.with_records(r for i, r in enumerate(records) if i not in chosen),
    )


def as_tags(dataset: Dataset, with_counts: bool = True) -> Dataset:
    """Boxed data with each image's boxes replaced by its tags and their counts."""
    tagged = dataset.without_labels()
    for record, boxed in zip(tagged.records, dataset.records, strict=True):
        crowds = {a["category_id"]: 0 for a in boxed["annotations"] if a["iscrowd"]}
        counts = {**clear_instances(boxed), **crowds}
        set_tags(record, counts if with_counts else dict.fromkeys(counts, 0))
    return tagged


def write_split(folder: Path, boxed: Dataset, pool: Dataset, with_counts: bool = False) -> None:
    """Write ``boxes.json``, and the pool as both ``tags.csv`` and ``unlabeled.txt``."""
    boxes = folder / "boxes.json"
    taken = [
        p for name in ("boxes.json", "tags.csv", "unlabeled.txt") if (p := folder / name).exists()
    ]
    is_ours = boxes.exists() and DESCRIPTION.encode() in boxes.read_bytes()[:200]
    if (taken and not is_ours) or boxes.resolve() == Path(boxed.source).resolve():
        raise InputError(f"{taken[0]} would be overwritten. Choose another --out.")
    write_json(boxes, coco_document(boxed, DESCRIPTION))
    write_tag_csv(folder / "tags.csv", as_tags(pool), with_counts)
    write_text(folder / "unlabeled.txt", "".join(f"{r['file_name']}\n" for r in pool.records))
