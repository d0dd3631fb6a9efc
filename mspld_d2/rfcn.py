"""R-FCN's heads (Dai et al., 2016): position-sensitive score maps, shared by all proposals."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, FastRCNNOutputLayers
from detectron2.structures import Instances
from torch import Tensor, nn
from torchvision.ops import PSRoIAlign

from .fast_rcnn import FastRCNNROIHeads


@ROI_HEADS_REGISTRY.register()
class RFCNROIHeads(FastRCNNROIHeads):
    """Reads MODEL.ROI_BOX_HEAD's POOLER_RESOLUTION (k), CONV_DIM and CLS_AGNOSTIC_BBOX_REG."""

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        (name,) = cfg.MODEL.ROI_HEADS.IN_FEATURES
        bins, width = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION, cfg.MODEL.ROI_BOX_HEAD.CONV_DIM
        # The stock predictor keeps its losses and inference; its layers become k * k maps each.
        predictor = FastRCNNOutputLayers(cfg, ShapeSpec(channels=width))
        predictor.cls_score = _convolution(width, predictor.cls_score.out_features * bins**2)
        predictor.bbox_pred = _convolution(width, predictor.bbox_pred.out_features * bins**2)
        return {
            "box_in_features": [name],
            "box_head": nn.Sequential(_convolution(input_shape[name].channels, width), nn.ReLU()),
            "box_pooler": PSRoIAlign(bins, 1 / input_shape[name].stride, sampling_ratio=2),
            "box_predictor": predictor,
        }

    def predict(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        shared = self.box_head(features[self.box_in_features[0]])
        boxes = [p.proposal_boxes.tensor for p in proposals]
        maps = self.box_predictor.cls_score(shared), self.box_predictor.bbox_pred(shared)
        return tuple(self.box_pooler(m.float(), boxes).mean((2, 3)) for m in maps)


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 1)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer
