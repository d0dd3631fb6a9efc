"""The papers' data sets by name, under $DETECTRON2_DATASETS. See datasets/README.md.

They go through our own readers: detectron2's need a polygon on each LVIS annotation, and lose
VOC's `difficult` flag.
"""

import os
from pathlib import Path

PATHS = {
    **{
        f"coco_{year}_{split}": f"coco/annotations/instances_{split}{year}.json"
        for year in (2014, 2017)
        for split in ("train", "val")
    },
    **{
        f"lvis_{version}_{split}": f"lvis/lvis_{version}_{split}.json"
        for version in ("v0.5", "v1")
        for split in ("train", "val")
    },
    **{f"lvis_{version}_mined": f"lvis/mined_{version}/weak.json" for version in ("v0.5", "v1")},
    **{
        f"voc_{year}_{split}": f"VOC{year}/ImageSets/Main/{split}.txt"
        for year in (2007, 2012)
        for split in ("train", "val", "trainval", "test")
    },
    **{f"ilsvrc_2013_{split}": f"ILSVRC2013/{split}.json" for split in ("train", "val")},
    "yfcc_noise": "yfcc_noise",
}


def datasets_root() -> Path:
    return Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()


def resolved(source: str | Path) -> str | Path:
    """The path of a built-in name. Anything else is returned as it is."""
    return (
        datasets_root() / PATHS[source] if isinstance(source, str) and source in PATHS else source
    )
