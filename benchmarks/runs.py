"""The runs that the accuracy benchmarks compare. A finished one is not repeated."""

import csv
import json
import os
import random
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from lowshot_d2.config import load_config

from .measuring import lowshot, monitored

BOXES = "--boxes {split}/boxes.json"
TAGS = f"{BOXES} --tags {{split}}/tags.csv"
UNLABELED = f"{BOXES} --unlabeled {{split}}/unlabeled.txt"
LONG, RESNET = "SOLVER.AUTO_ITER.SCALE 1200", "MODEL.TIMM.NAME resnet50.tv_in1k"
ROWS = {
    "boxes": BOXES,
    "boxes-3x": f"{BOXES} {LONG}",
    "boxes-9x": f"{BOXES} SOLVER.AUTO_ITER.SCALE 3600",
    "boxes-3x-unenlarged": f"{BOXES} {LONG} INPUT.ENLARGE_UP_TO 0",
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
    "mspld": UNLABELED,
    "ensemble": f"{UNLABELED} MSPLD.COMMUNICATION False MSPLD.FINAL fused",
    "mspld-text-pace": f"{UNLABELED} MSPLD.PACE labelled",
    "mspld-tenth": f"{BOXES} --unlabeled {{split}}/tenth.txt",
    "mspld-noise": f"{BOXES} --unlabeled {{split}}/with_noise.txt",
}
AS_DLWL_AT_FIRST = {"omni-weak": "omni_weak", "max-size": "max_size"}
MISSING, WRONG = 0.3, 0.2  # shares of the tags
FINISHED_BAR = re.compile(r"\r([^\r\n]+): 100%[^\r]*\| (\d+)/\d+ \[([\d:]+)<[^\r]*\n")


@dataclass(frozen=True)
class Split:
    """Its runs lie beside it in `out`."""

    train: str
    val: str
    out: Path
    shots: int
    seed: int

    def folder(self, row="split"):
        return self.out / f"{row}-{self.shots}-{self.seed}"

    def write(self, noise=None):
        split = self.folder()
        if not (split / "unlabeled.txt").exists():
            lowshot("split", self.train, "--shots", self.shots, "--seed", self.seed, "--out", split)
            _write_noisy_tags(split, random.Random(self.seed))
        pool = (split / "unlabeled.txt").read_text().splitlines()
        (split / "tenth.txt").write_text("\n".join(pool[::10]))
        if noise:  # as many unrelated images as there are in the pool, from each folder in turn
            folders = [sorted(folder.resolve().rglob("*.jpg")) for folder in noise]
            others = [str(file) for turn in zip(*folders, strict=False) for file in turn]
            (split / "with_noise.txt").write_text("\n".join(pool + others[: len(pool)]))
        return self


def _write_noisy_tags(split, rng):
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


def run(split, row, jobs=1, cache=None, every_model=False, settings=(), name="", scored=True):
    """Train and score a row, on this job's share of the cores. Gives what `read` does.

    A run with a `cache` folder of its own is one to time: it writes its report, as a user's does.
    """
    name = name or row
    out = split.folder(name)
    threads = {"OMP_NUM_THREADS": str(max(os.cpu_count() // jobs, 1))}
    if not (out / "cost.json").exists():
        own = [w.format(split=split.folder(), train=split.train) for w in shlex.split(ROWS[row])]
        own += [*settings, *([] if cache else ["ANALYSIS.REPORT", "False"])]
        if every_model:
            own = ["--val", split.val, *own, "ANALYSIS.EVERY_MODEL", "True"]
        if row in AS_DLWL_AT_FIRST and not out.exists() and read(split, "dlwl"):
            _share_first_stages(split.folder("dlwl"), out, AS_DLWL_AT_FIRST[row])
        folder = {"LOWSHOT_CACHE": str(cache)} if cache else {}
        with Path(f"{out}.log").open("w") as log:
            cost = lowshot("train", "--out", out, *own, log=log, **threads, **folder)
        (out / "cost.json").write_text(json.dumps(cost))
    if scored and not read(split, name):
        pool = ["--pool", split.train] if row == "mspld" else []
        with Path(f"{out}-scoring.log").open("w") as log:
            monitored("benchmarks.scoring", out, split.val, *pool, log=log, **threads)
    return read(split, name)


def _share_first_stages(dlwl, out, config):
    """A baseline differs from DLWL only in its last stage, so it resumes from there."""
    last = shutil.ignore_patterns(
        "dlwl", "final-*", "model_final.pth", "cost.json", "scores.json", "results.json"
    )
    shutil.copytree(dlwl, out, ignore=last)
    cfg = load_config(out / "config.yaml")
    cfg.DLWL = load_config(config).DLWL
    (out / "config.yaml").write_text(cfg.dump())


def read(split, row):
    """A finished run's scores by model, and what `monitored` gave for its training; or None."""
    out = split.folder(row)
    for name in ("results.json", "scores.json"):
        if (out / name).exists() and (cost := read_cost(split, row)):
            return json.loads((out / name).read_text()), cost
    return None


def read_cost(split, row):
    path = split.folder(row) / "cost.json"
    return json.loads(path.read_text()) if path.exists() else None


def stage_times(log):
    """The title, number of items and seconds of each progress bar in a command's output."""
    bars = FINISHED_BAR.findall(Path(log).read_bytes().decode())
    return [
        (title, int(count), sum(int(n) * 60**i for i, n in enumerate(clock.split(":")[::-1])))
        for title, count, clock in bars
    ]
