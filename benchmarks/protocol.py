"""DLWL's protocol: five lowshot classes keep N boxed images each, and the rest of theirs keep tags.

python -m benchmarks.protocol TRAIN VAL --out DIR

The methods start from one lowshot-only model for each split, and differ only in how they label the
tagged images. Finished stages are not repeated.
"""

import argparse
import shutil
from pathlib import Path

from dlwl_d2.method import DLWL
from lowshot_d2.config import load_config
from lowshot_d2.engine.job import Job
from lowshot_d2.engine.run_folder import RunFolder
from lowshot_d2.engine.survey import Survey
from lowshot_d2.evaluation.tables import spread
from lowshot_d2.memory import keep_freed_memory

from .measuring import show

METHODS = {
    "Lowshot-only": ["dlwl", "DLWL.METHOD", "lowshot-only"],
    "Omni-weak": ["omni_weak"],
    "Max-size": ["max_size"],
    "DLWL": ["dlwl"],
    "DLWL with counts": ["dlwl", "DATASETS.SPLIT.POOL", "counts"],
}
COLUMNS = ["AP50 lowshot", "AP lowshot", "AP50 highshot"]


def run(args, method, shots, seed):
    name, *settings = METHODS[method]
    cfg = load_config(name, [*settings, "DLWL.PATCH_ROUNDS", 0, "SEED", seed])
    sets = cfg.DATASETS
    sets.TRAIN, sets.TEST = (args.train,), (args.val,)
    sets.SPLIT.SHOTS, sets.SPLIT.NUM_CLASSES = shots, 5
    data = Survey.of(cfg).data
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(data.classes)
    first, out = (args.out / f"{shots}-{seed}" / m for m in (next(iter(METHODS)), method))
    if out != first and not out.exists():
        shutil.copytree(first, out)
    job = Job(cfg, data, RunFolder(out))
    DLWL.train(job)
    return [*job.scores.values()][-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--shots", type=int, nargs="+", default=[3, 10])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    keep_freed_memory()
    table = []
    for shots in args.shots:
        for method in METHODS:
            scores = [run(args, method, shots, seed) for seed in args.seeds]
            table.append([shots, method, *(spread([s[c] for s in scores]) for c in COLUMNS)])
    show(table, ["N", "Method", *COLUMNS])


if __name__ == "__main__":
    main()
