"""The ``embed`` stage: a vector for each pool image, and for each box of a chosen class."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lowshot_d2.data.images import read_image
from lowshot_d2.engine.training_data import checked
from lowshot_d2.files import write_json

from . import pool
from .boxed import load_boxed
from .embedding import SIDE, load_embedder, write_vectors
from .fetch import pool_shards
from .vocabulary import load_vocabulary
from .workspace import Skipped, Workspace, batched_by_key, read_rows

MOST_QUERIES = 100  # for each class; a rare one has fewer


def run(work: Workspace) -> dict[str, int]:
    settings = work.settings
    queries = _queries(work) if settings.neighbors else []
    tasks = [
        {"crops": [crop for crop, _ in batch], "embedder": settings.embedder}
        for batch in batched_by_key(queries, lambda query: query[0]["digest"], 64)
    ]
    names = {"queries": [p.name for p in work.shards("queries", embed_crops, tasks, ".npy")]}
    shards = pool_shards(work) if queries else {}
    tasks = [{"shard": shard, "embedder": settings.embedder} for shard in shards]
    folder = work.path / "shards" / "pool"
    names["vectors"] = [
        p.name for p in work.shards("vectors", embed_shard, tasks, ".npy", folder=folder)
    ]
    write_json(work.path / "embeddings.json", {**names, "classes": [c for _, c in queries]})
    return {"queries": len(queries), "pool images": sum(shards.values()) - work.skipped.total()}


def expanded(box: list[float], context: float, width: int, height: int) -> list[float]:
    """A box grown on each side by `context` times its size, within the image."""
    corners = np.reshape(box, (2, 2))
    margin = context * (corners[1] - corners[0])
    return (corners + np.stack([-margin, margin])).clip(0, [width, height]).ravel().tolist()


def _queries(work: Workspace) -> list[tuple[dict[str, Any], int]]:
    """Each crop to search with, and its category."""
    vocabulary, boxed = load_vocabulary(work.settings), load_boxed(work.settings)
    positions = vocabulary.positions_in(boxed.classes)
    chosen = {positions[c]: c for c in vocabulary.chosen if c in positions}
    taken: Counter[int] = Counter()
    records = []
    for record in boxed.records:
        wanted = []
        for a in record["annotations"]:
            is_clear = a["category_id"] in chosen and not (a["iscrowd"] or a["difficult"])
            if is_clear and taken[a["category_id"]] < MOST_QUERIES:
                taken[a["category_id"]] += 1
                wanted.append(a)
        if wanted:
            records.append({**record, "annotations": wanted})
    return [
        (
            {
                "file_name": r["file_name"],
                "digest": r["digest"],
                "box": expanded(a["bbox"], work.settings.context, r["width"], r["height"]),
            },
            chosen[a["category_id"]],
        )
        for r in checked(boxed.with_records(records)).records
        for a in r["annotations"]
    ]


def embed_crops(out: Path, crops: list[dict[str, Any]], embedder: str) -> Skipped:
    def cut() -> Iterator[Image.Image]:
        for file_name, own in groupby(crops, itemgetter("file_name")):
            image = Image.fromarray(read_image({"file_name": file_name}))
            for crop in own:
                yield image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, tuple(crop["box"]))

    write_vectors(out, load_embedder(embedder)(cut()))
    return []


def embed_shard(out: Path, shard: str, embedder: str, folder: Path) -> Skipped:
    """One row for each of the shard's; zeros for an image that cannot be read."""
    skipped: Skipped = []
    decode = partial(pool.decode, size=(SIDE, SIDE))
    images = (pool.attempt(row, decode, skipped) for row in read_rows(folder / shard))
    write_vectors(out, load_embedder(embedder)(images))
    return skipped
