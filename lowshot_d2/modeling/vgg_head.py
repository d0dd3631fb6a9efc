"""VGG's own fully connected layers as a box head."""

from typing import Any

import timm
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_BOX_HEAD_REGISTRY
from torch import nn


@ROI_BOX_HEAD_REGISTRY.register()
class VGGBoxHead(nn.Sequential):
    """fc6 and fc7 of the timm VGG that MODEL.TIMM.NAME names, on 7 x 7 pooled features."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        vgg: Any = timm.create_model(cfg.MODEL.TIMM.NAME, pretrained=cfg.MODEL.BACKBONE.PRETRAINED)
        layers: list[nn.Module] = [nn.Flatten()]
        for convolution in (vgg.pre_logits.fc1, vgg.pre_logits.fc2):
            linear = nn.Linear(
                convolution.weight[0].numel(), convolution.out_channels, device="meta"
            )
            linear.weight = nn.Parameter(convolution.weight.detach().flatten(1))
            linear.bias = convolution.bias
            layers += [linear, nn.ReLU(inplace=True), nn.Dropout(0.5)]
        super().__init__(*layers)
        self.output_shape = ShapeSpec(channels=linear.out_features)
