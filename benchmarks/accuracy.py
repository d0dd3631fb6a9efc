"""Accuracy, time and memory of `lowshot train` over seeds. Finished runs are not repeated.

python -m benchmarks.accuracy TRAIN VAL --out DIR --rows dlwl boxes-3x
"""

import argparse
import csv
import json
import os
import random
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lowshot_d2.evaluation.tables import spread

from .measuring import lowshot, show

BOXES = "--boxes {split}/boxes.json"
TAGS = f"{BOXES} --tags {{split}}/tags.csv"
UNLABELED = f"{BOXES} --unlabeled {{split}}/unlabeled.txt"
LONG, RESNET = "SOLVER.AUTO_ITER.SCALE 1200", "MODEL.TIMM.NAME resnet50.tv_in1k"
ROWS = {
    "boxes": BOXES,
    "boxes-3x": f"{BOXES} {LONG}",
    "boxes-3x-resnet50": f"{BOXES} {LONG} {RESNET}",
    "boxes-3x-large": f"{BOXES} --config dlwl_large {LONG}",
    "all-boxes": "--boxes {train}",
    "dlwl": TAGS,
    "dlwl-resnet50": f"{TAGS} {RESNET}",
    "dlwl-large": f"{TAGS} --config dlwl_large",
    "dlwl-missing": f"{BOXES} --tags {{split}}/missing.csv",
    "dlwl-wrong": f"{BOXES} --tags {{split}}/wrong.csv",
    "omni-weak": f"{TAGS} --config omni_weak",
    "max-size": f"{TAGS} --config max_size",
    "tags-alone": "--tags {split}/tags.csv",
    "mspld": UNLABELED + " ANALYSIS.POOL_TRUTH {train}",
    "ensemble": f"{UNLABELED} MSPLD.COMMUNICATION False MSPLD.FINAL fused",
    "mspld-text-pace": f"{UNLABELED} MSPLD.PACE labelled",
    "mspld-tenth": f"{BOXES} --unlabeled {{split}}/tenth.txt",
    "mspld-noise": f"{BOXES} --unlabeled {{split}}/with_noise.txt",
}
MISSING, WRONG = 0.3, 0.2  # shares of the tags


def write_noisy_tags(split, rng):
    with (split / "tags.csv").open() as file:
        header, *rows = csv.reader(file)
    names = sorted({tag for _, tag in rows})
    missing = [row for row in rows if rng.random() >= MISSING]
    wrong = [
        (image, rng.choice([n for n in names if n != tag]) if rng.random() < WRONG else tag)
        for image, tag in rows
    ]
    for name, noisy in [("missing", missing), ("wrong", wrong)]:
        with (split / f"{name}.csv").open("w") as file:
            csv.writer(file).writerows([header, *noisy])


def make_split(args, seed):
    split = args.out / f"split-{args.shots}-{seed}"
    if not (split / "unlabeled.txt").exists():
        lowshot("split", args.train, "--shots", args.shots, "--seed", seed, "--out", split)
    write_noisy_tags(split, random.Random(seed))
    pool = (split / "unlabeled.txt").read_text().splitlines()
    (split / "tenth.txt").write_text("\n".join(pool[::10]))
    if args.noise:  # as many unrelated images as there are in the pool, from each folder in turn
        folders = [sorted(folder.resolve().rglob("*.jpg")) for folder in args.noise]
        noise = [str(file) for turn in zip(*folders, strict=False) for file in turn]
        (split / "with_noise.txt").write_text("\n".join(pool + noise[: len(pool)]))
    return split


def run(args, row, split):
    out = args.out / f"{row}{split.name.removeprefix('split')}"
    if not (out / "cost.json").exists():
        environment = {"OMP_NUM_THREADS": str(max(os.cpu_count() // args.jobs, 1))}
        if args.cold:
            environment["LOWSHOT_CACHE"] = str(out / "cache")
        data = ["--val", args.val, "--out", out]
        own = [word.format(split=split, train=args.train) for word in shlex.split(ROWS[row])]
        with out.with_suffix(".log").open("w") as log:
            cost = lowshot("train", *data, *own, *args.settings, log=log, **environment)
        (out / "cost.json").write_text(json.dumps(cost))
    return [json.loads((out / name).read_text()) for name in ("results.json", "cost.json")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", choices=ROWS, required=True)
    parser.add_argument("--shots", type=int, default=3)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--noise", type=Path, nargs="+", help="folders, for mspld-noise")
    parser.add_argument("--cold", action="store_true", help="give each run an empty cache")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, sharing the cores")
    parser.add_argument("--settings", nargs="+", default=[], metavar="KEY VALUE")
    args = parser.parse_args()
    splits = [make_split(args, seed) for seed in args.seeds]
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = {row: [pool.submit(run, args, row, split) for split in splits] for row in args.rows}
    table = []
    for row, futures in runs.items():
        results, costs = zip(*(future.result() for future in futures), strict=True)
        for model in results[0]:
            ap50, ap = ([result[model][key] for result in results] for key in ("AP50", "AP"))
            table.append([row, model, spread(ap50), " ".join(f"{v:.1f}" for v in ap50), spread(ap)])
        seconds, peak, private = map(max, zip(*costs, strict=True))
        table[-1] += [f"{seconds / 60:.1f}", f"{peak:.2f}", f"{private:.2f}"]
    show(table, ["Run", "Model", "AP50", "Each seed", "AP", "Minutes", "GB", "GB not mapped"])


if __name__ == "__main__":
    main()
