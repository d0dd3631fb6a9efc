"""DLWL at LVIS's scale, on generated records: the time to the first batch, and the size of S_init.

python -m benchmarks.start_up DIR
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from dlwl_d2.bootstrap import with_priors
from lowshot_d2.config import load_config
from lowshot_d2.data import build_train_loader
from lowshot_d2.engine.job import Job, compute_once
from lowshot_d2.engine.run_folder import RunFolder
from lowshot_d2.engine.survey import Survey

from .measuring import monitored, show

CLASSES, TAGGED, SIZE = 1203, 100_000, (160, 120)


def generate(folder):
    """One boxed image for each class, and one to three tags for each of the other images."""
    rng = np.random.default_rng(0)
    images = []
    for n in range(CLASSES + TAGGED):
        file = folder / "images" / str(n // 1000) / f"{n}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).resize(SIZE).save(file)
        images.append({"id": n, "file_name": str(file), "width": SIZE[0], "height": SIZE[1]})
    categories = [{"id": c + 1, "name": f"class {c}"} for c in range(CLASSES)]
    boxes = [
        {"id": c, "image_id": c, "category_id": c + 1, "bbox": [20, 20, 80, 60]}
        for c in range(CLASSES)
    ]
    for image in images[CLASSES:]:
        image["pos_category_ids"] = sorted({*rng.integers(1, CLASSES, rng.integers(1, 4)).tolist()})
    for name, part, found in [("tags", images[CLASSES:], []), ("boxes", images[:CLASSES], boxes)]:
        document = {"images": part, "annotations": found, "categories": categories}
        (folder / f"{name}.json").write_text(json.dumps(document))


def start(folder):
    """What a run does before it trains; then S_init, from made-up detections of the real shape."""
    process = psutil.Process()
    cfg = load_config("dlwl_R_50_FPN", ["MODEL.WEIGHTS", "", "DATALOADER.NUM_WORKERS", "0"])
    cfg.DATASETS.TRAIN, cfg.DATASETS.TAGS = [
        (str(folder / f"{n}.json"),) for n in ("boxes", "tags")
    ]
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = CLASSES
    data = Survey.of(cfg).data
    assert (len(data.classes), len(data.tagged)) == (CLASSES, TAGGED)
    job = Job(cfg, data, RunFolder(folder / "run"))
    job.run.begin(cfg, data, "dlwl")
    next(iter(build_train_loader(cfg, job.new_detector(cfg).mapper, data.boxed, data.tagged)))
    seconds, before = time.time() - process.create_time(), process.memory_info().rss

    def detect(record):
        count, columns = cfg.DLWL.BOOTSTRAP.DETECTIONS, len(record["pos_category_ids"]) + 1
        boxes, scores = np.ones((count, 4), np.float32), np.ones(count * columns, np.float16)
        return {"boxes": boxes, "scores": scores}

    priors = folder / "priors.npz"
    priors.unlink(missing_ok=True)
    compute_once(priors, detect, data.tagged, "S_init")
    records = with_priors(data.tagged, priors)
    assert len(records) == TAGGED
    found = [seconds, before / 1e9, priors.stat().st_size / 1e9]
    (folder / "found.json").write_text(json.dumps(found))


def measure(folder):
    if not (folder / "boxes.json").exists():
        generate(folder)
    peak = monitored(__spec__.name, folder, "--start")[1]
    seconds, before, stored = json.loads((folder / "found.json").read_text())
    row = [f"{seconds:.0f}", f"{before:.2f}", f"{stored:.2f}", f"{peak:.2f}"]
    show([row], ["Seconds to a batch", "GB by then", "S_init, GB", "Peak GB with S_init"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--start", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    (start if args.start else measure)(args.folder)


if __name__ == "__main__":
    main()
