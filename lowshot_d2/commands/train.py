"""``lowshot train``: a whole run."""

from argparse import Namespace

from detectron2.config import CfgNode

from ..config import load_config
from ..engine import pipeline
from ..engine.run_folder import RunFolder
from ..evaluation.tables import side_by_side
from ..methods import method_for
from ..progress import say


def _with_data(cfg: CfgNode, args: Namespace) -> CfgNode:
    given = {"TRAIN": args.boxes, "TAGS": args.tags, "UNLABELED": args.unlabeled, "TEST": args.val}
    replaces = args.boxes or args.tags  # data on the command line replaces all of a config's data
    for key, source in given.items():
        if source or replaces:
            cfg.DATASETS[key] = (str(source),) if source else ()
    cfg.DATASETS.IMAGES = str(args.images or cfg.DATASETS.IMAGES)
    return cfg


def run(args: Namespace) -> None:
    method = method_for(bool(args.tags), bool(args.unlabeled))
    default = "boxes" if not method else method.name if args.boxes else "tags"
    cfg = load_config(args.config or default, args.settings)
    cfg.OUTPUT_DIR = str(args.out)
    scores = pipeline.train(_with_data(cfg, args))
    if scores:
        print(side_by_side(scores))
    page = f"; open {RunFolder(args.out).report}" if cfg.ANALYSIS.REPORT else ""
    say(f"The model is in {args.out}{page}")
