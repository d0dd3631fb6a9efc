"""``lowshot eval``: score a run, or a file of detections."""

import json
from argparse import Namespace
from pathlib import Path

from ..data import load_boxes
from ..engine.run_folder import RunFolder
from ..engine.training_data import checked
from ..errors import require_choice
from ..evaluation import METRICS, evaluate
from ..evaluation.detections_file import read_detections
from ..evaluation.metrics import class_positions
from ..evaluation.tables import side_by_side
from ..memory import keep_freed_memory


def run(args: Namespace) -> None:
    keep_freed_memory()
    require_choice("--metric", args.metric, ["", *METRICS])
    truth = load_boxes(args.data, args.images, "val")
    if args.result.is_dir():
        from ..engine.detector import load_detector  # scoring a file needs no PyTorch
        from ..parallel import map_images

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
