"""Two boxed sets of large images with objects of 20-40 pixels, for `benchmarks.accuracy`.

python -m benchmarks.large_photos AQUARIUM/data.yaml DIR

`drawn` has a few drawn objects in each cluttered scene. `mosaics` has crowds: 24 photos in each.
Either folder gets train.json and val.json.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from lowshot_d2.data import Dataset, check_images, load_boxes
from lowshot_d2.data.coco import coco_document
from lowshot_d2.data.dataset import new_annotation, new_record
from lowshot_d2.data.synthetic import CLASSES, draw_scene
from lowshot_d2.files import write_json

CELL, COLUMNS, ROWS = np.array([294, 392]), 6, 4


def mosaic(records, path, number):
    image, objects = Image.new("RGB", tuple(CELL * [COLUMNS, ROWS])), []
    for n, record in enumerate(records):
        corner = CELL * [n % COLUMNS, n // COLUMNS]
        with Image.open(record["file_name"]) as photo:
            image.paste(photo.resize(tuple(CELL)), tuple(corner))
        for a in record["annotations"]:
            box = np.reshape(a["bbox"], (2, 2)) * CELL / [record["width"], record["height"]]
            objects.append(new_annotation((box + corner).ravel().tolist(), a["category_id"]))
    image.save(path, quality=92)
    return {**new_record(path, number + 1, image.height, image.width), "annotations": objects}


def write(folder, split, records, classes):
    write_json(folder / f"{split}.json", coco_document(Dataset(split, records, classes)))
    sides = [
        np.diff(np.reshape(a["bbox"], (2, 2)), axis=0).prod() ** 0.5
        for r in records
        for a in r["annotations"]
    ]
    quartiles = np.percentile(sides, [25, 50, 75]).round()
    print(f"{folder.name} {split}: {len(records)} images, {len(sides)} objects, sides {quartiles}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    drawn, mosaics = (args.out.resolve() / name for name in ("drawn", "mosaics"))
    for folder in (drawn, mosaics):
        folder.mkdir(parents=True, exist_ok=True)
    for split, numbers in [("train", range(40)), ("val", range(40, 55))]:
        scenes = [draw_scene(drawn / f"{n}.jpg", n, (1600, 1200), (20, 36), 12) for n in numbers]
        write(drawn, split, scenes, CLASSES)
        data, count = check_images(load_boxes(args.photos, None, split)), COLUMNS * ROWS
        photos = np.random.default_rng(0).permutation(data.records)
        groups = enumerate(photos[i : i + count] for i in range(0, len(photos) - count + 1, count))
        sheets = [mosaic(group, mosaics / f"{split}-{n}.jpg", n) for n, group in groups]
        write(mosaics, split, sheets, data.classes)


if __name__ == "__main__":
    main()
