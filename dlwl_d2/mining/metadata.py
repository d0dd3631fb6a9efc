"""YFCC100M's metadata, in any of its forms, as Arrow tables of the columns that mining needs."""

import codecs
import gzip
import hashlib
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

import indexed_bzip2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowshot_d2.errors import InputError

from .workers import cores, read_ahead
from .workspace import Skipped, stamp

COLUMNS_23 = (
    *("photoid", "uid", "unickname", "datetaken", "dateuploaded", "capturedevice", "title"),
    *("description", "usertags", "machinetags", "longitude", "latitude", "accuracy", "pageurl"),
    *("downloadurl", "licensename", "licenseurl", "serverid", "farmid", "secret"),
    *("secretoriginal", "ext", "marker"),
)
COLUMNS = {23: COLUMNS_23, 25: ("line", "photoid", "hash", *COLUMNS_23[1:])}
CREDITS = {
    "downloadurl": "source_url",
    "pageurl": "page_url",
    "unickname": "author",
    "licensename": "license_name",
    "licenseurl": "license_url",
}
NEEDED = ["photoid", "usertags", "marker", *CREDITS]
PHOTO = pa.schema(
    [("photo_id", pa.int64()), ("key", pa.string()), *((n, pa.string()) for n in CREDITS.values())]
)

PART_BYTES = 256 << 20
BLOCK_BYTES = 8 << 20
TAB, NEWLINE = b"\t\n"
_UNPADDED = [f"{byte:x}" for byte in range(256)]


def image_key(url: bytes) -> str:
    """The MD5 of a photo's ``downloadurl``, with each byte written without its leading zero."""
    return "".join([_UNPADDED[byte] for byte in hashlib.md5(url, usedforsecurity=False).digest()])


def image_keys(urls: pa.ChunkedArray) -> pa.Array:
    return pa.array(map(image_key, urls.cast(pa.binary()).to_pylist()), pa.string(), size=len(urls))


def describe(rows: pa.Table, skipped: Skipped) -> tuple[pa.Table, pa.ChunkedArray]:
    """The rows that are photos as a `PHOTO` table, and which rows those are."""
    is_valid = pc.and_(
        pc.ascii_is_decimal(rows["photoid"]), pc.less(pc.binary_length(rows["photoid"]), 19)
    )
    is_photo = pc.invert(pc.starts_with(rows["marker"], "1"))  # a carriage return may follow
    for reason, is_fine in [("no photo id", is_valid), ("video", is_photo)]:
        skipped += [(reason, name) for name in _texts(rows["photoid"].filter(pc.invert(is_fine)))]
    kept = pc.and_(is_valid, is_photo)
    rows = rows.filter(kept)
    credits = {name: _valid(rows[column]) for column, name in CREDITS.items()}
    authors = credits["author"].combine_chunks().dictionary_encode()
    names = pa.array([unquote_plus(name) for name in authors.dictionary.to_pylist()], pa.string())
    credits["author"] = names.take(authors.indices)
    columns = {"photo_id": rows["photoid"].cast(pa.int64()), "key": image_keys(rows["downloadurl"])}
    return pa.table(columns | credits, PHOTO), kept


def _texts(column: pa.ChunkedArray) -> list[str]:
    return [value.decode(errors="replace") for value in column.cast(pa.binary()).to_pylist()]


def _valid(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text is not checked for UTF-8 while scanning, so one bad byte spoils only its own cell."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return pa.chunked_array([_texts(column)], pa.string())
    return column


def parts(files: Sequence[str]) -> list[dict[str, Any]]:
    """Pieces that `read_part` can read independently. A compressed file is one piece."""
    pieces = []
    for file in dict.fromkeys(files):
        kind, size = _kind(file), Path(file).stat().st_size
        if not size:
            raise InputError(f"{file} is empty. Download it again.")
        first, last = _row_ids(file) if kind == "sqlite" else (0, size)
        count = 1 if kind in ("bz2", "gz") else max(-(-size // PART_BYTES), min(size >> 24, 8), 1)
        bounds = [first + (last - first) * n // count for n in range(count + 1)]
        pieces += [{"file": file, "stamp": stamp(file), "span": span} for span in pairwise(bounds)]
    return pieces


def read_part(
    part: dict[str, Any], skipped: Skipped, sharers: int = 1
) -> Iterator["pa.Table | Lines"]:
    """Tables of the `NEEDED` columns, as text. Each cell of ``usertags`` ends with a tab.

    Args:
        sharers: how many parts are read at once on this machine, which share its cores.
    """
    file, (start, end) = part["file"], part["span"]
    try:
        if _kind(file) == "sqlite":
            yield from _read_database(file, start, end)
            return
        names = None
        with _blocks(file, start, end, max(cores() // sharers, 1)) as blocks:
            for block in blocks:
                names = names or _column_names(file, block)
                yield _parse(block, names, file, skipped)
    except (
        EOFError,
        RuntimeError,
        ValueError,
        zlib.error,
        gzip.BadGzipFile,
        sqlite3.Error,
    ) as error:
        raise InputError(f"{file} is damaged or cut short ({error}). Download it again.") from None


def _kind(file: str) -> str:
    with Path(file).open("rb") as stream:
        start = stream.read(16)
    kinds = {b"BZh": "bz2", b"\x1f\x8b": "gz", b"SQLite format 3": "sqlite"}
    return next((kind for magic, kind in kinds.items() if start.startswith(magic)), "plain")


@contextmanager
def _blocks(file: str, start: int, end: int, threads: int) -> Iterator[Iterator[bytes]]:
    """Whole lines, several megabytes at a time: those that start between two offsets."""
    kind = _kind(file)

    def read(stream: Any) -> Iterator[bytes]:
        if start:
            stream.seek(start - 1)
            stream.readline(BLOCK_BYTES)
        while kind != "plain" or stream.tell() < end:
            size = min(BLOCK_BYTES, end - stream.tell()) if kind == "plain" else BLOCK_BYTES
            if not (block := stream.read(size)):
                break
            yield block if block.endswith(b"\n") else block + stream.readline(BLOCK_BYTES)

    if kind == "bz2":
        opened = indexed_bzip2.open(file, parallelization=threads)
    else:
        opened = gzip.open(file) if kind == "gz" else Path(file).open("rb")  # noqa: SIM115
    with opened as stream, read_ahead(read(stream), 0 if kind == "plain" else 2) as blocks:
        yield blocks


def _column_names(file: str, block: bytes) -> Sequence[str]:
    counts = [line.count(b"\t") + 1 for line in block[: 1 << 20].splitlines()[:100]]
    usual = max(COLUMNS, key=counts.count)
    if usual not in counts:
        raise InputError(
            f"{file} has rows of {max(counts)} tab-separated columns, where YFCC100M has 23 or 25. "
            "Give its yfcc100m_dataset files as they were published."
        )
    return COLUMNS[usual]


class Lines:
    """Tab-separated rows, read like an Arrow table. Only the cells that are asked for are copied,
    which is several times as fast as a CSV parser.

    Args:
        ends: (rows, columns) the position of the tab or newline after each cell.
    """

    def __init__(self, text: bytes, names: Sequence[str], ends: np.ndarray) -> None:
        self.text, self.names, self.ends = pa.py_buffer(text), names, ends

    def _cells(self, name: str, rows: np.ndarray) -> pa.Array:
        ends, index = self.ends.ravel(), rows * len(self.names) + self.names.index(name)
        starts = np.where(index > 0, ends[index - 1] + 1, 0)
        spans = np.stack([starts, ends[index] + (name == "usertags")], 1)
        offsets = pa.py_buffer(np.append(spans, self.text.size).astype(np.int32))
        cells_and_gaps = pa.StringArray.from_buffers(spans.size, offsets, self.text)
        return cells_and_gaps.take(np.arange(0, spans.size, 2))

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array([self._cells(name, np.arange(len(self.ends)))])

    def take(self, rows: np.ndarray) -> pa.Table:
        """`rows` must be ascending."""
        return pa.table({name: self._cells(name, rows) for name in NEEDED})


def _parse(block: bytes, names: Sequence[str], file: str, skipped: Skipped) -> Lines:
    block = block.removeprefix(codecs.BOM_UTF8)
    data = np.frombuffer(block, np.uint8)
    ends = np.flatnonzero(data <= NEWLINE)
    kinds = data[ends]
    if (kinds < TAB).any():
        ends, kinds = ends[kinds >= TAB], kinds[kinds >= TAB]
    rows, extra = divmod(len(ends), len(names))
    is_regular = not extra and (kinds[len(names) - 1 :: len(names)] == NEWLINE).all()
    if is_regular and np.count_nonzero(kinds == NEWLINE) == rows and block[-1:] in b"\n":
        return Lines(block, names, ends.reshape(rows, len(names)))
    whole = []
    for line in filter(bytes.strip, block.split(b"\n")):
        if line.count(b"\t") + 1 == len(names):
            whole.append(line + b"\n")
        else:
            start = line[:60].decode(errors="replace")
            skipped.append((f"not {len(names)} columns", f"{file}: {start}"))
    return _parse(b"".join(whole), names, file, skipped)


def _connect(file: str) -> "closing[sqlite3.Connection]":
    connection = sqlite3.connect(f"{Path(file).absolute().as_uri()}?mode=ro", uri=True)
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.text_factory = bytes
    return closing(connection)


def _row_ids(file: str) -> tuple[int, int]:
    try:
        with _connect(file) as database:
            first, last = (
                database.execute(f"SELECT {end}(rowid) FROM yfcc100m_dataset").fetchone()[0] or 0
                for end in ("min", "max")
            )
    except sqlite3.Error as error:
        raise InputError(f"{file}: {error}. Give YFCC100M's yfcc100m_dataset.sql.") from None
    return first, last + 1


def _read_database(file: str, start: int, end: int) -> Iterator[pa.Table]:
    texts = {name: f"CAST(ifnull({name}, '') AS TEXT)" for name in NEEDED}
    texts["usertags"] = f"replace({texts['usertags']}, char(9), '') || char(9)"
    cells = ", ".join(texts.values())
    query = f"SELECT {cells} FROM yfcc100m_dataset WHERE rowid >= ? AND rowid < ? ORDER BY rowid"
    with _connect(file) as database:
        cursor = database.execute(query, (start, end))
        while rows := cursor.fetchmany(20_000):
            columns = zip(*rows, strict=True)
            yield pa.table([pa.array(c, pa.binary()).view(pa.string()) for c in columns], NEEDED)
