"""COCO and LVIS JSON, read and written."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from ..classes import ClassIndex
from ..errors import InputError
from ..files import read_json
from ..structures import Detections
from .dataset import Dataset, Record, clean_boxes, new_annotation, new_record, set_tags
from .images import locate


def read_coco(path: Path, images: Path | None = None, labels: str = "boxes") -> Dataset:
    """Read a COCO or LVIS file. No image has to be on disk.

    Args:
        images: the folder of the images, where the layout is not a standard one.
        labels: what to read: "boxes", "tags" (each image's ``pos_category_ids``) or "none".
    """
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("images"), list):
        raise InputError(f"{path} has no 'images' list. Export the data as COCO JSON.")
    index = ClassIndex()
    positions: dict[str, int] = {}
    category_ids: dict[int, Any] = {}
    frequencies: dict[int, str] = {}
    records: dict[str, Record] = {}
    names: dict[Path, str | None] = {}
    notes: Counter[str] = Counter()
    folders = [images] if images else _image_folders(path)
    place = "categories"
    try:
        headings = _headings(document)
        for number, category in enumerate(document.get("categories") or []):
            place = f"categories[{number}]"
            if id_key(category["id"]) in headings:
                continue
            if category["name"] is None or not str(category["name"]).strip():
                raise ValueError("its name is empty")
            position = index.add(str(category["name"]))
            if positions.setdefault(id_key(category["id"]), position) != position:
                raise ValueError(f"two categories have the id {category['id']!r}")
            category_ids.setdefault(position, category["id"])
            frequencies.setdefault(position, category.get("frequency"))

        is_lvis = set(frequencies.values()) <= {"r", "c", "f"} and all(
            "neg_category_ids" in image for image in document["images"]
        )
        for number, image in enumerate(document["images"]):
            place = f"images[{number}]"
            size = float(image.get("height") or 0), float(image.get("width") or 0)
            file = _image_path(image, folders)
            if names.setdefault(file, image.get("file_name")) != image.get("file_name"):
                raise ValueError(f"it and {names[file]!r} would both be {file}")
            record = new_record(file, image["id"], *size)
            if records.setdefault(id_key(image["id"]), record) is not record:
                raise ValueError(f"two images have the id {image['id']!r}")
            if labels == "boxes":
                record["annotations"] = []
                if is_lvis:
                    record["lvis"] = {
                        key: [_lookup(positions, c, "category") for c in image.get(key, ())]
                        for key in ("neg_category_ids", "not_exhaustive_category_ids")
                    }
            elif labels == "tags":
                tags = [_lookup(positions, c, "category") for c in image["pos_category_ids"]]
                set_tags(record, dict.fromkeys(tags, 0))
                if (document.get("info") or {}).get("exhaustively_tagged") is False:
                    record["not_exhaustive"] = True

        place = "the top level"
        for number, entry in enumerate(document["annotations"] if labels == "boxes" else []):
            place = f"annotations[{number}]"
            _lookup(records, entry["image_id"], "image")["annotations"].append(
                _annotation(entry, _lookup(positions, entry["category_id"], "category"))
            )
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path}, {place}: {problem}. Mend it or export it again.") from None
    if labels == "boxes":
        for record in records.values():
            clean_boxes(record, notes)
    ids = list(category_ids.values())
    dataset = Dataset(str(path), list(records.values()), index.names, ids, notes=notes)
    if is_lvis:
        dataset.metric, dataset.frequencies = "lvis", list(frequencies.values())
    return dataset


def id_key(value: Any) -> str:
    """One spelling for the ids 7, 7.0 and "7"."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _headings(document: dict[str, Any]) -> set[str]:
    """Ids of categories that only head others, as Roboflow adds one for the whole project."""
    categories = document.get("categories") or []
    groups = {c.get("supercategory") for c in categories}
    tops = [c for c in categories if c.get("supercategory") == "none" and c["name"] in groups]
    entries = document.get("annotations") or [] if tops else []
    return {id_key(c["id"]) for c in tops} - {id_key(a.get("category_id")) for a in entries}


def _lookup(table: dict[str, Any], key: Any, kind: str) -> Any:
    if id_key(key) not in table:
        raise ValueError(f"no {kind} has the id {key!r}")
    return table[id_key(key)]


def _annotation(entry: dict[str, Any], category: int) -> dict[str, Any]:
    box = [float(v) for v in entry["bbox"] or [0] * 4]
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise ValueError(f"'bbox' must be [x, y, width, height], not {entry['bbox']}")
    x, y, w, h = box
    flags = (bool(int(entry.get(key) or 0)) for key in ("iscrowd", "difficult"))
    annotation = new_annotation([x, y, x + w, y + h], category, *flags)
    if entry.get("area"):
        annotation["area"] = float(entry["area"])
    return annotation


def _image_folders(path: Path) -> list[Path]:
    """Where images lie in the layouts of COCO, LVIS and the common labelling tools."""
    here, above = path.resolve().parent, path.resolve().parent.parent
    split = path.stem.rpartition("_")[2]  # instances_val2017.json -> val2017
    inside = [split, f"images/{split}", "images", "data", "coco", "."]
    found = (top / name for top in (here, above) for name in inside)
    return list(dict.fromkeys([here, *filter(Path.is_dir, found)]))


def _image_path(image: dict[str, Any], folders: list[Path]) -> Path:
    # LVIS has only a coco_url (v1), or also a file_name in COCO 2014's style (v0.5).
    given = [image.get("file_name"), "/".join((image.get("coco_url") or "").split("/")[-2:])]
    names = [name.strip().replace("\\", "/") for name in given if name]
    if not names:
        raise KeyError("file_name")
    # Label Studio records where its server kept an image, and exports it under the bare name.
    if re.match(r"/|\.\./|[A-Za-z]:/|images/\d+/", names[0]):
        names.append(names[0].rpartition("/")[2])
    paths = (locate(name, folders) for name in names)
    return next((path for path in paths if path.is_file()), None) or locate(names[0], folders)


def with_detections(record: Record, found: Detections) -> Record:
    """A record whose boxes are these detections, with their scores."""
    rows = zip(*(values.tolist() for values in found), strict=True)
    boxes = [{**new_annotation(box, c), "score": score} for box, score, c in rows]
    image = {key: value for key, value in record.items() if not key.startswith("pos_")}
    return {**image, "annotations": boxes}


def coco_document(dataset: Dataset, description: str = "") -> dict[str, Any]:
    """A boxed dataset as a COCO dictionary. Annotations keep a ``score`` where they have one."""
    category_ids = dataset.category_ids or list(range(1, len(dataset.classes) + 1))
    # VOC's ids are names, which many COCO readers reject.
    keep_ids = all(isinstance(r["image_id"], int) for r in dataset.records)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, record in enumerate(dataset.records, 1):
        image_id = record["image_id"] if keep_ids else number
        images.append({"id": image_id, **{k: record[k] for k in ("file_name", "width", "height")}})
        for annotation in record["annotations"]:
            x0, y0, x1, y1 = annotation["bbox"]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[annotation["category_id"]],
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": annotation.get("area", (x1 - x0) * (y1 - y0)),
                    "iscrowd": annotation["iscrowd"],
                    "segmentation": [],
                    **{
                        k: annotation[k]
                        for k in ("difficult", "score", "unsure")
                        if annotation.get(k)
                    },
                }
            )
    categories = [{"id": i, "name": n} for i, n in zip(category_ids, dataset.classes, strict=True)]
    info = {"description": description}
    return {"info": info, "images": images, "annotations": annotations, "categories": categories}
