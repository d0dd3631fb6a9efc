"""A mining folder: its settings, the state of its stages, and their shards."""

import hashlib
import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from zlib import crc32

import pyarrow as pa
import pyarrow.parquet as pq

from lowshot_d2.errors import InputError
from lowshot_d2.files import FORMAT_VERSION, atomic_write, check_version, read_json, write_json
from lowshot_d2.progress import progress

from .settings import Settings

Skipped = list[tuple[str, str]]
"""The reason why each row or image was skipped, and its name."""

OWN_NAMES = ("shards", "skipped", "images", "downloads", "models", "weak.json", "report.html")


class Workspace:
    """
    Attributes:
        state: by stage, the ``inputs`` that it last ran on, its ``result`` and its ``counts``.
    """

    def __init__(self, path: Path, changes: dict[str, Any], executor: Executor, slots: int) -> None:
        self.path, self.executor, self.slots = path.resolve(), executor, slots
        self._manifest = self.path / "mining.json"
        stored: dict[str, Any] = {"settings": {}, "stages": {}}
        if self._manifest.exists():
            stored = read_json(self._manifest)
            check_version(self._manifest, isinstance(stored, dict) and stored.get("format_version"))
        elif taken := [
            p for p in self.path.glob("*") if p.name in OWN_NAMES or p.suffix == ".parquet"
        ]:
            raise InputError(f"{taken[0]} could be overwritten. Mine into another folder.")
        self.settings = replace(Settings(**stored["settings"]), **changes)
        self.state: dict[str, dict[str, Any]] = stored["stages"]
        self.skipped: Counter[str] = Counter()
        self._skipped_lines: Callable[[bytes], object] = len

    def save(self) -> None:
        content = {"settings": asdict(self.settings), "stages": self.state}
        write_json(self._manifest, {"format_version": FORMAT_VERSION, **content}, indent=1)

    def table(self, stage: str) -> Path:
        return self.path / f"{stage}.parquet"

    def perform[Item](self, stage: str, work: Callable[["Workspace"], Item]) -> Item:
        """Run a stage, and list what it skips in ``skipped/STAGE.jsonl``."""
        self.skipped = Counter()
        with atomic_write(self.path / "skipped" / f"{stage}.jsonl") as file:
            self._skipped_lines = file.write
            return work(self)

    def skip(self, skipped: Iterable[tuple[str, str]]) -> None:
        for reason, name in skipped:
            self.skipped[reason] += 1
            self._skipped_lines(json.dumps({"reason": reason, "name": name}).encode() + b"\n")

    def shards(
        self,
        kind: str,
        work: Callable[..., Skipped],
        tasks: Iterable[dict[str, Any]],
        suffix: str = ".parquet",
        **unkeyed: Any,
    ) -> Iterator[Path]:
        """For each task in order, the file that ``work(path, **task, **unkeyed)`` has written.

        A file is named by a hash of its task, so one that is there is never made again: that is
        how a stage resumes, and how it redoes only what a changed setting affects.

        Args:
            unkeyed: arguments that cannot change the result.
        """
        pending: deque[tuple[Path, Future[None] | None]] = deque()
        total = len(tasks) if isinstance(tasks, list) else None
        with progress(None, kind.capitalize(), "shard", total=total) as bar:

            def finish() -> Path:
                path, future = pending.popleft()
                if future:
                    future.result()
                self.skip(read_json(path.with_suffix(".skipped")))
                bar.update()
                return path

            for task in tasks:
                path = self.path / "shards" / kind / f"{fingerprint(task)}{suffix}"
                is_done = path.exists() and path.with_suffix(".skipped").exists()
                arguments = (_make_shard, work, path, task | unkeyed)
                pending.append((path, None if is_done else self.executor.submit(*arguments)))
                if len(pending) >= 8 * self.slots + 32:
                    yield finish()
            while pending:
                yield finish()


def _make_shard(work: Callable[..., Skipped], path: Path, arguments: dict[str, Any]) -> None:
    write_json(path.with_suffix(".skipped"), work(path, **arguments))


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def stamp(path: str | Path) -> str:
    """What changes when a file does."""
    status = Path(path).stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


def batched_by_key[Item](
    items: Iterable[Item], key: Callable[[Item], str], size: int
) -> Iterator[list[Item]]:
    """Batches of about `size`. Keys decide where they end, so one more item changes one batch."""
    batch: list[Item] = []
    for item in items:
        batch.append(item)
        is_end = crc32(key(item).encode()) % (size - size // 2) == 0 and len(batch) > size // 2
        if is_end or len(batch) >= 2 * size:
            yield batch
            batch = []
    if batch:
        yield batch


def write_table(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> int:
    """Write tables as they come, and return the number of rows."""
    rows = 0
    with atomic_write(path) as file, pq.ParquetWriter(file, schema) as writer:
        for table in filter(len, tables):
            writer.write_table(table)
            rows += len(table)
    return rows


def write_rows(path: Path, rows: Iterable[dict[str, Any]], schema: pa.Schema) -> int:
    return write_table(path, [pa.Table.from_pylist(list(rows), schema)], schema)


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(path).read(columns, use_threads=False)


def read_batches(path: Path) -> Iterator[pa.Table]:
    for batch in pq.ParquetFile(path, pre_buffer=False).iter_batches(32_768, use_threads=False):
        yield pa.Table.from_batches([batch])


def read_rows(path: Path) -> Iterator[dict[str, Any]]:
    for batch in read_batches(path):
        yield from batch.to_pylist()
