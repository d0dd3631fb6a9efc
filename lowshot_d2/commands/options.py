"""From the command line's data options to a config's."""

from argparse import Namespace

from detectron2.config import CfgNode


def with_data(cfg: CfgNode, args: Namespace) -> CfgNode:
    given = {"TRAIN": args.boxes, "TAGS": args.tags, "UNLABELED": args.unlabeled, "TEST": args.val}
    replaces = args.boxes or args.tags  # data on the command line replaces all of a config's data
    for key, source in given.items():
        if source or replaces:
            cfg.DATASETS[key] = (str(source),) if source else ()
    cfg.DATASETS.IMAGES = str(args.images or cfg.DATASETS.IMAGES)
    return cfg
