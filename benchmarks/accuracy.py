"""Accuracy, time and memory of `lowshot train` over seeds. Finished runs are not repeated.

python -m benchmarks.accuracy TRAIN VAL --out DIR --rows dlwl boxes-3x
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lowshot_d2.evaluation.tables import spread

from .measuring import show
from .runs import ROWS, Split, run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", choices=ROWS, required=True)
    parser.add_argument("--shots", type=int, default=3)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--noise", type=Path, nargs="+", help="folders, for mspld-noise")
    parser.add_argument("--every-model", action="store_true", help="score more than the last")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, sharing the cores")
    parser.add_argument("--settings", nargs="+", default=[], metavar="KEY VALUE")
    args = parser.parse_args()
    splits = [
        Split(args.train, args.val, args.out, args.shots, seed).write(args.noise)
        for seed in args.seeds
    ]
    options = args.jobs, None, args.every_model, args.settings
    with ThreadPoolExecutor(args.jobs) as pool:
        runs = {row: [pool.submit(run, s, row, *options) for s in splits] for row in args.rows}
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
