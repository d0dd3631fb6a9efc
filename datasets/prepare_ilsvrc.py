#!/usr/bin/env python
"""Write ILSVRC2013/train.json and val.json, in COCO's format, from the XML files beside them."""

from pathlib import Path

from lowshot_d2.classes import ClassIndex
from lowshot_d2.data import Dataset, Record
from lowshot_d2.data.builtin import datasets_root
from lowshot_d2.data.coco import coco_document
from lowshot_d2.data.images import shown_size
from lowshot_d2.data.voc import read_voc
from lowshot_d2.errors import InputError, exit_on_user_error
from lowshot_d2.files import write_json


def read_split(root: Path, split: str, classes: list[str] | None) -> Dataset:
    labels, images = root / f"ILSVRC2013_DET_bbox_{split}", root / f"ILSVRC2013_DET_{split}"
    folders = sorted({xml.parent for xml in labels.rglob("*.xml")})
    if not folders:
        raise InputError(f"{labels} holds no XML files. See datasets/README.md.")
    parts = [read_voc(folder, images / folder.relative_to(labels)) for folder in folders]
    classes = classes or sorted({name for part in parts for name in part.classes})
    index, records = ClassIndex(classes), []
    for part in parts:
        for record in part.records:
            known = [(a, index.find(part.classes[a["category_id"]])) for a in record["annotations"]]
            record["annotations"] = [{**a, "category_id": c} for a, c in known if c is not None]
            records.append(at_true_size(record))
    return Dataset(split, records, classes)


def at_true_size(record: Record) -> Record:
    """Boxes refer to the size in the XML file, which need not be the image's."""
    width, height = shown_size(Path(record["file_name"]))
    scale = [width / (record["width"] or width), height / (record["height"] or height)] * 2
    boxes = [
        {**a, "bbox": [v * s for v, s in zip(a["bbox"], scale, strict=True)]}
        for a in record["annotations"]
    ]
    return {**record, "width": width, "height": height, "annotations": boxes}


if __name__ == "__main__":
    with exit_on_user_error():
        root = datasets_root() / "ILSVRC2013"
        val = read_split(root, "val", None)  # its 200 WordNet ids are the classes
        write_json(root / "val.json", coco_document(val))
        write_json(root / "train.json", coco_document(read_split(root, "train", val.classes)))
