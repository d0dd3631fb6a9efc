"""The three kinds of input, each given as a path or as a name in detectron2's catalogs."""

import glob
from collections.abc import Sequence
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from ..errors import InputError, listing
from ..files import read_text
from .builtin import resolved
from .coco import read_coco
from .dataset import Dataset, Record, clean_boxes, new_annotation, new_record, set_tags
from .images import images_under, is_image, locate
from .tags import read_tag_csv, read_tag_folder
from .voc import is_voc_folder, is_voc_list, read_voc
from .yolo import is_yolo, read_yolo

Source = str | Path


def load_boxes(source: Source, images: Path | None = None, split: str = "train") -> Dataset:
    """DATA: COCO or LVIS JSON, a VOC image-set list or folder, or a YOLO ``data.yaml`` or folder.

    Args:
        split: "train" or "val", for a ``data.yaml``, which names both.
    """
    if (source := resolved(source)) in DatasetCatalog:
        return _from_catalog(str(source), "annotations")
    path = _existing(source)
    if path.suffix.lower() == ".json":
        return _not_empty(read_coco(path, images))
    if is_voc_list(path) or is_voc_folder(path):
        return _not_empty(read_voc(path, images))
    if is_yolo(path):
        return _not_empty(read_yolo(path, split))
    inside = sorted([*path.glob("*.json"), *path.glob("annotations/*.json")])
    raise InputError(
        f"{path} is not boxed data. Give a COCO JSON file, a VOC image-set list "
        "(ImageSets/Main/train.txt) or folder, or a YOLO data.yaml or split folder."
        + (f" It holds:{listing(inside)}" if inside else "")
    )


def load_tags(
    source: Source, classes: Sequence[str] | None = None, images: Path | None = None
) -> Dataset:
    """TAGS: a CSV file, a folder of class folders, or COCO JSON with ``pos_category_ids``."""
    if (source := resolved(source)) in DatasetCatalog:
        dataset = _from_catalog(str(source), "pos_category_ids")
    elif (path := _existing(source)).is_dir():
        dataset = read_tag_folder(path, classes)
    elif path.suffix.lower() == ".json":
        dataset = read_coco(path, images, labels="tags")
    else:
        dataset = read_tag_csv(path, classes, images)
    return _not_empty(dataset.with_classes(classes) if classes else dataset)


def load_images(source: Source, images: Path | None = None, split: str = "train") -> Dataset:
    """IMAGES: an image, a folder, a glob, a text list of paths, or DATA without its labels."""
    if (source := resolved(source)) in DatasetCatalog:
        return _from_catalog(str(source), None)
    path = Path(source).expanduser()
    if not path.exists() and glob.has_magic(str(path)):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = sorted(filter(is_image, matches))
    elif _existing(path).suffix.lower() == ".json":
        return _not_empty(read_coco(path, images, labels="none"))
    elif is_voc_list(path) or ((path / "JPEGImages").is_dir() and is_voc_folder(path)):
        return _not_empty(read_voc(path, images, with_boxes=False))
    elif (path.is_file() or (path / "labels").is_dir()) and is_yolo(path, needs_names=True):
        return _not_empty(read_yolo(path, split, with_boxes=False))
    elif path.is_dir():
        files = images_under(path)
    elif is_image(path):
        files = [path]
    else:
        lines = (line.strip().strip('"') for line in read_text(path).splitlines())
        files = [locate(line, [images or path.parent]) for line in lines if line]
    records = [new_record(file.absolute(), n) for n, file in enumerate(dict.fromkeys(files), 1)]
    return _not_empty(Dataset(str(source), records))


def register(name: str, dataset: Dataset) -> None:
    """Put data into detectron2's catalogs, as in ``register("pool", load_tags("tags.csv"))``."""
    DatasetCatalog.register(name, lambda: dataset.records)
    metadata = MetadataCatalog.get(name).set(thing_classes=dataset.classes, metric=dataset.metric)
    if dataset.category_ids:
        ids = {category_id: i for i, category_id in enumerate(dataset.category_ids)}
        metadata.set(thing_dataset_id_to_contiguous_id=ids)


def _existing(source: Source) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    return path


def _not_empty(dataset: Dataset) -> Dataset:
    if not dataset.records:
        raise InputError(f"{dataset.source} holds no images. Check that it is the right one.")
    return dataset


def _from_catalog(name: str, labels: str | None) -> Dataset:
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
            record["annotations"] = [_catalog_annotation(a) for a in entry["annotations"]]
            clean_boxes(record, dataset.notes)
        elif labels:
            counts = entry.get("pos_counts") or [0] * len(entry[labels])
            set_tags(record, dict(zip(entry[labels], counts, strict=True)))
        dataset.records.append(record)
    return _not_empty(dataset)


def _catalog_annotation(entry: Record) -> Record:
    box = BoxMode.convert(list(entry["bbox"]), entry["bbox_mode"], BoxMode.XYXY_ABS)
    flags = entry.get("iscrowd", False), entry.get("difficult", False)
    area = {"area": entry["area"]} if "area" in entry else {}
    return {**new_annotation(box, entry["category_id"], *flags), **area}
