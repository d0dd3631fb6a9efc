"""Image-level tags: a CSV file, or a folder with one sub-folder a class."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..classes import UNKNOWN_CLASS_REMEDY, ClassIndex
from ..errors import InputError
from ..files import read_text, write_text
from .dataset import Dataset, new_record, set_tags, usable
from .images import images_under, locate

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@]")
_UPLOAD = re.compile(r"^/data/upload/\d+/")  # where Label Studio's server kept an image
ONE_HOT_FILE = "_classes.csv"  # Roboflow's table, with a column of 0 and 1 for each class
MOST_SUGGESTIONS = 100  # finding the nearest class name is slow

# What spreadsheets' users and labelling tools call each column, best first.
_COLUMNS = {
    "image": ("image", "filename", "file_name", "file", "path"),
    "tag": ("tag", "choice", "label", "class"),
    "count": ("count",),
}


class _Collector:
    """Tags by image. With `classes`, any other tag is a problem, reported once for each name."""

    def __init__(self, path: Path, classes: Sequence[str] | None) -> None:
        self.path, self.index, self.is_closed = path, ClassIndex(classes or ()), bool(classes)
        self.tagged: dict[Path, dict[int, int]] = {}
        self.unknown: dict[str, str] = {}
        self.notes: Counter[str] = Counter()

    def add(self, image: Path, tag: str, count: int, place: str) -> None:
        category = self.index.find(tag) if self.is_closed else self.index.add(tag)
        if category is None:
            self.unknown.setdefault(tag, place)
            return
        counts = self.tagged.setdefault(image, {})
        if count and counts.get(category, 0) not in (0, count):
            raise InputError(
                f"{self.path}, {place}: an earlier row gives this image and tag the count "
                f"{counts[category]}, this one {count}. Keep one of them."
            )
        counts[category] = count or counts.get(category, 0)

    def dataset(self) -> Dataset:
        records = []
        for number, file in enumerate(sorted(self.tagged), 1):  # the rows' order must not matter
            records.append(new_record(file, number))
            set_tags(records[-1], self.tagged[file])
        problems = [
            f"{place}: {self.index.describe_unknown(tag) if n < MOST_SUGGESTIONS else repr(tag)}"
            for n, (tag, place) in enumerate(self.unknown.items())
        ]
        dataset = Dataset(str(self.path), records, self.index.names, notes=self.notes)
        return usable(dataset, problems, "tags", UNKNOWN_CLASS_REMEDY)


def read_tag_csv(
    path: Path, classes: Sequence[str] | None = None, images: Path | None = None
) -> Dataset:
    """Read ``image,tag[,count]`` rows, or the tables that Label Studio and Roboflow export."""
    tags, folders = _Collector(path, classes), [images or path.parent]
    for line, row in _rows(path):
        place = f"{path}, line {line}"
        if not row["image"]:
            raise InputError(f"{place}: there is no image. Name it on every row.")
        count = _count(row.get("count", ""), place)
        if not row["tag"]:
            tags.notes["rows without a tag passed over"] += 1
        elif count == 0:
            tags.notes["rows with a count of 0 passed over"] += 1
        else:
            image = locate(_UPLOAD.sub("", row["image"]), folders)
            for tag in _choices(row["tag"], place):
                tags.add(image, tag, count or 0, f"line {line}")
    return tags.dataset()


def read_tag_folder(path: Path, classes: Sequence[str] | None = None) -> Dataset:
    tags = _Collector(path, classes)
    for file in images_under(path.resolve()):
        name, *rest = file.relative_to(path.resolve()).parts
        if rest:
            tags.add(file, name, 0, f"folder {name}")
        else:
            tags.notes["images outside the class folders passed over"] += 1
    return tags.dataset()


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


def _choices(cell: str, place: str) -> list[str]:
    """Label Studio puts several tags into one cell, as JSON."""
    if not cell.startswith('{"choices"'):
        return [cell]
    try:
        return [str(choice) for choice in json.loads(cell)["choices"]]
    except (ValueError, TypeError):
        raise InputError(f"{place}: {cell!r} is not a list of choices. Export it again.") from None


def _columns(row: list[str]) -> dict[str, int]:
    """Where a header row has each column that it names."""
    header = [cell.strip().lower() for cell in row]
    named = {key: [name for name in names if name in header] for key, names in _COLUMNS.items()}
    return {key: header.index(names[0]) for key, names in named.items() if names}


def _is_header(row: list[str], path: Path) -> bool:
    return "image" in (columns := _columns(row)) and (
        "tag" in columns or (path.name == ONE_HOT_FILE and len(row) > 1)
    )


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and named cells of each row below the header, whatever the separator."""
    text = read_text(path)
    try:
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            header = next((row for row in reader if _is_header(row, path)), None)
            if header:
                break
        else:
            raise InputError(
                f"{path} has no header row. Start it with 'image,tag' or 'image,tag,count', "
                "then give one row for each image and tag."
            )
        columns, names = _columns(header), [cell.strip().lower() for cell in header]
        if any(names.count(names[i]) > 1 for i in columns.values()):
            raise InputError(
                f"{path}, line {reader.line_num}: a column name is repeated. "
                "Give one row for each image and tag."
            )
        named = max(i for i, name in enumerate(names) if name) + 1
        for row in reader:
            cells = [_as_text(cell.strip()) for cell in row] + [""] * len(names)
            if not any(cells) or [cell.lower() for cell in cells[: len(names)]] == names:
                continue
            if any(cells[named:]):
                raise InputError(
                    f"{path}, line {reader.line_num}: there are more cells than column names. "
                    f"Give one row for each image and tag, and quote names that hold {delimiter!r}."
                )
            if "tag" in columns:
                yield reader.line_num, {name: cells[i] for name, i in columns.items()}
            else:
                shown = [name for name, cell in zip(header, cells, strict=False) if cell == "1"]
                for tag in shown or [""]:
                    yield reader.line_num, {"image": cells[columns["image"]], "tag": tag}
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as CSV.") from None


def _as_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _count(cell: str, place: str) -> int | None:
    if not cell:
        return None
    # 1.500 and 1,000 mean different numbers in different countries.
    is_plain = re.fullmatch(r"\d{1,6}([.,]0{1,2})?|\d([.,]\d+)?[eE]\+?0*[0-5]", cell)
    count = float(cell.replace(",", ".")) if is_plain else 0.5
    if not count.is_integer():
        raise InputError(
            f"{place}: the count {cell!r} is not a whole number. "
            "Write plain digits, or leave it empty if it is not known."
        )
    return int(count)
