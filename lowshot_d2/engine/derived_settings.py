"""Settings that follow from the boxed images, unless the command line gives them."""

import math

import numpy as np
from detectron2.config import CfgNode

from ..data import Record
from ..progress import say

WANTED_SIDES = (28, 48)  # pixels, of a typical object: at least two patches, and no gain past this
MOST_ZOOM = 1.5  # between those, an image is enlarged by no more than this
LEAST_FACTOR = 1.15  # a smaller change of size is not worth features of its own
MOST_PROPOSALS = 1000


def fit_input_size(cfg: CfgNode, boxed: list[Record]) -> None:
    """Enlarge INPUT's test sizes in place, if the typical boxed object is too small at them."""
    limits = cfg.INPUT
    is_chosen = {"INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST"} & set(cfg.OVERRIDES)
    if is_chosen or limits.ENLARGE_UP_TO <= limits.MAX_SIZE_TEST:
        return
    objects = [
        (math.sqrt((x1 - x0) * (y1 - y0)), max(r["height"], r["width"]))
        for r in boxed
        for x0, y0, x1, y1 in (a["bbox"] for a in r["annotations"] if not a["iscrowd"])
    ]
    if not objects:
        return
    sides, lengths = np.array(objects).T
    typical = float(np.median(sides * limits.MAX_SIZE_TEST / lengths))
    wanted = float(np.clip(MOST_ZOOM * np.median(sides), *WANTED_SIDES))
    if wanted < LEAST_FACTOR * typical:
        return
    size = min(_next_size(round(limits.MAX_SIZE_TEST * wanted / typical)), limits.ENLARGE_UP_TO)
    factor = size / limits.MAX_SIZE_TEST
    say(
        f"A typical object would be {typical:.0f} pixels across, so images are read at a long side "
        f"of {size} instead of {limits.MAX_SIZE_TEST}. That is slower: see INPUT.ENLARGE_UP_TO."
    )
    limits.MIN_SIZE_TEST, limits.MAX_SIZE_TEST = round(limits.MIN_SIZE_TEST * factor), size


def _next_size(least: int) -> int:
    """The first of ... 512, 640, 768, 896, 1024, 1280 ... that is large enough.

    With few sizes, a run with some more boxes mostly finds its features in the cache.
    """
    step = 1 << max(least.bit_length() - 3, 0)
    return math.ceil(least / step) * step


def fit_proposals(cfg: CfgNode, boxed: list[Record]) -> None:
    """Raise the number of proposals and of detections in place, for crowded scenes."""
    rpn, counts = cfg.MODEL.RPN, [len(r["annotations"]) for r in boxed if r["annotations"]]
    if "MODEL.RPN.POST_NMS_TOPK_TEST" in cfg.OVERRIDES or not counts:
        return
    wanted = min(math.ceil(rpn.PROPOSALS_PER_OBJECT * np.mean(counts)), MOST_PROPOSALS)
    rpn.POST_NMS_TOPK_TEST = max(rpn.POST_NMS_TOPK_TEST, wanted)
    if "TEST.DETECTIONS_PER_IMAGE" not in cfg.OVERRIDES:
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, wanted // 2)
