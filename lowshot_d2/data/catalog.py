"""To and from detectron2's catalogs of data sets."""

from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import InputError
from .dataset import Dataset, Record, clean_boxes, new_annotation, new_record, set_tags
from .voc import read_voc


def register(name: str, dataset: Dataset) -> None:
    """Put data into detectron2's catalogs, as in ``register("pool", load_tags("tags.csv"))``."""
    DatasetCatalog.register(name, lambda: dataset.records)
    metadata = MetadataCatalog.get(name).set(thing_classes=dataset.classes, metric=dataset.metric)
    if dataset.category_ids:
        ids = {category_id: i for i, category_id in enumerate(dataset.category_ids)}
        metadata.set(thing_dataset_id_to_contiguous_id=ids)


def is_registered(name: str) -> bool:
    return name in DatasetCatalog


def read_catalog(name: str, labels: str | None) -> Dataset:
    entries, metadata = DatasetCatalog.get(name), MetadataCatalog.get(name)
    ids = metadata.get("thing_dataset_id_to_contiguous_id", {})
    voc_metric = {2007: "voc07", 2012: "voc12"}.get(metadata.get("year"), "coco")
    dataset = Dataset(
        name,
        [],
        list(metadata.get("thing_classes", [])),
        sorted(ids, key=ids.get),
        metadata.get("metric", voc_metric),
    )
    if labels == "annotations" and metadata.get("evaluator_type") == "pascal_voc":
        # detectron2's own VOC records lose the `difficult` flag, which the metric needs.
        listed = Path(metadata.dirname, "ImageSets", "Main", f"{metadata.split}.txt")
        return read_voc(listed).with_classes(dataset.classes)
    for number, entry in enumerate(entries, 1):
        size = entry.get("height", 0), entry.get("width", 0)
        record = new_record(
            Path(entry["file_name"]).absolute(), entry.get("image_id", number), *size
        )
        if labels and labels not in entry:
            raise InputError(f"Data set {name!r}, record {number}: {labels!r} is missing. Add it.")
        if labels == "annotations":
            record["annotations"] = [_annotation(a) for a in entry["annotations"]]
            clean_boxes(record, dataset.notes)
        elif labels:
            counts = entry.get("pos_counts") or [0] * len(entry[labels])
            set_tags(record, dict(zip(entry[labels], counts, strict=True)))
        dataset.records.append(record)
    return dataset


def _annotation(entry: Record) -> Record:
    box = BoxMode.convert(list(entry["bbox"]), entry["bbox_mode"], BoxMode.XYXY_ABS)
    flags = entry.get("iscrowd", False), entry.get("difficult", False)
    area = {"area": entry["area"]} if "area" in entry else {}
    return {**new_annotation(box, entry["category_id"], *flags), **area}
