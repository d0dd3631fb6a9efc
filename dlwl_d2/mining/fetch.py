"""The ``fetch`` stage: the pool's images in shards, and those with a chosen class's tag."""

import heapq
import shutil
from collections import Counter
from collections.abc import Iterator
from itertools import batched
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lowshot_d2.data import load_tags
from lowshot_d2.errors import InputError, listing
from lowshot_d2.files import read_json, write_json

from . import pool
from .download import download
from .pool import Row
from .vocabulary import load_vocabulary, normalised
from .workspace import (
    Workspace,
    batched_by_key,
    fingerprint,
    read_rows,
    read_table,
    write_rows,
)

CANDIDATE = pa.schema([*pool.IMAGE, ("category_id", pa.int64()), ("tag", pa.string())])
"""An image that may show a class. ``tag`` is the tag that says so; "" for a neighbour."""

PLACEHOLDER_REPEATS = 3  # a server that gives the same bytes for this many photos has none of them
JOIN_ROWS = 200_000


def pool_shards(work: Workspace) -> dict[str, int]:
    """The name of each `pool.IMAGE` table in ``shards/pool``, and its length."""
    return read_json(work.path / "pool.json")


class _Tagged:
    """For each class, the tagged images with the lowest hashes: an unbiased, repeatable sample."""

    def __init__(self, most: int) -> None:
        self.most, self.seen = most, Counter[int]()
        self._heaps: dict[int, list[tuple[int, int, Row]]] = {}

    def add(self, row: Row, category: int, tag: str) -> None:
        self.seen[category] += 1
        rank = -int(fingerprint(row["key"]), 16), -self.seen[category]
        heap = self._heaps.setdefault(category, [])
        push = heapq.heappush if len(heap) < self.most else heapq.heappushpop
        push(heap, (*rank, {**row, "category_id": category, "tag": tag}))

    def rows(self) -> list[Row]:
        rows = (row for heap in self._heaps.values() for *_, row in heap)
        return sorted(rows, key=itemgetter("key", "category_id"))


def run(work: Workspace) -> dict[str, int]:
    settings = work.settings
    if not (settings.pool or settings.base_url or settings.tags):
        raise InputError("There are no images. Give --pool, or --base-url to download tagged ones.")
    matches = read_table(work.table("tags"), ["key", "category_id", "tag"])
    meanings = load_vocabulary(settings).chosen_meanings()
    tagged, shards = _Tagged(settings.max_tagged), {}
    absent = matches

    def take_in(rows: Iterator[Row]) -> None:
        nonlocal absent
        batches = batched_by_key(rows, itemgetter("key"), settings.shard_size)
        for group in batched(batches, JOIN_ROWS // settings.shard_size + 1):
            for batch in group:
                name = (
                    f"{fingerprint([[row[c] for c in pool.IMAGE.names] for row in batch])}.parquet"
                )
                if not (path := work.path / "shards" / "pool" / name).exists():
                    write_rows(path, batch, pool.IMAGE)
                shards[name] = len(batch)
            by_key = {row["key"]: row for batch in group for row in batch}
            is_here = pc.is_in(absent["key"], pa.array(by_key, pa.string()))
            for match in absent.filter(is_here).to_pylist():
                tagged.add(by_key[match["key"]], match["category_id"], match["tag"])
            absent = absent.filter(pc.invert(is_here))
            for row in by_key.values():
                for tag in sorted(set(map(normalised, row.get("tags", ())))):
                    for category in meanings.get(tag, ()):
                        tagged.add(row, category, tag)

    # Folders and servers can change unseen, so their shards last only until this stage has ended.
    attempt = work.state.get("fetch", {}).get("runs", 0)
    take_in(_local_images(work, attempt))
    if settings.base_url:
        take_in(_downloads(work, _wanted(absent, tagged.seen, settings.max_tagged), attempt))
    if not shards:
        reasons = listing([f"{count:,} {reason}" for reason, count in work.skipped.items()])
        raise InputError(f"No image was found. Check --pool and --base-url.{reasons}")
    write_json(work.path / "pool.json", shards)
    kept = write_rows(work.table("fetch"), tagged.rows(), CANDIDATE)
    for kind in ("folders", "downloads"):
        shutil.rmtree(work.path / "shards" / kind, ignore_errors=True)
    return {
        "pool images": sum(shards.values()),
        "tagged candidates": kept,
        "matches not fetched": len(absent),
    }


def _local_images(work: Workspace, attempt: int) -> Iterator[Row]:
    settings = work.settings
    given: dict[Path, list[str]] = {}
    if settings.tags:
        dataset = load_tags(settings.tags)
        for record in dataset.records:
            names = [dataset.classes[c] for c in record["pos_category_ids"]]
            given.setdefault(Path(record["file_name"]).resolve(), []).extend(names)
    pieces = pool.pieces(settings.pool)
    folders = batched_by_key([p for p in pieces if "deep" in p], itemgetter("path"), 8)
    tasks: dict[str, list[dict[str, Any]]] = {
        "folders": [{"pieces": batch, "attempt": attempt} for batch in folders],
        "archives": [{"pieces": [piece]} for piece in pieces if "stamp" in piece],
    }
    for kind in filter(tasks.get, tasks):
        for shard in work.shards(kind, pool.list_images, tasks[kind], own_folder=str(work.path)):
            for row in read_rows(shard):
                if given:
                    row["tags"] += given.pop(Path(pool.place_of(row)).resolve(), [])
                if row["size"] > settings.max_mb * 1e6:
                    work.skip([("larger than --max-mb", pool.place_of(row))])
                else:
                    yield row
    for file, tags in given.items():  # tagged files outside --pool belong to it too
        if file.is_file():
            yield {**pool.file_row(file), "tags": tags}
        else:
            work.skip([("not found", str(file))])


def _wanted(absent: pa.Table, have: Counter[int], most: int) -> list[str]:
    """The keys to download, so that no class gets more than `most` tagged photos."""
    ordered = absent.sort_by([("category_id", "ascending"), ("key", "ascending")])
    keys, start = set(), 0
    for entry in ordered["category_id"].value_counts().to_pylist():
        room = max(most - have[entry["values"]], 0)
        keys.update(ordered["key"][start : start + min(room, entry["counts"])].to_pylist())
        start += entry["counts"]
    return sorted(keys)


def _downloads(work: Workspace, keys: list[str], attempt: int) -> Iterator[Row]:
    settings = work.settings
    if not settings.base_url.startswith(("http://", "https://")):
        raise InputError(f"--base-url {settings.base_url} must start with http:// or https://.")
    source = {"base_url": settings.base_url, "max_bytes": int(settings.max_mb * 1e6)}
    tasks = [{"keys": b, **source, "attempt": attempt} for b in batched_by_key(keys, str, 128)]
    manner: dict[str, Any] = {"connections": settings.connections, "timeout": settings.timeout}
    shards, reached = [], 0
    for shard in work.shards(
        "downloads", download, tasks, folder=work.path / "downloads", **manner
    ):
        shards.append(shard)
        reached += len(read_table(shard, ["key"]))
        if not reached and work.skipped["no answer in time"]:
            shutil.rmtree(shard.parent, ignore_errors=True)
            raise InputError(
                f"{settings.base_url} does not answer. Check it, then repeat the command."
            )
    repeats = Counter(row["digest"] for shard in shards for row in read_rows(shard))
    for row in (row for shard in shards for row in read_rows(shard)):
        if repeats[row["digest"]] >= PLACEHOLDER_REPEATS:
            work.skip([("placeholder", row["key"])])
        else:
            yield row
