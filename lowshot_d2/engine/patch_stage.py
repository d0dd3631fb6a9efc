"""The stage that teaches a `FrozenRCNN`'s `PatchNet`, while the rest of the model stands still."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import with_overrides
from ..data import Record
from ..modeling import FrozenRCNN
from ..modeling.frozen_rcnn import Input
from ..structures import UNSURE


class PatchTraining(nn.Module):
    """Its weights are the patch network's alone, so those are all that is trained and stored."""

    def __init__(self, model: FrozenRCNN) -> None:
        super().__init__()
        assert model.patch_net is not None
        self.net, self.unit_maps = model.patch_net, model.unit_maps
        self.stride = max(model.strides.values())

    def forward(self, inputs: list[Input]) -> dict[str, Tensor]:
        losses = []
        for item in inputs:
            maps, target = list(self.unit_maps(item).values()), item["instances"]
            boxes = target.gt_boxes.tensor[target.gt_classes != UNSURE] / self.stride
            losses.append(self.net.losses(maps, boxes.to(maps[0])))
        return {name: torch.stack([own[name] for own in losses]).mean() for name in losses[0]}


def patch_records(cfg: CfgNode, boxed: Sequence[Record], pool: Sequence[Record]) -> list[Record]:
    """The images to teach it on; none, if there are too few to do it any good.

    A few boxed images are left out. It would learn them by heart, and the localiser, which learns
    on them too, would come to trust maps that are better than those of any new image.
    """
    settings = cfg.MODEL.PATCHES
    records = [*(boxed if len(boxed) >= settings.MIN_BOXED_IMAGES else []), *pool]
    records = [
        record
        for record in records
        if any(not (a["iscrowd"] or a.get("unsure")) for a in record["annotations"])
    ]
    return records if len(records) >= settings.MIN_IMAGES else []


def patch_config(cfg: CfgNode) -> CfgNode:
    """Each patch is seen alone and as it is, so nothing is augmented."""
    settings = {
        "INPUT.RANDOM_FLIP": "none",
        "MODEL.FROZEN.SCALE_RANGE": (1.0, 1.0),
        "MODEL.FROZEN.STRETCH": 1.0,
        "MODEL.FROZEN.CROP_ON_OBJECT": 1.0,
        "DATALOADER.SAMPLER_TRAIN": "TrainingSampler",
        "SOLVER.WEIGHT_DECAY": cfg.MODEL.PATCHES.WEIGHT_DECAY,
    }
    return with_overrides(cfg, [word for pair in settings.items() for word in pair])
