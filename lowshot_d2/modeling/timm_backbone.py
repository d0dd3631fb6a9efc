"""Any timm model as a detectron2 backbone."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import timm
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from timm.models._features import FeatureGetterNet
from torch import Tensor, nn

from ..errors import InputError


class TimmBackbone(Backbone):
    """Outputs "out0", "out1", ... as (N, C, H / stride, W / stride).

    Batch normalisation keeps its pretrained statistics, as in detectron2's own backbones.

    Args:
        pixel_mean, pixel_std, bgr: how the caller has normalised the images. They are converted to
            what the pretrained weights expect, so that changing the model needs no other change.
        freeze_at: how many of the first stages are not trained.
        earlier: see MODEL.TIMM.EARLIER_LAYER.
        options: for `timm.create_model`.
    """

    def __init__(
        self,
        name: str,
        out_indices: Sequence[int],
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        bgr: bool = False,
        freeze_at: int = 0,
        earlier: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        likely = tuple(out_indices or sorted({-1 - earlier, -1}))
        try:
            self.model, any_size = _create(name, out_indices=likely, **options)
        except (IndexError, AssertionError):  # how timm says that a layer does not exist
            if out_indices:
                raise InputError(
                    f"{name} has no layers {list(out_indices)}. Change MODEL.TIMM.OUT_INDICES."
                ) from None
            likely = (-1,)
            self.model, any_size = _create(name, out_indices=likely, **options)
        stages = self.model.feature_info.info
        layers = sorted(i % len(stages) for i in out_indices) or _default_layers(stages, earlier)
        self._layers = sorted(set(layers))  # timm gives them in this order, whatever it is asked
        if self._layers != [i % len(stages) for i in likely]:
            self.model, any_size = _create(name, out_indices=tuple(self._layers), **options)
        if isinstance(self.model, FeatureGetterNet):
            self.model.norm = True  # a transformer's last layer norm
        self.layers_by_output = {f"out{i}": layer for i, layer in enumerate(layers)}
        self._out_features = list(self.layers_by_output)
        self._out_feature_channels, self._out_feature_strides = (
            {output: stages[layer][key] for output, layer in self.layers_by_output.items()}
            for key in ("num_chs", "reduction")
        )

        expects = self.model.pretrained_cfg
        is_fixed = expects.get("fixed_input_size") and not any_size
        self._fixed_size = expects["input_size"][1:] if is_fixed else None
        self._bgr = bgr
        mean, std = (torch.tensor(v[::-1] if bgr else v) / 255 for v in (pixel_mean, pixel_std))
        own_mean, own_std = torch.tensor(expects["mean"]), torch.tensor(expects["std"])
        self.register_buffer("gain", (std / own_std).view(3, 1, 1), persistent=False)
        self.register_buffer("shift", ((mean - own_mean) / own_std).view(3, 1, 1), persistent=False)

        if freeze_at:
            last = stages[min(freeze_at, len(stages)) - 1]["module"].replace("_", ".")
            for path, module in _modules_in_order(self.model):
                module.requires_grad_(False)
                if path.replace("_", ".").removeprefix("model.") == last:
                    break
        for module in self._batch_norms():
            module.requires_grad_(False)

    def _batch_norms(self) -> list[nn.Module]:
        return [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for module in self._batch_norms():
            module.eval()
        return self

    @property
    def size_divisibility(self) -> int:
        return max(self._out_feature_strides.values())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        height, width = images.shape[-2:]
        images = (images.flip(1) if self._bgr else images) * self.gain + self.shift
        if self._fixed_size:
            images = F.interpolate(images.float(), self._fixed_size, mode="bilinear").to(images)
        outputs, by_layer = {}, dict(zip(self._layers, self.model(images), strict=True))
        for name, layer in self.layers_by_output.items():
            output = by_layer[layer]
            if getattr(self.model, "output_fmt", "NCHW") == "NHWC":
                output = output.permute(0, 3, 1, 2)
            stride = self._out_feature_strides[name]
            size = (height // stride, width // stride)
            if output.shape[-2:] != size:  # a fixed input size, or convolutions without padding
                output = F.interpolate(output, size, mode="bilinear")
            outputs[name] = output
        return outputs


def _default_layers(stages: Sequence[dict[str, Any]], earlier: int) -> list[int]:
    strides = [stage["reduction"] for stage in stages]
    deepest = max((i for i, stride in enumerate(strides) if stride <= 16), default=0)
    other = max(deepest - earlier, 0)
    return [deepest, other if strides[other] == strides[deepest] else deepest][: 1 + bool(earlier)]


def _modules_in_order(module: nn.Module, path: str = "") -> list[tuple[str, nn.Module]]:
    """Like `named_modules`, but each module comes after its children."""
    inner = [
        entry
        for name, child in module.named_children()
        for entry in _modules_in_order(child, f"{path}.{name}".lstrip("."))
    ]
    return [*inner, (path, module)]


def _create(name: str, **options: Any) -> tuple[Any, bool]:
    """The model, and whether an option has freed it from its pretraining size."""
    dynamic, loose = {"dynamic_img_size": True}, {"strict_img_size": False}
    for sizing in (dynamic | loose, dynamic, loose):
        with suppress(TypeError):
            model = timm.create_model(name, features_only=True, **sizing, **options)
            # Some models accept any option and ignore it.
            taken = (getattr(m, k, None) is v for m in model.modules() for k, v in sizing.items())
            return model, any(taken)
    return timm.create_model(name, features_only=True, **options), False


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    settings = cfg.MODEL.TIMM
    try:
        return TimmBackbone(
            settings.NAME,
            settings.OUT_INDICES,
            cfg.MODEL.PIXEL_MEAN,
            cfg.MODEL.PIXEL_STD,
            bgr=cfg.INPUT.FORMAT == "BGR",
            freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT,
            earlier=settings.EARLIER_LAYER,
            pretrained=cfg.MODEL.BACKBONE.PRETRAINED,
            **({"output_stride": settings.OUTPUT_STRIDE} if settings.OUTPUT_STRIDE else {}),
        )
    except (RuntimeError, OSError) as error:
        raise InputError(
            f"MODEL.TIMM.NAME {settings.NAME!r} could not be built: {error}\n"
            "Check the name with timm.list_pretrained(). Its first use needs huggingface.co."
        ) from error
