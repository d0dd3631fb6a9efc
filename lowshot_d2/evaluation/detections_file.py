"""``detections.json``: a COCO results list whose rows also name their file and class."""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ..classes import ClassIndex
from ..data.coco import id_key
from ..data.dataset import Dataset, Record
from ..errors import InputError
from ..files import atomic_write, read_json
from ..structures import Detections


def write_detections(
    path: Path,
    results: Iterable[tuple[Record, Detections]],
    classes: Sequence[str],
    category_ids: Sequence[Any],
) -> int:
    """Write rows as they come, and return their number."""
    count = 0
    with atomic_write(path) as file:
        file.write(b"[")
        for record, found in results:
            for (x0, y0, x1, y1), score, c in zip(*(v.tolist() for v in found), strict=True):
                row = {
                    "image_id": record["image_id"],
                    "category_id": category_ids[c],
                    "bbox": [round(v, 3) for v in (x0, y0, x1 - x0, y1 - y0)],
                    "score": round(score, 7),
                    "file_name": record["file_name"],
                    "category_name": classes[c],
                }
                file.write((b",\n" if count else b"\n") + json.dumps(row).encode())
                count += 1
        file.write(b"\n]\n")
    return count


def is_detections_file(path: Path) -> bool:
    """Whether a file starts as a results list does, or is empty, so that replacing it is safe."""
    with path.open("rb") as file:
        start = file.read(4096).strip()
    return start.strip(b"[] \r\n") == b"" or (start.startswith(b"[") and b'"score"' in start)


def read_detections(path: Path, truth: Dataset) -> tuple[list[Detections], list[str]]:
    """The detections of each of the truth's records, and the class names that they index.

    Names in a row take precedence over its ids, which mean something only for the data that the
    detections were made from.
    """
    rows = read_json(path)
    if not isinstance(rows, list):
        raise InputError(f"{path} is not a list of detections. Give what `lowshot predict` wrote.")
    images = _ImageIndex(truth.records)
    ids = truth.category_ids or range(1, len(truth.classes) + 1)
    names = {id_key(i): name for i, name in zip(ids, truth.classes, strict=True)}
    index = ClassIndex()
    found: list[list[list[float]]] = [[] for _ in truth.records]
    for number, row in enumerate(rows):
        try:
            x, y, w, h = map(float, row["bbox"])
            values = [x, y, x + w, y + h, float(row["score"])]
            if not all(map(math.isfinite, values)):
                raise ValueError("its box or score is not a number")
            name = row.get("category_name") or names.get(id_key(row["category_id"]))
            if name is None:
                raise ValueError(f"{truth.source} has no category {row['category_id']!r}")
            found[images.find(row)].append([*values, index.add(name)])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(
                f"{path}, row {number}: {problem}. Give detections made from {truth.source}."
            ) from None
    tables = (np.array(rows).reshape(-1, 6) for rows in found)
    return [Detections(t[:, :4], t[:, 4], t[:, 5].astype(int)) for t in tables], index.names


class _ImageIndex:
    def __init__(self, records: Sequence[Record]) -> None:
        self.by_id = {id_key(record["image_id"]): i for i, record in enumerate(records)}
        self.by_path = {record["file_name"]: i for i, record in enumerate(records)}
        self.by_stem: dict[str, list[int]] = {}
        for i, record in enumerate(records):
            self.by_stem.setdefault(_stem(record["file_name"]), []).append(i)

    def find(self, row: dict[str, Any]) -> int:
        name, with_id = row.get("file_name"), self.by_id.get(id_key(row.get("image_id")))
        if name in self.by_path:
            return self.by_path[name]
        # The images may have moved, or not be on this disk at all.
        candidates = self.by_stem.get(_stem(name), []) if name else [with_id]
        position = candidates[0] if len(candidates) == 1 else with_id
        if position is None or position not in candidates:
            raise ValueError(f"the image {name or row['image_id']!r} is not in the boxed data")
        return position


def _stem(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).stem
