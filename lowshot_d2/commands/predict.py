"""``lowshot predict``: detections for new images."""

from argparse import Namespace

from ..classes import ClassIndex
from ..data import Record, load_images
from ..drawing import picture_paths, save_picture
from ..engine.detector import load_detector
from ..engine.run_folder import RunFolder
from ..engine.training_data import checked
from ..errors import InputError
from ..evaluation.detections_file import is_detections_file, write_detections
from ..memory import keep_freed_memory
from ..parallel import map_images
from ..structures import Detections


def run(args: Namespace) -> None:
    keep_freed_memory()
    if args.out.exists() and not is_detections_file(args.out):
        raise InputError(f"{args.out} exists and holds no detections. Choose another --out.")
    manifest = RunFolder(args.run).read_manifest()
    classes, category_ids = manifest["classes"], manifest["category_ids"]
    images = checked(load_images(args.source, args.images, "val"))
    if images.category_ids:
        index = ClassIndex(images.classes)
        spare = max((i for i in images.category_ids if isinstance(i, int)), default=0) + 1
        category_ids = [
            spare + c if (known := index.find(name)) is None else images.category_ids[known]
            for c, name in enumerate(classes)
        ]
    pictures = picture_paths(images.records, args.draw) if args.draw else {}
    detector = load_detector(args.run)
    threshold = manifest["threshold"] if args.threshold is None else args.threshold

    def detect(record: Record) -> tuple[Record, Detections]:
        found = detector.detect(record)
        found = found.take(found.scores >= (args.threshold or 0))
        if pictures:
            shown = found.take(found.scores >= threshold)
            save_picture(pictures[record["file_name"]], record, shown, classes)
        return record, found

    results = map_images(detect, images.records, "Detecting")
    count = write_detections(args.out, results, classes, category_ids)
    print(f"{count:,} detections in {len(images.records):,} images: {args.out}")
    if args.threshold is None:
        print(f"It holds faint ones too, for scoring. The run's threshold is {threshold}.")
    if pictures:
        print(f"Pictures: {args.draw}")
