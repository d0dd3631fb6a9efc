"""PASCAL VOC: one XML file an image, and optional image-set lists."""

import math
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from ..classes import ClassIndex
from ..errors import InputError
from ..files import read_text
from .dataset import Dataset, Record, clean_boxes, new_annotation, new_record, usable
from .images import images_under, locate


def is_voc_list(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and path.absolute().parent.parent.name == "ImageSets"


def is_voc_folder(path: Path) -> bool:
    return any(_xml_files(path)) or any(_xml_files(path / "Annotations"))


def _xml_files(folder: Path) -> list[Path]:
    return sorted(p for p in folder.glob("*.[xX][mM][lL]") if not p.name.startswith("."))


def read_voc(path: Path, images: Path | None = None, with_boxes: bool = True) -> Dataset:
    """Read an image-set list, a VOC folder, or a folder of images with their XML files beside them.

    Classes are numbered in alphabetical order. No image has to be on disk.
    """
    root = path.absolute() if path.is_dir() else path.absolute().parents[2]
    if root.name == "Annotations":
        root = root.parent
    labels = root / "Annotations" if (root / "Annotations").is_dir() else root
    folder = images or next((p for n in ("JPEGImages", "images") if (p := root / n).is_dir()), root)
    folder = folder.resolve()
    files: dict[str, list[Path]] = {}
    for file in images_under(folder):
        files.setdefault(file.relative_to(folder).with_suffix("").as_posix(), []).append(file)
    xmls = {xml.stem: xml for xml in _xml_files(labels)}

    index = ClassIndex()
    notes: Counter[str] = Counter()
    records, problems = [], []
    for name in xmls if path.is_dir() else _listed_names(path, xmls):
        if len(files.get(name, ())) > 1:
            raise InputError(f"{folder} has several images named {name}. Keep the labelled one.")
        record = new_record(files[name][0] if name in files else folder / f"{name}.jpg", name)
        if with_boxes:
            try:
                record = _with_boxes(record, xmls.get(name, labels / f"{name}.xml"), index)
            except InputError as error:
                problems.append(str(error))
                continue
            clean_boxes(record, notes)
        records.append(record)
    dataset = Dataset(str(path), records, index.names, metric="voc07", notes=notes)
    if "VOC2012" in root.parts:
        dataset.metric = "voc12"
    dataset = dataset.with_classes(sorted(index.names, key=ClassIndex.key))
    return usable(dataset, problems, "XML files", "Mend them, or leave those images out.")


def _listed_names(path: Path, known: dict[str, Path]) -> list[str]:
    names = []
    for line in filter(None, map(str.strip, read_text(path).splitlines())):
        name, _, flag = line.rpartition(" ")
        # VOC's per-class lists follow each name with -1, 0 or 1.
        names.append(
            name.strip() if name and flag in ("-1", "0", "1") and line not in known else line
        )
    return list(dict.fromkeys(names))


def _with_boxes(record: Record, xml: Path, index: ClassIndex) -> Record:
    place = "its XML"
    try:
        data = xml.read_bytes()
        if not data.strip():
            return {**record, "annotations": []}
        tree = ElementTree.fromstring(data)
        place = "<size>"
        size = [float((tree.findtext(f"size/{k}") or "").strip() or 0) for k in ("height", "width")]
        file = Path(record["file_name"])
        if not file.exists() and (given := tree.findtext("filename")):
            other = locate(given, [file.parent])
            file = other if other.exists() else file
        record = {**new_record(file, record["image_id"], *size), "annotations": []}
        for number, element in enumerate(tree.findall("object"), 1):
            place = f"object {number}"
            x0, y0, x1, y1 = box = [
                float(_text(element, f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax")
            ]
            if not all(map(math.isfinite, box)):
                raise ValueError(f"{box} is not a box")
            if x1 > x0 and y1 > y0:  # 1-based and inclusive; a mere click stays without area
                box = [x0 - 1, y0 - 1, x1, y1]
            difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
            category = index.add(_text(element, "name"))
            record["annotations"].append(new_annotation(box, category, difficult=difficult))
    except FileNotFoundError:
        raise InputError(f"{xml}: not found") from None
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
        raise InputError(f"{xml}, {place}: {error}") from None
    return record


def _text(element: ElementTree.Element, path: str) -> str:
    text = (element.findtext(path) or "").strip()
    if not text:
        raise ValueError(f"<{path}> is missing")
    return text
