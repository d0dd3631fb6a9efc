"""The accuracy tables and the plot of docs/benchmarks.md. Finished runs are not repeated.

python -m benchmarks.headline TRAINVAL TEST --aquarium DIR --bccd DIR --out DIR

First the main rows of one seed are timed on all the CPU's cores, one at a time, from an empty
cache. Each other run gets one core, and the GPU if there is one. Without, that takes several days
on two cores; --finished shows what is there.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from matplotlib import pyplot as plt

from lowshot_d2.evaluation.tables import spread
from lowshot_d2.files import read_json

from .measuring import show
from .runs import Split, read, read_cost, run, stage_times

SEEDS = (0, 1, 2)
VOC_ROWS = {
    "boxes": "Boxes only",
    "boxes-3x": "Boxes only, trained long",
    "boxes-9x": "Boxes only, three times as long again",
    "mspld": "Unlabelled pool (MSPLD)",
    "dlwl": "Tags (DLWL)",
    "omni-weak": "Tags (omni-weak)",
    "max-size": "Tags (max-size)",
    "all-boxes": "Every image boxed",
    "boxes-3x-resnet50": "ResNet-50: boxes only, trained long",
    "dlwl-resnet50": "ResNet-50: tags (DLWL)",
    "boxes-3x-large": "Large: boxes only, trained long",
    "dlwl-large": "Large: tags (DLWL)",
}
TIMED = ("mspld", "dlwl", "boxes-3x", "boxes")  # the first computes the features for them all
STAGES = {
    "Features": "Features",
    "Training": "Training",
    "Labelling the pool": ("Proposals", "Scoring", "Pseudo", "S_init"),
    "The report's boxes": "Boxing",
}
OTHER_ROWS = {
    "boxes-3x": "Boxes only, trained long",
    "mspld": "Unlabelled pool",
    "dlwl-missing": "30% of tags missing",
    "dlwl-wrong": "20% of tags wrong",
}


def finished(splits, row):
    """The final model's scores, by split."""
    return {split: found[0]["final"] for split in splits if (found := read(split, row))}


def values(splits, row, key="AP50"):
    return [scores[key] for scores in finished(splits, row).values() if key in scores]


def closed_gap(splits, row):
    """Of the gap between boxes only, on the same seeds, and every image boxed."""
    own, best = finished(splits, row), values(splits, "all-boxes")
    least = values(own, "boxes-3x")
    if row not in ("mspld", "dlwl") or not best or len(least) < len(own):
        return ""
    low, middle, high = map(statistics.mean, (least, values(own, row), best))
    return f"{(middle - low) / (high - low):.0%}"


def show_voc(splits):
    table = []
    for row, title in VOC_ROWS.items():
        if ap50 := values(splits, row):
            each, corloc = ", ".join(f"{v:.1f}" for v in ap50), values(splits, row, "CorLoc")
            scores = spread(ap50), each, spread(values(splits, row, "AP"))
            table.append(
                [title, *scores, spread(corloc) if corloc else "", closed_gap(splits, row)]
            )
    show(table, ["Training", "AP50", "Each seed", "AP", "CorLoc", "Gap closed"])


def show_others(groups):
    def cell(splits, row):
        ap50, ap = values(splits, row), values(splits, row, "AP")
        return f"{spread(ap50)} / {statistics.mean(ap):.1f} ({len(ap)})" if ap else ""

    table = [[*key, *(cell(splits, row) for row in OTHER_ROWS)] for key, splits in groups.items()]
    show(table, ["Data", "Images a class", *OTHER_ROWS.values()])


def time_rows(split):
    with tempfile.TemporaryDirectory() as cache:
        for row in TIMED:
            run(split, row, cache=cache, settings=["MODEL.DEVICE", "cpu"], scored=False)


def cold_stages(split, row):
    """Seconds by kind of stage, with the features of the run's images at the first run's rate."""
    _, count, seconds = stage_times(f"{split.folder(TIMED[0])}.log")[0]
    boxed = len(read_json(split.folder() / "boxes.json")["images"])
    stages = stage_times(f"{split.folder(row)}.log")
    taken = {
        name: sum(s for title, _, s in stages if title.startswith(starts))
        for name, starts in STAGES.items()
    }
    taken["Other"] = read_cost(split, row)[0] - sum(taken.values())
    return taken | {"Features": seconds * (boxed / count if row.startswith("boxes") else 1)}


def show_times(split, rows):
    table = []
    for row in rows:
        seconds, (_, *memory) = cold_stages(split, row).values(), read_cost(split, row)
        figures = [*(s / 60 for s in [*seconds, sum(seconds)]), *memory]
        table.append([VOC_ROWS[row], *(f"{figure:.1f}" for figure in figures)])
    show(table, ["Minutes", *STAGES, "Other", "In all", "Peak GB", "GB not mapped"])


def plot(splits, minutes, path):
    """`minutes` holds the time of each row to draw."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, axes = plt.subplots(figsize=(7.2, 3.8), layout="constrained")
    for row, taken in minutes.items():
        ap50 = values(splits, row)
        axes.scatter([taken] * len(ap50), ap50, label=VOC_ROWS[row])
    for best in values(splits, "all-boxes")[:1]:
        axes.axhline(best, color="grey", linestyle="--", label=VOC_ROWS["all-boxes"])
    axes.axhline(41.7, color="grey", linestyle=":", label="MSPLD's paper: 50 GPU-hours, CNNs")
    axes.set(xlabel="Minutes of training on two CPU cores, features included", ylabel="AP50")
    axes.set_title("VOC 2007 test, from 3 boxed images a class; a dot is a seed")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.06))
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainval")
    parser.add_argument("test")
    for name in ("--aquarium", "--bccd", "--out"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--finished", action="store_true", help="start no run")
    args = parser.parse_args()
    lists = args.bccd / "ImageSets" / "Main"
    sources = {
        "Aquarium": [args.aquarium / "data.yaml"] * 2,
        "BCCD": [lists / "train.txt", lists / "val.txt"],
    }
    voc = [Split(args.trainval, args.test, args.out / "voc", 3, seed) for seed in SEEDS]
    others = {
        (name, shots): [Split(*files, args.out / name.lower(), shots, seed) for seed in SEEDS]
        for name, files in sources.items()
        for shots in (3, 10)
    }

    def run_rows(split):
        for row in VOC_ROWS if split in voc else OTHER_ROWS:
            run(split.write(), row, os.cpu_count())

    if not args.finished:
        time_rows(voc[0].write())
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run_rows, [*voc, *(s for splits in others.values() for s in splits)]))
    show_voc(voc)
    show_others(others)
    if rows := [row for row in TIMED if read_cost(voc[0], row)]:
        show_times(voc[0], rows)
        minutes = {row: sum(cold_stages(voc[0], row).values()) / 60 for row in rows}
        plot(voc, minutes, args.out / "accuracy.svg")


if __name__ == "__main__":
    main()
