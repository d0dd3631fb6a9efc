"""The three kinds of input, each given as a path or as a name in detectron2's catalogs."""

import glob
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, listing
from ..files import read_text
from .builtin import resolved
from .coco import read_coco
from .dataset import Dataset, new_record
from .images import images_under, is_image, locate
from .tags import read_tag_csv, read_tag_folder
from .voc import is_voc_folder, is_voc_list, read_voc
from .yolo import is_yolo, read_yolo

Source = str | Path
DETECTRON2_NAME = re.compile(r"(ade20k|cityscapes|coco|keypoints|lvis|voc)_[\w.-]+(?<!\.json)")


def load_boxes(source: Source, images: Path | None = None, split: str = "train") -> Dataset:
    """DATA: COCO or LVIS JSON, a VOC image-set list or folder, or a YOLO ``data.yaml`` or folder.

    Args:
        split: "train" or "val", for a ``data.yaml``, which names both.
    """
    if named := _from_catalog(source := resolved(source), "annotations"):
        return named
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
    if named := _from_catalog(source := resolved(source), "pos_category_ids"):
        dataset = named
    elif (path := _existing(source)).is_dir():
        dataset = read_tag_folder(path, classes)
    elif path.suffix.lower() == ".json":
        dataset = read_coco(path, images, labels="tags")
    else:
        dataset = read_tag_csv(path, classes, images)
    return _not_empty(dataset.with_classes(classes) if classes else dataset)


def load_images(source: Source, images: Path | None = None, split: str = "train") -> Dataset:
    """IMAGES: an image, a folder, a glob, a text list of paths, or DATA without its labels."""
    if named := _from_catalog(source := resolved(source), None):
        return named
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


def _existing(source: Source) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    return path


def _not_empty(dataset: Dataset) -> Dataset:
    if not dataset.records:
        raise InputError(f"{dataset.source} holds no images. Check that it is the right one.")
    return dataset


def _from_catalog(source: Source, labels: str | None) -> Dataset | None:
    # Loading the catalogs loads PyTorch. Until then, they can hold only detectron2's own names.
    may_be_name = "detectron2.data" in sys.modules or DETECTRON2_NAME.fullmatch(str(source))
    if not may_be_name and Path(source).expanduser().exists():
        return None
    from .catalog import is_registered, read_catalog

    is_name = isinstance(source, str) and is_registered(source)
    return _not_empty(read_catalog(str(source), labels)) if is_name else None
