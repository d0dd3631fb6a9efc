"""YOLO: one text file an image, with a class number and a box in fractions of it on each line."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from ..classes import ClassIndex
from ..errors import InputError
from ..files import read_text
from .dataset import Dataset, Record, clean_boxes, new_annotation, new_record, usable
from .images import images_under, locate, shown_size

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")


def is_yolo(path: Path, needs_names: bool = False) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in (".yaml", ".yml")
    images = _images_folder(path)
    return (_labels_folder(images) != images and not needs_names) or bool(_names_file(path))


def read_yolo(path: Path, split: str = "train", with_boxes: bool = True) -> Dataset:
    """Read a split's folder, or the `split` ("train" or "val") that a ``data.yaml`` names."""
    path = path.resolve()
    names_file = _names_file(path) if path.is_dir() else path
    if names_file is None:
        raise InputError(
            f"{path} has YOLO labels but no class names. Put data.yaml or classes.txt beside it."
        )
    names = _read_names(names_file)
    if path.is_dir() and not (names_file.parent == path and _has_splits(names_file)):
        sources = [_images_folder(path)]
    else:
        sources = _split_sources(names_file, split)
    files = list(dict.fromkeys(file for source in sources for file in _images_of(source)))
    index = ClassIndex()
    classes = {number: index.add(name) for number, name in names.items()}
    ids = {position: number for number, position in reversed(classes.items())}
    dataset = Dataset(str(path), [], index.names, [ids[c] for c in range(len(ids))])
    if not with_boxes:
        return dataset.with_records(new_record(file, n) for n, file in enumerate(files, 1))

    labels = [_labels_folder(file.parent) / f"{file.stem}.txt" for file in files]
    present = [label.is_file() for label in labels]
    # YOLO takes an image without a label file for background. Where that is most of them, the
    # labelling is unfinished, and they would teach that its objects are background.
    unfinished = 2 * sum(present) < len(files)
    problems = _orphans([source for source in sources if source.is_dir()], set(labels))
    for number, (file, label, is_there) in enumerate(zip(files, labels, present, strict=True), 1):
        if not is_there:
            outcome = "left out as not yet labelled" if unfinished else "taken as background"
            dataset.notes[f"images without a label file {outcome}"] += 1
        if is_there or not unfinished:
            try:
                lines = read_text(label).splitlines() if is_there else []
                dataset.records.append(_record(file, number, label, lines, classes, dataset.notes))
            except InputError as error:
                problems.append(str(error))
    return usable(dataset, problems, "label files", "Mend or remove them.")


def _images_folder(folder: Path) -> Path:
    if folder.name == "labels":
        return folder.with_name("images")
    inner = (folder / name for name in ("images", "obj_train_data"))
    return next((path for path in inner if path.is_dir()), folder)


def _labels_folder(images: Path) -> Path:
    """YOLO's rule: the last "images" in the path becomes "labels". Else they lie side by side."""
    parts = list(images.parts)
    if "images" in parts:
        parts[-1 - parts[::-1].index("images")] = "labels"
    return Path(*parts) if Path(*parts).is_dir() else images


def _names_file(folder: Path) -> Path | None:
    """Class names in a split's folder, with its labels, or as far up as ROOT/images/SPLIT needs."""
    labels = _labels_folder(_images_folder(folder))
    if not any(labels.rglob("*.txt")):
        return None
    places = [folder, labels, *folder.absolute().parents[:2]]
    return next((p for place in places for n in NAME_FILES if (p := place / n).is_file()), None)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:  # BaseLoader makes only strings, so the classes "no" and "007" keep their names
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    return content if isinstance(content, dict) else {}


def _has_splits(path: Path) -> bool:
    return path.suffix in (".yaml", ".yml") and "train" in _read_yaml(path)


def _read_names(path: Path) -> dict[int, str]:
    if path.name in ("classes.txt", "obj.names"):
        return {n: line for n, line in enumerate(read_text(path).splitlines()) if line.strip()}
    names = _read_yaml(path).get("names")
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        raise InputError(f"{path} has no list of class names. Add one, as in `names: [cat, dog]`.")
    return dict(sorted((int(number), name) for number, name in names.items()))


def _split_sources(path: Path, split: str) -> list[Path]:
    content = _read_yaml(path)
    entries = content.get(split) or (split == "val" and content.get("valid"))
    entries = entries if isinstance(entries, list) else [entries]
    if not all(isinstance(entry, str) and entry for entry in entries):
        raise InputError(f"{path} names no {split!r} images. Add them, or give a split's folder.")
    root = content.get("path")
    roots = [path.parent / root.replace("\\", "/")] if isinstance(root, str) else []
    sources = []
    for entry in (entry.replace("\\", "/") for entry in entries):
        # Roboflow writes ../train/images for a folder that lies beside the file.
        ways = [top / way for way in (entry.removeprefix("../"), entry) for top in roots]
        ways += [path.parent / entry.removeprefix("../"), path.parent / entry]
        source = next((way for way in ways if way.exists()), None)
        if source is None:
            raise InputError(f"{path}, {split!r}: {ways[0]} does not exist. Correct the path.")
        sources.append(_images_folder(source.resolve()))
    return sources


def _images_of(source: Path) -> list[Path]:
    if source.is_dir():
        return images_under(source)
    lines = filter(None, map(str.strip, read_text(source).splitlines()))
    # CVAT starts each line with "data/", which stands for the list's own folder.
    ways = ([locate(x, [source.parent]) for x in (n, n.removeprefix("data/"))] for n in lines)
    return [first if first.is_file() or not other.is_file() else other for first, other in ways]


def _orphans(folders: list[Path], labels: set[Path]) -> list[str]:
    """Label files without an image, in the folders that hold nothing but labels."""
    apart = [own for folder in folders if (own := _labels_folder(folder)) != folder]
    return [
        f"{file}: its image is missing"
        for folder in apart
        for file in sorted(folder.rglob("*.txt"))
        if file not in labels and file.name not in NAME_FILES and not file.name.startswith(".")
    ]


def _record(
    file: Path,
    number: int,
    label: Path,
    lines: list[str],
    classes: dict[int, int],
    notes: Counter[str],
) -> Record:
    width, height = shown_size(file)
    record = {**new_record(file, number, height, width), "annotations": []}
    for line, words in enumerate(map(str.split, lines), 1):
        if words:
            try:
                category, (x0, y0, x1, y1) = _parse(words, classes)
            except ValueError as error:
                raise InputError(f"{label}, line {line}: {error}") from None
            box = [x0 * width, y0 * height, x1 * width, y1 * height]
            record["annotations"].append(new_annotation(box, category))
    clean_boxes(record, notes)
    return record


def _parse(words: list[str], classes: dict[int, int]) -> tuple[int, list[float]]:
    """``class x y w h``, perhaps with a score after it, or ``class`` and a polygon's corners."""
    number, *values = (float(word.replace(",", ".")) for word in words)
    if number not in classes:
        raise ValueError(f"there is no class {words[0]}; they are numbered from 0")
    if len(values) < 4 or (len(values) > 5 and len(values) % 2):
        raise ValueError("expected `class x y width height`")
    if not all(math.isfinite(value) and abs(value) < 2 for value in values):
        raise ValueError("coordinates must be fractions of the image's size, not pixels")
    if len(values) > 5:
        xs, ys = values[::2], values[1::2]
        return classes[int(number)], [min(xs), min(ys), max(xs), max(ys)]
    x, y, w, h = values[:4]
    return classes[int(number)], [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
