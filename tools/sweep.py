#!/usr/bin/env python
"""Train a config for each seed and each combination of settings, and tabulate the scores.

tools/sweep.py CONFIG --out DIR --vary DATASETS.SPLIT.SHOTS 10 20 --vary DLWL.COUNTS average image

Finished runs are not repeated, and unfinished ones resume.
"""

import argparse
import hashlib
import itertools
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from tabulate import tabulate

from lowshot_d2.evaluation.tables import spread
from lowshot_d2.files import read_json


def run(args: argparse.Namespace, cell: list[str], seed: int) -> dict[str, Any]:
    settings = [*args.settings, *cell, "SEED", str(seed)]
    # The name holds every setting, so a finished run is never taken for another.
    digest = hashlib.sha256(shlex.join([args.config, *settings]).encode()).hexdigest()[:12]
    out = args.out / f"{Path(args.config).stem}-seed{seed}-{digest}"
    if not (out / "results.json").exists():
        command = [sys.executable, str(Path(__file__).with_name("train_net.py")), "--resume"]
        command += [*shlex.split(args.flags), "--config-file", args.config, *settings]
        if subprocess.run([*command, "OUTPUT_DIR", str(out)], stdout=sys.stderr).returncode:
            sys.exit(f"error: the run in {out} failed.")
        if not (out / "results.json").exists():
            sys.exit("error: there is nothing to tabulate. Set DATASETS.TEST.")
    return read_json(out / "results.json")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("config", metavar="CONFIG")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--vary", nargs="+", action="append", default=[], metavar="KEY VALUE...")
    parser.add_argument(
        "--settings", nargs="+", default=[], metavar="KEY VALUE", help="for all runs"
    )
    parser.add_argument("--flags", default="", help="for train_net.py, as --flags='--num-gpus 8'")
    args = parser.parse_args()
    rows = []
    for cell in itertools.product(*([(key, v) for v in values] for key, *values in args.vary)):
        results = [run(args, [word for pair in cell for word in pair], seed) for seed in args.seeds]
        for model in [name for name in results[0] if all(name in result for result in results)]:
            names = [name for name in results[0][model] if name not in ("metric", "per_class")]
            scores = {n: spread([r[model][n] for r in results if n in r[model]]) for n in names}
            rows.append({**dict(cell), "model": model, **scores})
    print(tabulate(rows, "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
