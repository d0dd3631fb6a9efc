"""The ``filter`` stage: the candidates in which the lowshot model sees their class."""

import heapq
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from lowshot_d2.config import load_config
from lowshot_d2.data.images import record_of_bytes
from lowshot_d2.engine import pipeline
from lowshot_d2.engine.detector import Detector, load_detector
from lowshot_d2.engine.run_folder import RunFolder
from lowshot_d2.engine.training_data import checked, digest_of
from lowshot_d2.errors import InputError, listing

from . import pool
from .boxed import boxed_source, load_boxed
from .fetch import CANDIDATE
from .pool import Row
from .vocabulary import load_vocabulary
from .workspace import (
    Skipped,
    Workspace,
    batched_by_key,
    read_rows,
    read_table,
    stamp,
    write_rows,
)

SCORED = pa.schema(
    {
        "width": pa.int64(),  # 0 for an image that cannot be read
        "height": pa.int64(),
        "classes": pa.list_(pa.int32()),
        "scores": pa.list_(pa.float32()),
    }
)
KEPT = pa.schema(
    [*CANDIDATE, ("score", pa.float32()), ("width", pa.int64()), ("height", pa.int64())]
)


def run(work: Workspace) -> dict[str, int]:
    settings, vocabulary = work.settings, load_vocabulary(work.settings)
    model = RunFolder(settings.model or _train_lowshot_model(work))
    positions = vocabulary.positions_in(model.read_manifest()["classes"])
    model.require_finished()
    if unknown := [vocabulary.name(c) for c in vocabulary.chosen if c not in positions]:
        raise InputError(
            f"The model in {model.path} lacks these classes:{listing(unknown)}\n"
            "Box a few images of them, or leave them out with --classes."
        )
    meanings = vocabulary.meanings()
    candidates = pa.concat_tables(read_table(work.table(s)) for s in ("fetch", "neighbors"))
    candidates = candidates.sort_by([("key", "ascending"), ("tag", "descending")])

    def batches() -> Iterator[list[list[Row]]]:
        rows = (row for batch in candidates.to_batches(8192) for row in batch.to_pylist())
        images = (list(own) for _, own in groupby(rows, itemgetter("key")))
        return batched_by_key(images, lambda own: own[0]["key"], 32)

    source = {"model": str(model.path), "version": stamp(model.model)}
    tasks = (
        {"images": [{name: own[0][name] for name in pool.IMAGE.names} for own in batch], **source}
        for batch in batches()
    )
    best: dict[int, list[tuple[float, str, Row]]] = {c: [] for c in vocabulary.chosen}
    scored = 0
    for shard, batch in zip(work.shards("scores", score_images, tasks), batches(), strict=True):
        for result, own in zip(read_rows(shard), batch, strict=True):
            scored += 1
            by_position = dict(zip(result["classes"], result["scores"], strict=True))
            for category, row in standing_classes(own, meanings, positions, by_position).items():
                score = by_position.get(positions[category], 0)
                if score > settings.min_score:
                    kept = {
                        **row,
                        "score": score,
                        "width": result["width"],
                        "height": result["height"],
                    }
                    is_full = len(best[category]) >= settings.per_class
                    push = heapq.heappushpop if is_full else heapq.heappush
                    push(best[category], (score, row["key"], kept))
    rows = (row for heap in best.values() for *_, row in sorted(heap, reverse=True))
    return {"images scored": scored, "kept": write_rows(work.table("filter"), rows, KEPT)}


def standing_classes(
    rows: list[Row],
    meanings: dict[str, list[int]],
    positions: dict[int, int],
    scores: dict[int, float],
) -> dict[int, Row]:
    """One image's candidacy for each class. A tag with several meanings, such as "bow", counts
    only for the one that the model scores highest."""

    def score(category: int) -> float:
        return scores.get(positions.get(category, -1), 0)

    standing: dict[int, Row] = {}
    for row in rows:
        if all(score(row["category_id"]) >= score(c) for c in meanings.get(row["tag"], ())):
            standing.setdefault(row["category_id"], row)
    return standing


def _train_lowshot_model(work: Workspace) -> Path:
    boxed, cfg = checked(load_boxed(work.settings)), load_config("boxes")
    out = work.path / "models" / digest_of(boxed.records, boxed.classes)
    if not RunFolder(out).model.exists():
        cfg.DATASETS.TRAIN, cfg.DATASETS.IMAGES = (
            (boxed_source(work.settings),),
            work.settings.images,
        )
        cfg.OUTPUT_DIR, cfg.ANALYSIS.REPORT = str(out), False
        pipeline.train(cfg)
    return out


@lru_cache(1)
def _detector(run: str, version: str) -> Detector:
    return load_detector(run)


def score_images(out: Path, images: list[Row], model: str, version: str) -> Skipped:
    """A `SCORED` row for each image: the best score of each class that is detected in it."""
    detector = _detector(model, version)

    rows, skipped = [], Skipped()
    for image in images:
        row = {"width": 0, "height": 0, "classes": [], "scores": []}
        if record := pool.attempt(image, record_of_bytes, skipped):
            found = detector.detect(record)
            classes, first = np.unique(found.classes, return_index=True)  # they come best first
            row = {**record, "classes": classes.tolist(), "scores": found.scores[first].tolist()}
        rows.append(row)
    write_rows(out, rows, SCORED)
    return skipped
