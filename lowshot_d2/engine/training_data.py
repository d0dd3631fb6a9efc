"""All the data of one run: read, checked, numbered alike and kept apart."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from detectron2.config import CfgNode

from ..data import Dataset, Record, check_images, load_boxes, load_images, load_tags
from ..data.dataset import ClassIndex, classes_of, set_tags
from ..errors import InputError
from ..evaluation.metrics import class_positions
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

    @property
    def all_records(self) -> list[Record]:
        """Those that training reads most often come first."""
        return [*self.boxed, *self.tagged, *self.unlabeled, *(self.val.records if self.val else [])]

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
        tags = [record.get("pos_category_ids"), record.get("pos_counts")]
        digest.update(json.dumps([record["digest"], boxes, tags]).encode())
    return digest.hexdigest()[:24]


def checked(dataset: Dataset) -> Dataset:
    """`check_images`, telling the user what was repaired."""
    dataset = check_images(dataset)
    for note, count in dataset.notes.items():
        say(f"{dataset.source}: {count:,} {note}")
    return dataset


def load_training_data(cfg: CfgNode) -> TrainingData:
    sources = cfg.DATASETS
    images = Path(sources.IMAGES) if sources.IMAGES else None
    if not sources.TRAIN:
        raise InputError("There is no boxed data. Give --boxes, or DATASETS.TRAIN.")
    if len(sources.TEST) > 1:
        raise InputError("DATASETS.TEST names several sets. Give one; `lowshot eval` scores more.")

    def read(names: Sequence[str], load: Callable[[str], Dataset]) -> list[Dataset]:
        return [checked(load(name)) for name in names]

    boxed_sets = read(sources.TRAIN, lambda name: load_boxes(name, images))
    classes = ClassIndex(name for dataset in boxed_sets for name in dataset.classes).names
    boxed = [r for dataset in boxed_sets for r in dataset.with_classes(classes).records]
    tag_sets = read(sources.TAGS, lambda name: load_tags(name, classes, images))
    tagged = _merge_copies([r for dataset in tag_sets for r in dataset.records])
    pools = read(sources.UNLABELED, lambda name: load_images(name, images))
    unlabeled = list({r["digest"]: r for dataset in pools for r in dataset.records}.values())
    val = next(iter(read(sources.TEST, lambda name: load_boxes(name, images))), None)

    if val:
        class_positions(val, classes)
        boxed = _without(boxed, val.records, "boxed images that are in the validation set")
        tagged = _without(tagged, val.records, "tagged images that are in the validation set")
        unlabeled = _without(
            unlabeled, val.records, "unlabelled images that are in the validation set"
        )
    if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        boxed = [record for record in boxed if classes_of(record)]
    if not any(not a["iscrowd"] for record in boxed for a in record["annotations"]):
        raise InputError(
            f"{', '.join(sources.TRAIN)} leaves no box to train on. "
            "Give boxed images that are not also in the validation set."
        )
    tagged = _without(tagged, boxed, "tagged images that are also boxed")
    unlabeled = _without(unlabeled, [*boxed, *tagged], "unlabelled images that also have labels")

    first = boxed_sets[0]
    own_ids = first.category_ids if first.classes == classes else []
    say(
        f"{len(classes):,} classes; {len(boxed):,} boxed, {len(tagged):,} tagged and "
        f"{len(unlabeled):,} unlabelled images; {len(val.records) if val else 0:,} for validation"
    )
    ids = own_ids or list(range(1, len(classes) + 1))
    return TrainingData(classes, ids, boxed, tagged, unlabeled, val)


def _without(records: list[Record], others: Sequence[Record], what: str) -> list[Record]:
    taken = {record["digest"] for record in others}
    kept = [record for record in records if record["digest"] not in taken]
    if len(kept) < len(records):
        say(f"Left out {len(records) - len(kept):,} {what}")
    return kept


def _merge_copies(records: Sequence[Record]) -> list[Record]:
    """One record for each photo. A photo copied into two class folders has both tags."""
    merged: dict[str, Record] = {}
    for record in records:
        first = merged.setdefault(record["digest"], dict(record))
        counts: dict[int, int] = {}
        for source in (first, record):
            for c, n in zip(source["pos_category_ids"], source["pos_counts"], strict=True):
                counts[c] = max(n, counts.get(c, 0))
        set_tags(first, counts)
    return list(merged.values())
