"""Every setting of a mining folder. The command line's options are made from these fields."""

from dataclasses import dataclass, field
from typing import Any


def _option(default: Any, metavar: str, text: str, **facts: Any) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": text, **facts})


@dataclass(frozen=True)
class Settings:
    metadata: tuple[str, ...] = _option(
        (), "FILE", "YFCC100M's rows: plain, .bz2, .gz or SQLite", is_path=True
    )
    categories: str = _option(
        "",
        "DATA",
        "the classes, with LVIS's synonyms if it has them (default: --boxes)",
        is_path=True,
    )
    classes: str = _option("", "rare|all|NAME,...", "default: the rare ones if any are, else all")
    boxes: str = _option(
        "", "DATA", "boxed images, for queries and the model (default: --categories)", is_path=True
    )
    images: str = _option("", "DIR", "the folder of those images and --val's", is_path=True)
    pool: tuple[str, ...] = _option((), "PATH", "folders, zips or tars of images", is_path=True)
    tags: str = _option("", "TAGS", "tags for a pool of files that is not YFCC100M", is_path=True)
    base_url: str = _option(
        "", "URL", "download tagged photos from URL/data/images/abc/def/KEY.jpg"
    )
    connections: int = _option(4, "N", "downloads at a time, for each worker")
    timeout: float = _option(30.0, "SECONDS", "for one download")
    max_mb: float = _option(50.0, "MB", "larger images are skipped")
    max_tagged: int = _option(5000, "N", "tagged photos to consider for each class")
    shard_size: int = _option(256, "N", "images in a shard, on average; use 8192 for all YFCC100M")
    embedder: str = _option("vit_small_patch14_dinov2.lvd142m", "NAME", "a timm model")
    context: float = _option(
        0.25, "SHARE", "how far a query's crop reaches past each side of its box"
    )
    neighbors: int = _option(-1, "K", "for each query, up to 1000 (default: 0.5%% of the pool)")
    index: str = _option("", "FACTORY", "a faiss index, as OPQ32,IVF1024,PQ32 (default: exact)")
    nprobe: int = _option(32, "N", "inverted lists that --index searches")
    model: str = _option("", "RUN", "the lowshot model (default: train on --boxes)", is_path=True)
    min_score: float = _option(0.001, "SCORE", "that the model must give an image for the class")
    per_class: int = _option(500, "N", "the best images to keep for each class")
    val: tuple[str, ...] = _option((), "IMAGES", "validation sets to keep out", is_path=True)
    no_val: bool = _option(False, "", "mine without keeping a validation set out")
    same_above: float = _option(0.7, "R", "the correlation from which two photos are one")
