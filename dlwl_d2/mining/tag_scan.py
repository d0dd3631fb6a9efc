"""The ``tags`` stage: the photos whose user tags name a chosen class."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import batched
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
BLOCKS_IN_A_GROUP = 32
_COMMA = ord(",")
_LOWER_CASE = bytes(range(256)).lower()
_PUNCTUATION = bytes(b for b in range(128) if not (chr(b).isalnum() or chr(b) in ",%\t"))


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
    matcher = TagMatcher(tags.to_pylist())

    def hits(rows: Any) -> tuple[pa.Table, np.ndarray, np.ndarray]:
        row, which = matcher(rows["usertags"].chunk(0))
        distinct, position = np.unique(row, return_inverse=True)
        return rows.take(distinct), position, which

    def matches(group: tuple[tuple[pa.Table, np.ndarray, np.ndarray], ...]) -> pa.Table:
        """A row for each photo and class, with the first tag that names the class."""
        tables, positions, found = zip(*group, strict=True)
        starts = np.cumsum([0, *map(len, tables[:-1])])
        row = np.concatenate([own + start for own, start in zip(positions, starts, strict=True)])
        meant = classes.take(which := np.concatenate(found))
        pair = pc.list_parent_indices(meant).to_numpy()
        row, which, category = row[pair], which[pair], meant.flatten().to_numpy()
        photos, kept = metadata.describe(pa.concat_tables(tables).combine_chunks(), skipped)
        is_photo = kept.to_numpy().astype(bool)
        order = np.lexsort((which, category, row))
        is_first = np.diff(np.c_[row, category][order], axis=0, prepend=-1).any(1)
        own = order[is_first & is_photo[row[order]]]
        photos = photos.take((is_photo.cumsum() - 1)[row[own]])
        photos = photos.add_column(2, "category_id", pa.array(category[own], pa.int64()))
        return photos.add_column(3, "tag", tags.take(which[own]))

    blocks = map(hits, metadata.read_part(part, skipped, sharers))
    write_table(out, map(matches, batched(blocks, BLOCKS_IN_A_GROUP)), SCHEMA)
    return skipped


class TagMatcher:
    """Finds normalised tags in form-encoded cells, which it handles as one text."""

    def __init__(self, wanted: list[str]) -> None:
        self.positions = {tag: n for n, tag in enumerate(wanted)}
        self.terminated = pa.array([f"{tag},".encode() for tag in wanted], pa.binary())
        self.decoded = lru_cache(1 << 17)(self._decoded)

    def _decoded(self, tag: bytes) -> int:
        return self.positions.get(normalised(unquote_to_bytes(tag).decode(errors="replace")), -1)

    def __call__(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """For each match, its row and its position in `wanted`. Each cell must end with a tab."""
        text = cells.buffers()[2].to_pybytes() if len(cells) else b""
        text = text.translate(_LOWER_CASE, _PUNCTUATION)
        data = np.frombuffer(text, np.int8)
        marks = np.flatnonzero(data <= _COMMA)  # tags' ends, escapes, and bytes outside ASCII
        kinds = data[marks]
        is_end = (kinds == _COMMA) | (kinds == metadata.TAB)
        ends = marks[is_end]
        offsets = np.append(0, ends + 1).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text.replace(b"\t", b","))]
        tags = pa.Array.from_buffers(pa.binary(), len(ends), buffers)
        which = pc.index_in(tags, self.terminated).fill_null(-1).to_numpy().copy()
        # Only the few tags that are not plain need Python.
        odd = np.searchsorted(ends, marks[~is_end])
        odd = odd[np.diff(odd, prepend=-1) > 0]
        coded = tags.take(odd).dictionary_encode()
        decoded = np.fromiter(map(self.decoded, coded.dictionary.to_numpy(False)), np.int32)
        which[odd] = decoded[coded.indices.to_numpy()]
        hits = np.flatnonzero(which >= 0)
        return np.searchsorted(marks[kinds == metadata.TAB], ends[hits]), which[hits]
