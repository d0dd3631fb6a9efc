"""Mine a VOC pool with noisy tags, and score each stage against the hidden truth.

python -m benchmarks.mining_quality TRAIN VAL --out DIR

Half of the true tags are missing and a third of the given ones are wrong. Edited copies of
validation photos are planted in the pool, with their true tags.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from lowshot_d2.data import load_boxes
from lowshot_d2.data.dataset import classes_of, clear_instances

from .edits import EDITS
from .measuring import lowshot, show
from .yfcc import key_of, path_of, row


def lay_out(folder, pool, val, classes, rng):
    """Write the pool and its rows. Gives the records by key, and each planted copy's edit."""
    records, planted, rows = {}, {}, []
    for n, record in enumerate([*pool, *val]):
        file = folder / "pool" / path_of(n)
        file.parent.mkdir(parents=True, exist_ok=True)
        tags = set(clear_instances(record))
        if n < len(pool):
            records[key_of(n)] = record
            if not file.exists():
                shutil.copy(record["file_name"], file)
            others = sorted(set(range(len(classes))) - classes_of(record))
            wrong = rng.choice(others, rng.binomial(len(tags), 0.25), replace=False)
            tags = {c for c in sorted(tags) if rng.random() < 0.5} | set(wrong.tolist())
        else:
            planted[key_of(n)] = edit = list(EDITS)[n % len(EDITS)]
            if not file.exists():
                EDITS[edit](Image.open(record["file_name"]).convert("RGB")).save(file, quality=90)
        rows.append(row(n, ",".join(classes[c] for c in sorted(tags))))
    (folder / "rows.tsv").write_text("".join(rows))
    return records, planted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument("--min-score", default="0.001")
    args = parser.parse_args()
    out, data, mined = args.out, load_boxes(args.train), args.out / "mined"
    lowshot("split", args.train, "--shots", 3, "--seed", args.seed, "--out", out)
    files = set((out / "unlabeled.txt").read_text().splitlines())
    pool = [record for record in data.records if record["file_name"] in files]
    val = load_boxes(args.val).records[: args.copies]
    records, planted = lay_out(out, pool, val, data.classes, np.random.default_rng(args.seed))
    given = ["--boxes", out / "boxes.json", "--val", args.val]
    sources = ["--metadata", out / "rows.tsv", "--pool", out / "pool", "--shard-size", 64]
    lowshot("mine", "run", *given, *sources, "--min-score", args.min_score, "--out", mined)

    def pairs(stage):
        rows = pq.read_table(mined / f"{stage}.parquet").to_pylist()
        return {(r["key"], r["category_id"] - 1) for r in rows}

    stages = {name: pairs(name) for name in ("tags", "fetch", "neighbors")}
    stages["fetch and neighbors"] = stages["fetch"] | stages["neighbors"]
    stages |= {"filter": pairs("filter"), "dedup, export": pairs("dedup")}
    shown = {(key, c) for key, record in records.items() for c in classes_of(record)}
    clear = {(key, c) for key, record in records.items() for c in clear_instances(record)}
    table = []
    for name, found in stages.items():
        found = {pair for pair in found if pair[0] in records}
        precision, recall = len(found & shown) / len(found), len(found & clear) / len(clear)
        table.append([name, len(found), f"{precision:.0%}", f"{recall:.0%}"])
    show(table, ["Stage", "Tags", "Precision", "Recall"])

    before, after = ({key for key, _ in pairs(stage)} for stage in ("filter", "dedup"))
    groups = {edit: {key for key in planted if planted[key] == edit} for edit in EDITS}
    groups["other photos"] = set(records)
    table = [
        [name, len(keys & before), len(keys & before - after)] for name, keys in groups.items()
    ]
    show(table, ["Photos", "Reached dedup", "Removed"])

    run = out / f"run-{args.min_score}"
    lowshot("train", *given, "--tags", mined / "weak.json", "--out", run, "ANALYSIS.REPORT", False)
    results = json.loads((run / "results.json").read_text())
    show(
        [[n, f"{s['AP50']:.1f}", f"{s['AP']:.1f}"] for n, s in results.items()],
        ["Model", "AP50", "AP"],
    )


if __name__ == "__main__":
    main()
