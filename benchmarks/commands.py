"""The speed of the everyday commands: python -m benchmarks.commands RUN DATA

RUN is a finished run of a default recipe, and DATA a few hundred boxed photos.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import lowshot_d2
from lowshot_d2.data import check_images, load_boxes
from lowshot_d2.data.coco import coco_document
from lowshot_d2.engine.detector import load_detector
from lowshot_d2.files import write_json
from lowshot_d2.memory import keep_freed_memory
from lowshot_d2.parallel import map_images

from .measuring import lowshot, show, timed


def distinct_copies(data, folder, count):
    """A COCO file of `count` images, no two with the same bytes."""
    records = []
    for n, record in zip(range(count), itertools.cycle(data.records)):
        file = folder / f"{n}.jpg"
        file.write_bytes(Path(record["file_name"]).read_bytes() + str(n).encode())
        records.append({**record, "file_name": str(file), "image_id": n})
    write_json(folder / "boxes.json", coco_document(data.with_records(records)))
    return folder / "boxes.json"


def measure(args, folder):
    command = [sys.executable, "-m", "lowshot_d2", "--help"]
    seconds = min(timed(subprocess.check_output, command)[1] for _ in range(3))
    yield "`lowshot --help`", f"{seconds:.2f} s"
    data = check_images(load_boxes(args.data))
    for count in (1000, 10_000):
        seconds = lowshot("check", "--boxes", distinct_copies(data, folder, count))[0]
        yield f"`check`, {count:,} images", f"{seconds:.1f} s"

    detector, records = load_detector(args.run), data.records[: args.images]
    sample = [detector.mapper.pixels(r, detector.mapper.test_size(r)) for r in records[::3]]
    inputs = [pixels[None].to(detector.model.device, detector.model.precision) for pixels in sample]
    outputs = map_images(
        lambda x: detector.model.backbone(x)["out0"].sum().item(), inputs, "Backbone"
    )
    bare = len(inputs) / timed(list, outputs)[1]
    yield "Bare backbone, all cores", f"{bare:.2f} images/s"
    for count in (len(records) // 10, len(records)):
        (folder / "list.txt").write_text("\n".join(r["file_name"] for r in records[:count]))
        rate = (
            count / lowshot("predict", args.run, folder / "list.txt", "--out", folder / "d.json")[0]
        )
        yield (
            f"`predict`, {count} images, start-up included",
            f"{rate:.2f} images/s ({rate / bare:.0%})",
        )
    predictor, files = lowshot_d2.load(args.run), [r["file_name"] for r in records[:15]]
    rate = len(files) / timed(list, map(predictor, files))[1]
    yield "Python, one image at a time", f"{rate:.2f} images/s ({rate / bare:.0%})"
    yield "`report`", f"{lowshot('report', args.run)[0]:.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=300, help="how many to predict on")
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["LOWSHOT_CACHE"] = folder  # so that no features are cached
        show(list(measure(parser.parse_args(), Path(folder))), ["What", "Measured"])


if __name__ == "__main__":
    main()
