"""The accuracy tables and the plot of docs/benchmarks.md. Finished runs are not repeated.

python -m benchmarks.headline TRAINVAL TEST --aquarium DIR --bccd DIR --out DIR

Every run has one core. In full, that takes most of a day on two; --finished shows what is there.
"""

import argparse
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from matplotlib import pyplot as plt

from lowshot_d2.evaluation.tables import spread
from lowshot_d2.files import read_json

from .measuring import show
from .runs import Split, read, run, stage_times

SEEDS = (0, 1, 2)
VOC_ROWS = {
    "boxes": "Boxes only",
    "boxes-3x": "Boxes only, trained long",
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
PLOTTED = ("boxes", "boxes-3x", "mspld", "dlwl", "all-boxes")
OTHER_ROWS = {
    "boxes-3x": "Boxes only, trained long",
    "mspld": "Unlabelled pool",
    "dlwl-missing": "30% of tags missing",
    "dlwl-wrong": "20% of tags wrong",
}
COLD = ("mspld", 0)  # the row and seed that get an empty cache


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


def show_stages(split, row):
    seconds, peak, private = read(split, row)[1]
    stages = stage_times(f"{split.folder(row)}.log")
    table = [[title, f"{count:,}", taken] for title, count, taken in stages]
    whole = f"The whole command, with a peak of {peak:.1f} GB ({private:.1f} not mapped)"
    show([*table, [whole, "", round(seconds)]], ["Stage", "Items", "Seconds"])


def cold_minutes(split, row, image_seconds):
    """A run's time, with the features of all its images charged at the cold run's rate."""
    images = len(read_json(split.folder() / "boxes.json")["images"])
    if not row.startswith("boxes"):
        images += len((split.folder() / "unlabeled.txt").read_text().splitlines())
    stages = stage_times(f"{split.folder(row)}.log")
    apart = sum(taken for title, _, taken in stages if title in ("Features", "Boxing the pool"))
    return (read(split, row)[1][0] - apart + images * image_seconds) / 60


def plot(splits, path):
    row, seed = COLD
    _, images, seconds = stage_times(f"{splits[seed].folder(row)}.log")[0]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, axes = plt.subplots(figsize=(7.2, 3.8), layout="constrained")
    for row in PLOTTED:
        if own := finished(splits, row):
            minutes = [cold_minutes(split, row, seconds / images) for split in own]
            axes.scatter(minutes, values(own, row), label=VOC_ROWS[row])
    axes.axhline(41.7, color="grey", linestyle=":", label="MSPLD's paper: 50 GPU-hours, CNNs")
    axes.set(xlabel="Minutes of training on one core, features included", ylabel="AP50", xlim=0)
    axes.set_title("VOC 2007 test, from 3 boxed images a class; a dot is a seed")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.06))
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
            run(split.write(), row, os.cpu_count(), split in voc and (row, split.seed) == COLD)

    if not args.finished:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run_rows, [*voc, *(s for splits in others.values() for s in splits)]))
    show_voc(voc)
    show_others(others)
    if read(voc[COLD[1]], COLD[0]):
        show_stages(voc[COLD[1]], COLD[0])
        plot(voc, args.out / "accuracy.svg")


if __name__ == "__main__":
    main()
