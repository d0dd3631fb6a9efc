"""The ``dedup`` stage: no copy of a validation photo stays in the set, and no photo twice."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from lowshot_d2.data import load_images
from lowshot_d2.engine.training_data import checked
from lowshot_d2.files import read_json

from . import metadata, pool
from .credits import find_credits, flickr_id
from .embedding import SIDE, read_vectors, write_vectors
from .filtering import KEPT
from .likeness import same_photos, signatures
from .pool import Row
from .settings import Settings
from .workspace import Skipped, Workspace, batched_by_key, read_rows, write_rows

MINED = pa.schema([*KEPT, *(column for column in metadata.PHOTO if column.name != "key")])


def run(work: Workspace) -> dict[str, int]:
    settings = work.settings
    kept = list(read_rows(work.table("filter")))
    images = list({row["key"]: row for row in sorted(kept, key=itemgetter("key"))}.values())
    credits = find_credits(work, images)
    val, val_ids = _validation(settings)
    removed = {
        row["key"]: ("validation photo, by Flickr id", val_ids[photo])
        for row in images
        if (photo := credits[row["key"]]["photo_id"]) in val_ids
    }
    images = [row for row in images if row["key"] not in removed]
    if images:
        own, least = _signatures(work, images), settings.same_above
        for i, j in same_photos(own, _signatures(work, val), least) if val else ():
            removed.setdefault(images[i]["key"], ("validation photo, by its look", val[j]["file"]))
        # Of two copies, the larger stays. A copy of a removed validation photo goes with it.
        rank = [
            (row["key"] not in removed, -row["width"] * row["height"], row["key"]) for row in images
        ]
        for i, j in same_photos(own, own, least):
            if rank[j] < rank[i]:
                removed.setdefault(
                    images[i]["key"], ("copy within the set", pool.place_of(images[j]))
                )
    places = {row["key"]: pool.place_of(row) for row in kept}
    work.skip((reason, f"{places[key]} is {other}") for key, (reason, other) in removed.items())
    rows = (row | credits[row["key"]] for row in kept if row["key"] not in removed)
    return {"validation images": len(val), "kept": write_rows(work.table("dedup"), rows, MINED)}


def _validation(settings: Settings) -> tuple[list[Row], dict[int, str]]:
    """The validation images, and the address of each Flickr id among them."""
    rows, ids = [], {}
    for source in settings.val:
        dataset = load_images(source, Path(settings.images) if settings.images else None, "val")
        rows += [pool.file_row(Path(record["file_name"])) for record in checked(dataset).records]
        for image in read_json(Path(source))["images"] if source.lower().endswith(".json") else ():
            if photo := flickr_id(url := str(image.get("flickr_url"))):
                ids[photo] = url
    return rows, ids


def _signatures(work: Workspace, images: Sequence[Row]) -> np.ndarray:
    places = ({name: row[name] for name in pool.IMAGE.names} for row in images)
    batches = batched_by_key(places, itemgetter("key"), 32)
    tasks = [{"images": batch, "embedder": work.settings.embedder} for batch in batches]
    return read_vectors(list(work.shards("likeness", sign, tasks, ".npy")))


def sign(out: Path, images: list[Row], embedder: str) -> Skipped:
    skipped: Skipped = []
    decode = partial(pool.decode, size=(SIDE, SIDE))
    write_vectors(out, signatures([pool.attempt(row, decode, skipped) for row in images], embedder))
    return skipped
