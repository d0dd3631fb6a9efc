"""GoogLeNet (Inception v1) from torchvision, since timm has none."""

from collections import OrderedDict

import torchvision
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn


@BACKBONE_REGISTRY.register()
class GoogLeNet(Backbone):
    """Outputs "out0" at stride 16: the last stage is dilated instead of pooled.

    It expects RGB with PIXEL_MEAN and PIXEL_STD of 127.5. Its first convolutions are not trained.
    """

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        pretrained = cfg.MODEL.BACKBONE.PRETRAINED
        weights = torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1 if pretrained else None
        model = torchvision.models.googlenet(weights=weights, init_weights=False)
        model.maxpool4 = nn.MaxPool2d(3, stride=1, padding=1)
        stages = ("conv", "maxpool", "inception")
        layers = OrderedDict(item for item in model.named_children() if item[0].startswith(stages))
        self.layers = FrozenBatchNorm2d.convert_frozen_batchnorm(nn.Sequential(layers))
        for name, module in self.layers.named_modules():
            if not isinstance(module, nn.Conv2d):
                continue
            if not pretrained:  # frozen normalisation cannot make up for a fading signal
                nn.init.kaiming_normal_(module.weight)
            if name.startswith("inception5") and module.kernel_size == (3, 3):
                module.dilation = module.padding = (2, 2)
            module.requires_grad_(not name.startswith("conv"))
        self._out_features = ["out0"]
        self._out_feature_channels = {"out0": 1024}
        self._out_feature_strides = {"out0": 16}

    @property
    def size_divisibility(self) -> int:
        return 16

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"out0": self.layers(images)}
