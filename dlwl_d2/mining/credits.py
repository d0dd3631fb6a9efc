"""Each photo's Flickr id, source, author and licence."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import metadata, pool
from .pool import Row
from .workspace import Skipped, Workspace, fingerprint, read_batches, read_rows, write_table

_FLICKR_ID = re.compile(r"flickr\.com/(?:photos/[^/]+/(\d+)|(?:[^/]+/)*?(\d+)_[0-9a-f]+[_.])")


def flickr_id(url: str) -> int | None:
    """The photo id in the address of a Flickr page or file."""
    match = _FLICKR_ID.search(url)
    return int(match[1] or match[2]) if match else None


def find_credits(work: Workspace, images: Iterable[Row]) -> dict[str, Row]:
    """A `metadata.PHOTO` row for each key. What no metadata tells is None."""
    credits = {
        row["key"]: dict.fromkeys(metadata.PHOTO.names)
        | {"key": row["key"], "source_url": row["url"] or None, "photo_id": flickr_id(row["url"])}
        for row in images
    }
    unknown = set(filter(pool.YFCC_KEY.fullmatch, credits))

    def take(rows: Iterable[Row]) -> None:
        for row in rows:
            credits[row["key"]] = {name: row[name] for name in metadata.PHOTO.names}
            unknown.discard(row["key"])

    wanted = pa.array(unknown, pa.string())
    for batch in read_batches(work.table("tags")):
        take(batch.filter(pc.is_in(batch["key"], wanted)).to_pylist())
    if unknown and work.settings.metadata:  # neighbours, which the tag scan did not pick out
        keys, parts = sorted(unknown), metadata.parts(work.settings.metadata)
        tasks = [{"part": part, "keys_digest": fingerprint(keys)} for part in parts]
        unkeyed = {"keys": pa.array(keys), "sharers": min(len(parts), work.slots)}
        for shard in work.shards("credits", look_up, tasks, **unkeyed):
            take(read_rows(shard))
    return credits


def look_up(out: Path, part: dict[str, Any], keys: pa.Array, sharers: int, **_: Any) -> Skipped:
    def own(rows: pa.Table) -> pa.Table:
        is_wanted = pc.is_in(metadata.image_keys(rows["downloadurl"]), keys)
        return metadata.describe(rows.take(np.flatnonzero(is_wanted)), [])[0]

    write_table(out, map(own, metadata.read_part(part, [], sharers)), metadata.PHOTO)
    return []  # the tag scan has named the bad rows
