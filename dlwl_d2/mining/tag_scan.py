"""The ``tags`` stage: the photos whose user tags name a chosen class."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowshot_d2.errors import listing
from lowshot_d2.files import write_text
from lowshot_d2.progress import say

from . import metadata
from .vocabulary import load_vocabulary, normalised
from .workspace import Skipped, Workspace, read_batches, write_table

SCHEMA = metadata.PHOTO.insert(2, pa.field("category_id", pa.int64())).insert(
    3, pa.field("tag", pa.string())
)


def run(work: Workspace) -> dict[str, int]:
    vocabulary, parts = load_vocabulary(work.settings), metadata.parts(work.settings.metadata)
    meanings = vocabulary.meanings()
    # A tag that names one class alone comes first, so that a photo's row shows it if it has one.
    ranked = sorted(vocabulary.chosen_meanings().items(), key=lambda e: (len(meanings[e[0]]), e[0]))
    tasks = [{"part": part, "meanings": ranked} for part in parts]
    found: Counter[int] = Counter()

    def counted() -> Iterator[pa.Table]:
        for shard in work.shards("tags", scan, tasks, sharers=min(len(parts), work.slots)):
            for table in read_batches(shard):
                counts = table["category_id"].value_counts().flatten()
                found.update(dict(zip(*(c.to_pylist() for c in counts), strict=True)))
                yield table

    rows = write_table(work.table("tags"), counted(), SCHEMA)
    unmatched = [vocabulary.name(c) for c in vocabulary.chosen if not found[c]] if parts else []
    path = work.path / "unmatched_classes.txt"
    write_text(path, "".join(f"{name}\n" for name in unmatched))
    if unmatched:
        say(f"No tag names these {len(unmatched):,} classes (see {path}):{listing(unmatched)}")
    return {"matches": rows, "classes without a match": len(unmatched)}


def scan(
    out: Path, part: dict[str, Any], meanings: list[tuple[str, list[int]]], sharers: int
) -> Skipped:
    skipped: Skipped = []
    tags = pa.array([tag for tag, _ in meanings], pa.string())
    classes = pa.array([ids for _, ids in meanings], pa.list_(pa.int64()))

    def matches(rows: pa.Table) -> pa.Table:
        row, which = matching_tags(rows["usertags"].combine_chunks(), tags)
        meant = classes.take(which)
        pair = pc.list_parent_indices(meant).to_numpy()
        row, which, category = row[pair], which[pair], meant.flatten().to_numpy()
        order = np.lexsort((which, category, row))
        is_first = np.diff(np.c_[row, category][order], axis=0, prepend=-1).any(1)
        row, which, category = (values[order[is_first]] for values in (row, which, category))
        distinct, position = np.unique(row, return_inverse=True)
        photos, kept = metadata.describe(rows.take(distinct), skipped)
        is_photo = kept.to_numpy().astype(bool)
        own = is_photo[position]
        photos = photos.take((is_photo.cumsum() - 1)[position[own]])
        photos = photos.add_column(2, "category_id", pa.array(category[own], pa.int64()))
        return photos.add_column(3, "tag", tags.take(which[own]))

    write_table(out, map(matches, metadata.read_part(part, skipped, sharers)), SCHEMA)
    return skipped


def matching_tags(cells: pa.Array, wanted: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """For each match: its row among the form-encoded `cells`, and its position in `wanted`."""
    lists = pc.split_pattern(pc.replace_substring(pc.ascii_lower(cells), "+", ""), ",")
    tags = lists.flatten()
    which = pc.index_in(tags, wanted).fill_null(-1).to_numpy().copy()
    # Only tags with escapes or punctuation need Python, and each of those only once.
    odd = pc.indices_nonzero(
        pc.and_not(pc.binary_length(tags).cast(pa.bool_()), pc.ascii_is_alnum(tags))
    )
    coded = tags.take(odd).cast(pa.binary()).dictionary_encode()
    plain = pa.array([_decoded(tag) for tag in coded.dictionary.to_pylist()], pa.string())
    which[odd.to_numpy()] = pc.index_in(plain, wanted).fill_null(-1).take(coded.indices).to_numpy()
    hits = np.flatnonzero(which >= 0)
    return np.searchsorted(lists.offsets.to_numpy(), hits, side="right") - 1, which[hits]


@lru_cache(1 << 17)
def _decoded(tag: bytes) -> str:
    return normalised(unquote_to_bytes(tag).decode(errors="replace"))
