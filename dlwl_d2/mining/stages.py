"""The stages in order, and bringing one up to date together with those that it stands on."""

import hashlib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from lowshot_d2.errors import InputError
from lowshot_d2.progress import say

from .settings import Settings
from .workspace import Workspace, fingerprint, stamp


class Stage(NamedTuple):
    module: str
    """Its ``run`` does the stage, and gives what it counted."""
    summary: str
    settings: str
    """The names of those that its result depends on."""
    after: str
    """The stages whose results it reads."""
    outputs: str


_CLASSES = "categories classes boxes"

STAGES = {
    "tags": Stage(
        "tag_scan",
        "find the photos whose tags name a class",
        f"metadata {_CLASSES}",
        "",
        "tags.parquet",
    ),
    "fetch": Stage(
        "fetch",
        "list the pool, and download tagged photos",
        f"pool tags base_url max_mb max_tagged shard_size {_CLASSES}",
        "tags",
        "fetch.parquet pool.json",
    ),
    "embed": Stage(
        "embed",
        "embed the pool and the boxes' crops",
        f"embedder context neighbors images {_CLASSES}",
        "fetch",
        "embeddings.json",
    ),
    "neighbors": Stage(
        "neighbors",
        "find each crop's nearest pool images",
        "neighbors index nprobe",
        "fetch embed",
        "neighbors.parquet",
    ),
    "filter": Stage(
        "filtering",
        "keep the images in which the lowshot model sees the class",
        f"model min_score per_class images {_CLASSES}",
        "fetch neighbors",
        "filter.parquet",
    ),
    "dedup": Stage(
        "dedup",
        "remove copies of validation photos, and of each other",
        "val no_val same_above embedder images metadata",
        "tags filter",
        "dedup.parquet",
    ),
    "export": Stage(
        "export",
        "write weak.json, its images and report.html",
        _CLASSES,
        "fetch neighbors filter dedup",
        "weak.json",
    ),
}


def load_stages(target: str) -> dict[str, Callable[[Workspace], dict[str, int]]]:
    """The stages up to `target`. Only these are imported: the first needs no torch."""
    names = list(STAGES)
    names = names if target == "run" else names[: names.index(target) + 1]
    return {name: import_module(f".{STAGES[name].module}", __package__).run for name in names}


def mine(work: Workspace, target: str) -> None:
    """Run every stage ("run"), or one stage after those before it that are out of date."""
    runs = load_stages(target)
    if target == "tags" and not work.settings.metadata:
        raise InputError("There is nothing to scan. Give YFCC100M's rows as --metadata.")
    if "dedup" in runs and not (work.settings.val or work.settings.no_val):
        raise InputError(
            "Mined photos may be copies of validation photos. Give that set as --val, so that they "
            "are removed, or say with --no-val that there is none."
        )
    work.save()
    for name, run in runs.items():
        stage, old = STAGES[name], work.state.get(name, {})
        earlier = [work.state[other]["result"] for other in stage.after.split()]
        inputs = fingerprint(
            [earlier, [_value(work.settings, key) for key in stage.settings.split()]]
        )
        outputs = [work.path / output for output in stage.outputs.split()]
        if (
            target not in ("run", name)
            and old.get("inputs") == inputs
            and all(map(Path.exists, outputs))
        ):
            continue
        work.state[name] = {**old, "inputs": None}  # its outputs are about to change
        work.save()
        counts = work.perform(name, run)
        work.state[name] = {
            "inputs": inputs,
            "result": fingerprint(list(map(_digest, outputs))),
            "runs": old.get("runs", 0) + 1,
            "counts": counts,
            "skipped": dict(work.skipped),
        }
        work.save()
        say(f"{name}: " + ", ".join(f"{what} {count:,}" for what, count in counts.items()))
        if work.skipped:
            reasons = "; ".join(
                f"{reason} {count:,}" for reason, count in work.skipped.most_common(8)
            )
            say(f"  skipped: {reasons} (named in {work.path / 'skipped' / name}.jsonl)")


def _value(settings: Settings, key: str) -> Any:
    """A setting, with the version of each file that it names."""
    value = getattr(settings, key)
    if not Settings.__dataclass_fields__[key].metadata.get("is_path"):
        return value
    paths = [value] if isinstance(value, str) else value
    return [[path, Path(path).is_file() and stamp(path)] for path in paths]


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
