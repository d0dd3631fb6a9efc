"""``lowshot train``: a whole run."""

from argparse import Namespace

from ..config import load_config
from ..engine import pipeline
from ..engine.run_folder import RunFolder
from ..evaluation.tables import side_by_side
from ..methods import method_for
from ..progress import say
from .options import with_data


def run(args: Namespace) -> None:
    method = method_for(bool(args.tags), bool(args.unlabeled))
    default = "boxes" if not method else method.name if args.boxes else "tags"
    cfg = load_config(args.config or default, args.settings)
    cfg.OUTPUT_DIR = str(args.out)
    scores = pipeline.train(with_data(cfg, args))
    if scores:
        print(side_by_side(scores))
    page = f"; open {RunFolder(args.out).report}" if cfg.ANALYSIS.REPORT else ""
    say(f"The model is in {args.out}{page}")
