"""Image-level tags: a CSV file, or a folder with one sub-folder a class."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import InputError
from ..files import read_text, write_text
from .dataset import ClassIndex, Dataset, new_record, set_tags
from .images import images_under, locate

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@]")


def read_tag_csv(
    path: Path, classes: Sequence[str] | None = None, images: Path | None = None
) -> Dataset:
    """Read ``image,tag[,count]`` rows. With `classes`, any other tag is an error."""
    index = ClassIndex(classes or ())
    tagged: dict[Path, dict[int, int]] = {}
    notes: Counter[str] = Counter()
    folders = [images] if images else [path.parent]
    for line, row in _rows(path):
        place = f"{path}, line {line}"
        if not row["image"]:
            raise InputError(f"{place}: there is no image. Name it on every row.")
        if not row["tag"]:
            notes["rows without a tag passed over"] += 1
            continue
        category = index.require(row["tag"], place) if classes else index.add(row["tag"])
        count = _count(row.get("count", ""), place)
        if count == 0:
            notes["rows with a count of 0 passed over"] += 1
            continue
        counts = tagged.setdefault(locate(row["image"], folders), {})
        if count and counts.get(category, 0) not in (0, count):
            raise InputError(
                f"{place}: an earlier row gives this image and tag the count {counts[category]}, "
                f"this one {count}. Keep one of them."
            )
        counts[category] = count or counts.get(category, 0)
    return _dataset(path, tagged, index, notes)


def read_tag_folder(path: Path, classes: Sequence[str] | None = None) -> Dataset:
    index = ClassIndex(classes or ())
    tagged = {}
    notes: Counter[str] = Counter()
    for file in images_under(path.resolve()):
        name, *rest = file.relative_to(path.resolve()).parts
        if rest:
            tagged[file] = {index.require(name, str(path)) if classes else index.add(name): 0}
        else:
            notes["images outside the class folders passed over"] += 1
    return _dataset(path, tagged, index, notes)


def write_tag_csv(path: Path, dataset: Dataset, with_counts: bool) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = 3 if with_counts else 2
    writer.writerow(["image", "tag", "count"][:columns])
    for record in dataset.records:
        for category, count in zip(record["pos_category_ids"], record["pos_counts"], strict=True):
            cells = [record["file_name"], dataset.classes[category], str(count or "")][:columns]
            writer.writerow(["'" + cell if _FORMULA.match(cell) else cell for cell in cells])
    write_text(path, text.getvalue())


def _dataset(
    path: Path, tagged: dict[Path, dict[int, int]], index: ClassIndex, notes: Counter[str]
) -> Dataset:
    records = []
    for number, file in enumerate(sorted(tagged), 1):  # sorted: the order of rows must not matter
        records.append(new_record(file, number))
        set_tags(records[-1], tagged[file])
    return Dataset(str(path), records, index.names, notes=notes)


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and named cells of each row below the header, whatever the separator."""
    text = read_text(path)
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            headers = ([cell.strip().lower() for cell in row] for row in reader)
            header = next((row for row in headers if {"image", "tag"} <= set(row)), None)
            if header:
                break
        else:
            raise InputError(
                f"{path} has no header row. Start it with 'image,tag' or 'image,tag,count', "
                "then give one row for each image and tag."
            )
        columns = {name: header.index(name) for name in ("image", "tag", "count") if name in header}
        if any(header.count(name) > 1 for name in columns):
            raise InputError(
                f"{path}, line {reader.line_num}: a column name is repeated. "
                "Give one row for each image and tag."
            )
        named = max(i for i, name in enumerate(header) if name) + 1
        for row in reader:
            cells = [_as_text(cell.strip()) for cell in row] + [""] * len(header)
            if not any(cells) or [cell.lower() for cell in cells[: len(header)]] == header:
                continue
            if any(cells[named:]):
                raise InputError(
                    f"{path}, line {reader.line_num}: there are more cells than column names. "
                    f"Give one row for each image and tag, and quote names that hold {delimiter!r}."
                )
            yield reader.line_num, {name: cells[i] for name, i in columns.items()}
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as CSV.") from None


def _as_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _count(cell: str, place: str) -> int | None:
    if not cell:
        return None
    match = re.fullmatch(r"(\d{1,6})([.,]0{1,2})?", cell)
    if not match:
        raise InputError(
            f"{place}: the count {cell!r} is not a whole number. "
            "Write plain digits, or leave it empty if it is not known."
        )
    return int(match[1])
