"""Reading a run's sources to the end, whatever is wrong with them, and keeping them apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..classes import ClassIndex
from ..data import Dataset, Record, check_images, load_boxes, load_images, load_tags
from ..data.copies import copies_of
from ..data.dataset import PartlyUsable, classes_of, set_tags
from ..data.split import as_tags, lowshot_classes, sample, split_shots
from ..errors import InputError, listing
from ..evaluation.metrics import class_positions
from .training_data import TrainingData

if TYPE_CHECKING:  # `lowshot check` has no config, and so does not wait for PyTorch
    from detectron2.config import CfgNode


class Survey:
    """The one way in for `lowshot check` and for training.

    Args:
        cfg: for DATASETS.SPLIT and DATALOADER.FILTER_EMPTY_ANNOTATIONS. Without, neither applies.

    Attributes:
        data: all that can be used.
        problems: what must be mended before training.
        notes: what was repaired or left out, each with the files concerned, if it names them.
    """

    def __init__(
        self,
        boxes: Sequence[str],
        tags: Sequence[str],
        pool: Sequence[str],
        test: Sequence[str],
        images: str | Path | None,
        cfg: CfgNode | None = None,
    ) -> None:
        if not (boxes or tags):
            raise InputError("There is no labelled data. Give --boxes or --tags (DATASETS.TRAIN).")
        if len(test) > 1:
            raise InputError(
                "DATASETS.TEST names several sets. Give one; `lowshot eval` does more."
            )
        self.problems: list[InputError] = []
        self.notes: list[tuple[str, list[str]]] = []
        self._images = Path(images) if images else None

        boxed_sets = self._read(boxes, load_boxes)
        classes = ClassIndex(name for dataset in boxed_sets for name in dataset.classes).names
        boxed = [r for dataset in boxed_sets for r in dataset.with_classes(classes).records]
        tag_sets = self._read(tags, partial(load_tags, classes=classes))
        if not boxes:
            classes = sorted(ClassIndex(n for dataset in tag_sets for n in dataset.classes).names)
            tag_sets = [dataset.with_classes(classes) for dataset in tag_sets]
        tagged = [r for dataset in tag_sets for r in dataset.records if classes]
        unlabeled = [r for d in self._read(pool, load_images) for r in d.records]
        lowshot, wants_boxes = [], bool(boxed_sets)
        if cfg:
            unlabeled = sample(unlabeled, cfg.DATASETS.SPLIT.MAX_NOISE, cfg.SEED)
        if cfg and classes and (split := cfg.DATASETS.SPLIT).SHOTS >= 0:
            lowshot = lowshot_classes(classes, split.CLASSES, split.NUM_CLASSES, split.CLASS_SEED)
            boxed, more_tagged, more_unlabeled = _split(cfg, Dataset("", boxed, classes), lowshot)
            tagged, unlabeled = more_tagged + tagged, more_unlabeled + unlabeled
            wants_boxes &= bool(split.SHOTS or lowshot)
        tagged = _merge_copies(tagged)
        unlabeled = list({record["digest"]: record for record in unlabeled}.values())
        val = next(iter(self._read(test, partial(load_boxes, split="val"))), None)

        if val:
            self._compare_classes(val, classes)
            boxed = self._without_validation(boxed, val, "boxed")
            tagged = self._without_validation(tagged, val, "tagged")
            unlabeled = self._without_validation(unlabeled, val, "unlabelled")
        # Labelling tools export the images that nobody has got to yet as images without boxes.
        pooled = {record["digest"] for record in [*tagged, *unlabeled]}
        pending = [not r["annotations"] and r["digest"] in pooled for r in boxed]
        boxed = self._without(boxed, pending, "images without boxes count as the pool's")
        if cfg and cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
            boxed = [record for record in boxed if classes_of(record)]
        if wants_boxes and not any(not a["iscrowd"] for r in boxed for a in r["annotations"]):
            remedy = "Give boxed images that are not also in the validation set."
            names = ", ".join(boxes)
            self.problems.append(InputError(f"{names} leaves no box to train on. {remedy}"))
        tagged = self._without(tagged, _among(tagged, boxed), "tagged images count as boxed")
        labelled = _among(unlabeled, [*boxed, *tagged])
        unlabeled = self._without(unlabeled, labelled, "unlabelled images count as boxed or tagged")

        own_ids = next((d.category_ids for d in boxed_sets[:1] if d.classes == classes), [])
        ids = own_ids or list(range(1, len(classes) + 1))
        self.data = TrainingData(classes, ids, boxed, tagged, unlabeled, val, lowshot)

    @classmethod
    def of(cls, cfg: CfgNode) -> Survey:
        given = cfg.DATASETS
        return cls(given.TRAIN, given.TAGS, given.UNLABELED, given.TEST, given.IMAGES, cfg)

    def note_lines(self, most: int) -> list[str]:
        return [note + listing(files, most) if most else note for note, files in self.notes]

    def _read(self, names: Sequence[str], load: Callable[..., Dataset]) -> list[Dataset]:
        datasets = []
        for name in names:
            try:
                dataset = self._usable(partial(load, name, images=self._images))
                dataset = self._usable(partial(check_images, dataset))
            except InputError as error:
                self.problems.append(error)
                continue
            self.notes += [(line, []) for line in dataset.note_lines()]
            datasets.append(dataset)
        return datasets

    def _usable(self, step: Callable[[], Dataset]) -> Dataset:
        try:
            return step()
        except PartlyUsable as error:
            self.problems.append(error)
            return error.usable

    def _compare_classes(self, val: Dataset, classes: list[str]) -> None:
        try:
            class_positions(val, classes)
        except InputError as error:
            self.problems.append(error)
            return
        index, shown = ClassIndex(classes), set().union(*map(classes_of, val.records))
        new = [val.classes[c] for c in sorted(shown) if index.find(val.classes[c]) is None]
        if new and classes:
            self.notes.append((f"{len(new):,} classes are only in {val.source}, and score 0", new))

    def _without_validation(self, records: list[Record], val: Dataset, kind: str) -> list[Record]:
        copies = [bool(c) for c in copies_of(val.records, records)] if val.records else []
        what = f"{kind} images are also in the validation set, and are left out of training"
        return self._without(records, copies, what)

    def _without(self, records: list[Record], marked: list[bool], what: str) -> list[Record]:
        if not any(marked):
            return records
        files = [r["file_name"] for r, mark in zip(records, marked, strict=True) if mark]
        self.notes.append((f"{len(files):,} {what}", files))
        return [record for record, mark in zip(records, marked, strict=True) if not mark]


def _split(cfg: CfgNode, boxed: Dataset, lowshot: list[str]) -> tuple[list[Record], ...]:
    """The boxed, tagged and unlabelled records that DATASETS.SPLIT makes of `boxed`."""
    split = cfg.DATASETS.SPLIT
    few, rest = split_shots(boxed, split.SHOTS, cfg.SEED, lowshot)
    rest = rest.with_records(sample(rest.records, split.MAX_POOL, cfg.SEED))
    if split.POOL == "nothing":
        return few.records, [], rest.without_labels().records
    return few.records, as_tags(rest, split.POOL == "counts").records, []


def _among(records: Sequence[Record], others: Sequence[Record]) -> list[bool]:
    taken = {record["digest"] for record in others}
    return [record["digest"] in taken for record in records]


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
