"""Settings that follow from the boxed images, unless the command line gives them."""

import math

import numpy as np
from detectron2.config import CfgNode

from ..data import Record
from ..progress import say

TOO_SMALL, ENOUGH = 21, 28  # pixels: one and a half patches, and two
MOST_PROPOSALS = 1000


def fit_input_size(cfg: CfgNode, boxed: list[Record]) -> None:
    """Enlarge INPUT's test sizes in place, if the typical boxed object is too small at them."""
    limits = cfg.INPUT
    is_chosen = {"INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST"} & set(cfg.OVERRIDES)
    if is_chosen or limits.ENLARGE_UP_TO <= limits.MAX_SIZE_TEST or not boxed:
        return
    sides = [
        np.sqrt((x1 - x0) * (y1 - y0)) * limits.MAX_SIZE_TEST / max(r["height"], r["width"])
        for r in boxed
        for x0, y0, x1, y1 in (a["bbox"] for a in r["annotations"] if not a["iscrowd"])
    ]
    if (typical := float(np.median(sides))) >= TOO_SMALL:
        return
    factor = min(ENOUGH / typical, limits.ENLARGE_UP_TO / limits.MAX_SIZE_TEST)
    size = round(limits.MAX_SIZE_TEST * factor)
    say(
        f"A typical object would be {typical:.0f} pixels across, so images are read at a long side "
        f"of {size} instead of {limits.MAX_SIZE_TEST}. That is slower: see INPUT.ENLARGE_UP_TO."
    )
    limits.MIN_SIZE_TEST, limits.MAX_SIZE_TEST = round(limits.MIN_SIZE_TEST * factor), size


def fit_proposals(cfg: CfgNode, boxed: list[Record]) -> None:
    """Raise the number of proposals and of detections in place, for crowded scenes."""
    rpn, counts = cfg.MODEL.RPN, [len(r["annotations"]) for r in boxed if r["annotations"]]
    if "MODEL.RPN.POST_NMS_TOPK_TEST" in cfg.OVERRIDES or not counts:
        return
    wanted = min(math.ceil(rpn.PROPOSALS_PER_OBJECT * np.mean(counts)), MOST_PROPOSALS)
    rpn.POST_NMS_TOPK_TEST = max(rpn.POST_NMS_TOPK_TEST, wanted)
    if "TEST.DETECTIONS_PER_IMAGE" not in cfg.OVERRIDES:
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, wanted // 2)
