"""The ``export`` stage: the mined set as LVIS-style JSON with its images, and a page about it."""

from collections import Counter
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from lowshot_d2.drawing import jpeg_base64
from lowshot_d2.files import FORMAT_VERSION, atomic_write, write_json
from lowshot_d2.report.page import write_page

from . import metadata, pool
from .pool import Row
from .vocabulary import Vocabulary, load_vocabulary
from .workspace import Workspace, fingerprint, read_rows, read_table

SAMPLES = 6  # for each class; fewer where there are many classes
MOST_SAMPLES = 2400


def run(work: Workspace) -> dict[str, int]:
    vocabulary, rows = load_vocabulary(work.settings), list(read_rows(work.table("dedup")))
    by_key: dict[str, list[Row]] = {}
    for row in sorted(rows, key=itemgetter("key", "category_id")):
        by_key.setdefault(row["key"], []).append(row)
    licences = sorted({(r["license_name"], r["license_url"]) for r in rows if r["license_name"]})
    images = []
    for number, own in enumerate(by_key.values(), 1):
        first, classes = own[0], [row["category_id"] for row in own]
        licence = first["license_name"], first["license_url"]
        images.append(
            {
                "id": number,
                "file_name": _copy_image(work.path, first),
                "width": first["width"],
                "height": first["height"],
                "pos_category_ids": classes,
                "neg_category_ids": [],
                "not_exhaustive_category_ids": classes,
                "scores": [round(row["score"], 5) for row in own],
                "matched_tags": [row["tag"] or None for row in own],
                "license": licences.index(licence) + 1 if licence in licences else None,
                **{name: first[name] for name in metadata.PHOTO.names},
            }
        )
    document = {
        "info": {
            "description": "Mined images. Tags are their owners' or model-labelled, and noisy.",
            "exhaustively_tagged": False,
            "format_version": FORMAT_VERSION,
        },
        "licenses": [{"id": n, "name": a, "url": b} for n, (a, b) in enumerate(licences, 1)],
        "categories": list(vocabulary.categories.values()),
        "images": images,
        "annotations": [],
    }
    write_json(work.path / "weak.json", document)
    current = {work.path / image["file_name"] for image in images}
    for stale in set(work.path.glob("images/*/*")) - current:
        stale.unlink()
    counts = {"images": len(images), "tags": len(rows)}
    _write_page(work, vocabulary, rows, counts)
    return counts


def _copy_image(folder: Path, row: Row) -> str:
    """Names from archives never reach the disk: a file is named by a hash."""
    name = fingerprint([row["key"], row["size"], row["stamp"] if "/" in row["key"] else ""])
    path = f"images/{name[:2]}/{name}{Path(pool.place_of(row)).suffix.lower()}"
    if not (folder / path).exists():
        with atomic_write(folder / path) as file:
            file.write(pool.read_bytes(row))
    return path


def _write_page(
    work: Workspace, vocabulary: Vocabulary, rows: list[Row], counts: dict[str, int]
) -> None:
    by_class: dict[int, list[Row]] = {c: [] for c in vocabulary.chosen}
    for row in rows:  # best first
        by_class[row["category_id"]].append(row)
    stages = {name: state for name, state in work.state.items() if name != "export"}
    per_stage = {
        name: Counter(read_table(work.table(name), ["category_id"])["category_id"].to_numpy())
        for name in ("fetch", "neighbors", "filter", "dedup")
    }
    samples = min(max(MOST_SAMPLES // len(by_class), 1), SAMPLES)
    classes = [
        {
            "name": vocabulary.name(c),
            "counts": [per_class[c] for per_class in per_stage.values()],
            "samples": [
                _sample(own[i])
                for i in np.linspace(0, len(own) - 1, min(len(own), samples), dtype=int)
            ],
        }
        for c, own in by_class.items()
    ]
    stages["export"] = {"counts": counts, "skipped": {}}
    template = Path(__file__).with_name("report.html")
    write_page(work.path / "report.html", template, stages=stages, classes=classes)


def _sample(row: Row) -> dict[str, Any]:
    scale = 160 / max(row["height"], row["width"])
    size = max(round(row["height"] * scale), 1), max(round(row["width"] * scale), 1)
    return {**row, "jpeg": jpeg_base64(np.asarray(pool.decode(pool.read_bytes(row), size)))}
