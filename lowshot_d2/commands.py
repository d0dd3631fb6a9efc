"""What each ``lowshot`` sub-command does."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from detectron2.config import CfgNode
from tabulate import tabulate

from .classes import ClassIndex
from .config import load_config, require_choice
from .data import Record, load_boxes, load_images
from .data.dataset import PartlyUsable
from .data.split import lowshot_classes, sample, split_shots, write_split
from .data.synthetic import write_demo_data
from .drawing import picture_paths, save_picture
from .engine import pipeline
from .engine.detector import load_detector
from .engine.run_folder import RunFolder
from .engine.survey import Survey
from .engine.training_data import checked
from .errors import InputError
from .evaluation import METRICS, evaluate
from .evaluation.detections_file import is_detections_file, read_detections, write_detections
from .evaluation.metrics import class_positions
from .evaluation.tables import side_by_side
from .export.folder import export_folder
from .export.onnx_model import export_onnx
from .memory import keep_freed_memory
from .methods import method_for
from .parallel import map_images
from .progress import say
from .report.page import write_report
from .structures import Detections


def split(args: Namespace) -> None:
    data = checked(load_boxes(args.data, args.images))
    count = int(args.lowshot) if args.lowshot.isdecimal() else 0
    names = [] if count else list(filter(None, args.lowshot.split(",")))
    if lowshot := lowshot_classes(data.classes, names, count, args.seed):
        print("Lowshot classes:", ", ".join(lowshot))
    boxed, pool = split_shots(data, args.shots, args.seed, lowshot)
    pool = pool.with_records(sample(pool.records, args.max_pool, args.seed))
    write_split(args.out, boxed, pool, args.counts)
    print(
        f"{len(boxed.records):,} images in {args.out / 'boxes.json'}; "
        f"the other {len(pool.records):,} in tags.csv and unlabeled.txt beside it"
    )


def _with_data(cfg: CfgNode, args: Namespace) -> CfgNode:
    given = {"TRAIN": args.boxes, "TAGS": args.tags, "UNLABELED": args.unlabeled, "TEST": args.val}
    replaces = args.boxes or args.tags  # data on the command line replaces all of a config's data
    for key, source in given.items():
        if source or replaces:
            cfg.DATASETS[key] = (str(source),) if source else ()
    cfg.DATASETS.IMAGES = str(args.images or cfg.DATASETS.IMAGES)
    return cfg


def check(args: Namespace) -> None:
    survey = Survey(_with_data(load_config("boxes"), args))
    if survey.data.classes:
        print(tabulate(survey.data.class_table(), "keys", disable_numparse=[0]), end="\n\n")
    print(survey.data.summary(), *survey.note_lines(most=sys.maxsize), sep="\n")
    if survey.problems:
        every = (
            p.message(sys.maxsize) if isinstance(p, PartlyUsable) else p for p in survey.problems
        )
        raise InputError("\n".join(map(str, every)))
    print("Nothing stands in the way of training.")


def train(args: Namespace) -> None:
    method = method_for(bool(args.tags), bool(args.unlabeled))
    default = "boxes" if not method else method.name if args.boxes else "tags"
    cfg = load_config(args.config or default, args.settings)
    cfg.OUTPUT_DIR = str(args.out)
    scores = pipeline.train(_with_data(cfg, args))
    if scores:
        print(side_by_side(scores))
    page = f"; open {RunFolder(args.out).report}" if cfg.ANALYSIS.REPORT else ""
    say(f"The model is in {args.out}{page}")


def report(args: Namespace) -> None:
    run = RunFolder(args.run)
    run.read_manifest()
    write_report(run.findings, run.report)
    print(run.report)


def export(args: Namespace) -> None:
    (export_onnx if args.format == "onnx" else export_folder)(RunFolder(args.run), args.out)
    print(args.out)


def predict(args: Namespace) -> None:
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


def score(args: Namespace) -> None:
    keep_freed_memory()
    require_choice("--metric", args.metric, ["", *METRICS])
    truth = load_boxes(args.data, args.images, "val")
    if args.result.is_dir():
        classes = RunFolder(args.result).read_manifest()["classes"]
        class_positions(truth, classes)
        truth = checked(truth)
        found = list(map_images(load_detector(args.result).detect, truth.records, "Detecting"))
    else:
        if all(Path(record["file_name"]).is_file() for record in truth.records):
            truth = checked(truth)  # not needed, but it knows of rotations and true sizes
        found, classes = read_detections(args.result, truth)
    scores = evaluate(truth, found, classes, args.metric)
    print(json.dumps(scores, indent=1) if args.json else side_by_side({args.result.name: scores}))


def demo(args: Namespace) -> None:
    data, run = args.out / "data", args.out / "run"
    write_demo_data(data)
    sources = {"boxes": data / "boxes.json", "tags": data / "tags.csv", "val": data / "val.json"}
    settings = ["INPUT.MAX_SIZE_TEST", "336", "SOLVER.AUTO_ITER.SCALE", "300"]
    common = {"images": None, "unlabeled": None, "config": None}
    train(Namespace(**sources, **common, out=run, settings=settings + args.settings))
    outputs = {"out": args.out / "detections.json", "draw": args.out / "pictures"}
    predict(Namespace(**outputs, **common, run=run, source=sources["val"], threshold=None))


COMMANDS = {
    "demo": demo,
    "split": split,
    "train": train,
    "predict": predict,
    "eval": score,
    "check": check,
    "report": report,
    "export": export,
}
