"""The fused detector at test time."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from detectron2.structures import Instances
from torch import nn

from lowshot_d2.data import Record
from lowshot_d2.engine.detector import Detector
from lowshot_d2.errors import require_choice
from lowshot_d2.modeling.agreement import weighted
from lowshot_d2.structures import Scored

from .committee import score_proposals, shared_proposals
from .fusion import best_class_boxes, fuse
from .members import member_configs


@META_ARCH_REGISTRY.register()
class FusedRCNN(nn.Module):
    """Averages its models' scores and boxes, then selects detections as the first of them does.

    The models may differ in input size and format, so each reads the image itself: an input needs
    a record's keys (``file_name``, ``image_id``, ``height``, ``width``, ``digest``) and no pixels.

    Args:
        only: the positions of the models to use; empty for all.
    """

    @configurable
    def __init__(
        self,
        *,
        detectors: Sequence[Detector],
        mirror: bool,
        most_learned: int,
        ranked: bool = False,
        only: Sequence[int] = (),
    ) -> None:
        super().__init__()
        for j in only:
            require_choice("ANALYSIS.FUSE_ONLY", j, range(len(detectors)))
        self.models = nn.ModuleList(detector.model for detector in detectors)
        self.detectors = [detectors[j] for j in only] or list(detectors)
        self.mirror, self.most_learned, self.ranked = mirror, most_learned, ranked

    @classmethod
    def from_config(cls, cfg: CfgNode, detectors: Sequence[Detector] = ()) -> dict[str, Any]:
        return {
            "detectors": detectors or [Detector(m, build_model(m)) for m in member_configs(cfg)],
            "mirror": cfg.MSPLD.MIRROR,
            "most_learned": cfg.MSPLD.LEARNED_PROPOSALS,
            "ranked": cfg.MSPLD.RANKED,
            "only": cfg.ANALYSIS.FUSE_ONLY,
        }

    def forward(self, inputs: list[Record]) -> list[dict[str, Instances]]:
        shared = [
            shared_proposals(self.detectors, r, self.most_learned, self.ranked) for r in inputs
        ]
        proposals = [own.boxes for own in shared]
        outputs = [score_proposals(d, inputs, proposals, self.mirror) for d in self.detectors]
        heads = self.detectors[0].model.roi_heads
        results = []
        for record, own, *of_image in zip(inputs, shared, *outputs, strict=True):
            fused = weighted(fuse(of_image), torch.from_numpy(own.support))
            if of_image[0].boxes.shape[1] == 4:  # a class-agnostic head expects one box a row
                fused = Scored(best_class_boxes(fused), fused.scores)
            results.append(
                {"instances": heads.select(fused, (record["height"], record["width"]))[0]}
            )
        return results
