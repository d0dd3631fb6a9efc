"""Accuracy, time and memory of `lowshot train` over seeds. Finished runs are not repeated.

python -m benchmarks.accuracy TRAIN VAL --out DIR --rows dlwl boxes-3x
"""

import argparse
import json
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lowshot_d2.evaluation.tables import spread

from .measuring import lowshot, show

UNLABELED = "--unlabeled {split}/unlabeled.txt"
ROWS = {
    "boxes": "",
    "boxes-3x": "SOLVER.AUTO_ITER.SCALE 1200",
    "dlwl": "--tags {split}/tags.csv",
    "mspld": UNLABELED,
    # Two rounds, so that each model is retrained as often as MSPLD's first is.
    "ensemble": f"{UNLABELED} MSPLD.COMMUNICATION False MSPLD.FINAL fused MSPLD.ROUNDS 2 "
    "ANALYSIS.EVERY_MODEL True",
    "mspld-text-pace": f"{UNLABELED} MSPLD.PACE labelled",
    "mspld-tenth": "--unlabeled {split}/tenth.txt",
    "mspld-noise": "--unlabeled {split}/with_noise.txt",
}


def make_split(args, seed):
    split = args.out / f"split-{args.shots}-{seed}"
    if not (split / "unlabeled.txt").exists():
        lowshot("split", args.train, "--shots", args.shots, "--seed", seed, "--out", split)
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
        data = ["--boxes", split / "boxes.json", "--val", args.val, "--out", out]
        own = [word.format(split=split) for word in shlex.split(ROWS[row])]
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
