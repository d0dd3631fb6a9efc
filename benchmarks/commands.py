"""The speed of each command and stage, at two sizes: python -m benchmarks.commands DATA

DATA is a few hundred boxed photos. Whatever reads them starts with an empty cache.
"""

import argparse
import itertools
import os
import resource
import tempfile
from pathlib import Path

import torch

import lowshot_d2
from dlwl_d2.mining.stages import STAGES
from lowshot_d2.data import check_images, load_boxes
from lowshot_d2.data.coco import coco_document
from lowshot_d2.data.dataset import classes_of
from lowshot_d2.engine.detector import load_detector
from lowshot_d2.files import write_json
from lowshot_d2.parallel import map_images

from .measuring import lowshot, show, timed
from .runs import stage_times
from .yfcc import path_of, row

CHECKED = 50  # times as many images, since `check` is so much quicker


def distinct_copies(data, folder, count):
    """`count` images, no two with the same bytes, laid out as YFCC100M, with a COCO file too."""
    records = []
    for n, record in zip(range(count), itertools.cycle(data.records)):
        file = folder / "pool" / path_of(n)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(Path(record["file_name"]).read_bytes() + str(n).encode())
        records.append({**record, "file_name": str(file), "image_id": n})
    write_json(folder / "all.json", coco_document(data.with_records(records)))
    tags = (",".join(data.classes[c] for c in classes_of(record)) for record in records)
    (folder / "rows.tsv").write_text("".join(itertools.starmap(row, enumerate(tags))))
    return folder / "all.json"


def with_cores(function, *arguments, **options):
    """As text: its seconds, and the cores that it kept busy."""

    def used():
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        return sum(sum(resource.getrusage(who)[:2]) for who in whose)

    before, seconds = used(), timed(function, *arguments, **options)[1]
    return f"{seconds:.1f} ({(used() - before) / seconds:.1f})"


def measure(data, few, val, folder, count):
    def command(*arguments):
        with tempfile.TemporaryDirectory() as cache, (folder / "log").open("w") as log:
            return with_cores(lowshot, *arguments, log=log, LOWSHOT_CACHE=cache)

    many = distinct_copies(data, folder / "many", CHECKED * count)
    yield f"`check`, on {CHECKED} times as many", command("check", "--boxes", many)
    images, run, pool = distinct_copies(data, folder, count), folder / "run", folder / "pool"
    yield "`train --unlabeled`", command("train", "--boxes", few, "--unlabeled", pool, "--out", run)
    stages = stage_times(folder / "log")
    for kind in ("Features", "Training", "Proposals", "Scoring", "Boxing"):
        yield f"… {kind.lower()}", sum(s for title, _, s in stages if title.startswith(kind))
    yield "`report`", command("report", run)
    yield "`predict`", command("predict", run, pool, "--out", folder / "found.json")
    yield "`eval` of that file", command("eval", images, folder / "found.json")

    records = check_images(load_boxes(images)).records
    files = [record["file_name"] for record in records]
    yield "Python, one image at a time", with_cores(list, map(lowshot_d2.load(run), files))
    detector = load_detector(run)
    pixels = [detector.mapper.pixels(r, detector.mapper.test_size(r)) for r in records]
    bare = map_images(lambda image: len(detector.model.encode(image)), pixels, "Backbone")
    yield "The bare backbone", with_cores(list, bare)

    given = ["--metadata", folder / "rows.tsv", "--pool", pool, "--boxes", few, "--val", val]
    given += ["--model", run, "--shard-size", 16, "--out", folder / "mined"]
    for stage in STAGES:
        yield f"`mine {stage}`", command("mine", stage, *given)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=300, help="the larger size")
    args = parser.parse_args()
    sizes = args.images // 10, args.images
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        folder, os.environ["LOWSHOT_CACHE"] = Path(name), name
        lowshot("split", args.data, "--shots", 1, "--out", folder)
        data, pool = check_images(load_boxes(args.data)), (folder / "unlabeled.txt").read_text()
        data = data.with_records([r for r in data.records if r["file_name"] in pool])
        write_json(folder / "val.json", coco_document(data.with_records(data.records[-10:])))
        given = folder / "boxes.json", folder / "val.json"
        small, large = (dict(measure(data, *given, folder / str(n), n)) for n in sizes)
    headers = ["Seconds (cores busy)", *(f"{n:,} images" for n in sizes)]
    show([[title, small[title], large[title]] for title in small], headers)


if __name__ == "__main__":
    main()
