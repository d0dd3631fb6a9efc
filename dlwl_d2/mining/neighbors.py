"""The ``neighbors`` stage: the pool images nearest to each query."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lowshot_d2.files import read_json

from . import search
from .fetch import CANDIDATE, pool_shards
from .search import Shard
from .workspace import Workspace, read_table, write_table

MOST = 1000
POOL_SHARE = 0.005  # in a small pool, 1,000 neighbours would be every image


def run(work: Workspace) -> dict[str, int]:
    names, shards = read_json(work.path / "embeddings.json"), pool_shards(work)
    total, k = sum(shards.values()), work.settings.neighbors
    k = min(max(round(POOL_SHARE * total), 5) if k < 0 else k, MOST, total)
    pairs = np.zeros((0, 2), np.int64)
    if names["queries"]:
        vectors = list(zip(names["vectors"], shards.values(), strict=True))
        scores, ids = nearest(work, vectors, names["queries"], k)
        classes = np.broadcast_to(np.array(names["classes"])[:, None], ids.shape)
        is_image = (ids >= 0) & (scores != 0)  # an unreadable image's vector is zero
        pairs = np.unique(np.c_[ids[is_image], classes[is_image]], axis=0)

    def candidates() -> Iterator[pa.Table]:
        start = 0
        for name, length in shards.items():
            own = pairs[slice(*np.searchsorted(pairs[:, 0], [start, start + length]))]
            if len(own):
                images = read_table(work.path / "shards" / "pool" / name).take(own[:, 0] - start)
                columns = [*images.columns, own[:, 1], [""] * len(own)]
                yield pa.table(columns, schema=CANDIDATE)
            start += length

    found = write_table(work.table("neighbors"), candidates(), CANDIDATE)
    return {"neighbours a query": k, "candidates": found}


def nearest(
    work: Workspace, vectors: Sequence[Shard], queries: list[str], k: int
) -> tuple[np.ndarray, np.ndarray]:
    """(Q, k) scores, and positions among all the vectors."""
    settings, folder = work.settings, work.path / "shards"
    # The groups depend on the pool alone, so that any number of workers gives the same result.
    total = sum(length for _, length in vectors)
    groups = list(search.grouped(vectors, min(max(total // 8, search.BLOCK), 4 * search.BLOCK)))
    indexes = [""] * len(groups)
    if settings.index:
        task = {"shards": vectors, "factory": settings.index}
        (trained,) = work.shards("quantiser", search.train_index, [task], ".faiss", folder=folder)
        tasks = [{"shards": group, "trained": trained.name} for group in groups]
        indexes = [
            p.name for p in work.shards("index", search.fill_index, tasks, ".faiss", folder=folder)
        ]
    common: dict[str, Any] = {
        "queries": queries,
        "k": k,
        "nprobe": settings.nprobe if settings.index else 0,
    }
    tasks = [
        {"shards": g, "index": index, **common} for g, index in zip(groups, indexes, strict=True)
    ]
    best = None
    for path, group in zip(
        work.shards("search", search.search, tasks, ".npz", folder=folder), groups, strict=True
    ):
        with np.load(path) as found:
            scores, ids = found["scores"], found["ids"]
        best = best or search.Best(len(ids), k)
        best.add(scores, ids, sum(length for _, length in group))
    assert best, "a pool has at least one shard"
    return best.result()
