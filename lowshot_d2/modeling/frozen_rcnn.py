"""An R-CNN whose backbone is frozen, so that its output can be computed once and cached."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    Backbone,
    GeneralizedRCNN,
    build_backbone,
    build_proposal_generator,
    build_roi_heads,
)
from detectron2.structures import ImageList, Instances
from torch import Tensor

from ..errors import InputError
from .box_grids import resample
from .pasting import paste_copies
from .patch_net import PLACE, PatchNet
from .precision import frozen_precision, to_precision
from .windows import stitched

Input = dict[str, Any]
SAMPLED_PATCHES = 256  # of each image, for their principal components
WHOLE_UP_TO = 1.25  # times the window; so little more is cheaper to see at once


@META_ARCH_REGISTRY.register()
class FrozenRCNN(GeneralizedRCNN):
    """Takes detectron2's usual inputs, or "features" from `encode` in place of "image".

    Augmentation happens on the feature maps, so training is the same with either: an input's
    "size" (height, width) and "flip" say which view of the image its boxes refer to, and its
    "crop", if it has one, which part.

    The heads get features that are centred and of unit length, so that a dot product between two
    patches is their cosine similarity. With a `patch_net`, they also get its maps.

    Args:
        in_features: the backbone's outputs that the heads get.
        patch_features: those that `patch_net` gets.
        window: the most pixels along each side that the backbone sees at once; 0 for no limit.
    """

    @configurable
    def __init__(
        self,
        *,
        in_features: Sequence[str],
        paste: float = 0,
        patch_net: PatchNet | None = None,
        patch_features: Sequence[str] = (),
        window: int = 0,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.precision, self.paste = next(self.backbone.parameters()).dtype, paste
        self.window = window
        self.backbone.requires_grad_(False).eval()
        shapes = self.backbone.output_shape()
        self.in_features, self.patch_net = in_features, patch_net
        self.strides = {name: shapes[name].stride for name in [*patch_features, *in_features]}
        for name in self.strides:
            self.register_buffer(f"mean_{name}", torch.zeros(shapes[name].channels))

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone | None = None) -> dict[str, Any]:
        backbone = backbone or build_backbone(cfg)
        proposal_generator = build_proposal_generator(cfg, backbone.output_shape())
        used = [*cfg.MODEL.ROI_HEADS.IN_FEATURES]
        used += cfg.MODEL.RPN.IN_FEATURES if proposal_generator else []
        return {
            **(_patch_net(cfg, backbone, used) if cfg.MODEL.PATCHES.ENABLED else {}),
            "backbone": to_precision(backbone, frozen_precision(cfg), cfg.MODEL.DEVICE),
            "proposal_generator": proposal_generator,
            "roi_heads": build_roi_heads(cfg, backbone.output_shape()),
            "in_features": sorted(set(used)),
            "paste": cfg.MODEL.FROZEN.PASTE,
            "window": cfg.INPUT.WINDOW
            if cfg.INPUT.MAX_SIZE_TEST > WHOLE_UP_TO * cfg.INPUT.WINDOW
            else 0,
            "input_format": cfg.INPUT.FORMAT,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def train(self, mode: bool = True) -> "FrozenRCNN":
        super().train(mode)
        self.backbone.eval()
        return self

    @torch.no_grad()
    def encode(self, image: Tensor) -> dict[str, Tensor]:
        """The backbone's maps for one (3, H, W) image, each (H / stride, W / stride, C) float16."""
        batch = ((image.to(self.device) - self.pixel_mean) / self.pixel_std)[None]
        size = snap(image.shape[-2:], size_step(self.backbone))
        if size != image.shape[-2:]:
            batch = F.interpolate(batch, size, mode="bilinear")
        limit = torch.finfo(torch.float16).max
        return {
            name: output[0].permute(1, 2, 0).float().clamp(-limit, limit).half().contiguous()
            for name, output in self.run_backbone(batch.to(self.precision)).items()
        }

    def run_backbone(self, batch: Tensor) -> dict[str, Tensor]:
        """On one normalised (1, 3, H, W) image."""
        if not self.window:
            return self.backbone(batch)
        strides = {name: shape.stride for name, shape in self.backbone.output_shape().items()}
        return stitched(self.backbone, strides, batch, self.window)

    def encoding_digests(self) -> dict[str, str]:
        """For each output of `encode`, a hash of all that it depends on besides the image.

        It leaves out which other outputs there are, so configs that have one in common share it.
        """
        described = [repr(self.backbone), self.input_format, self.device.type]
        described += [self.window] if self.window else []
        common = hashlib.sha256(json.dumps(described).encode())
        weights = [*self.backbone.parameters(), *self.backbone.buffers()]
        for tensor in [self.pixel_mean, self.pixel_std, *weights]:
            common.update(tensor.cpu().flatten().view(torch.uint8).numpy())
        layers = getattr(self.backbone, "layers_by_output", {})
        return {
            name: f"{common.hexdigest()[:24]}-{layers.get(name, name)}"
            for name in self.backbone.output_shape()
        }

    def is_calibrated(self) -> bool:
        is_centred = all(self.get_buffer(f"mean_{name}").any() for name in self.strides)
        return is_centred and (self.patch_net is None or bool(self.patch_net.is_aligned))

    def calibrate(self, inputs: Iterable[Input]) -> None:
        """Centre the features on their mean over these images, and start the patch network off."""
        first, means, samples = next(iter(self.strides)), [], []
        for maps in map(self._maps, inputs):
            means.append({name: maps[name].float().mean((0, 1)) for name in self.strides})
            patches = maps[first].flatten(0, 1)
            samples.append(patches[:: -(-len(patches) // SAMPLED_PATCHES)].clone())
        for name in self.strides:
            self.get_buffer(f"mean_{name}").copy_(torch.stack([m[name] for m in means]).mean(0))
        if self.patch_net:
            self.patch_net.align(self._unit(first, torch.cat(samples)))

    def _maps(self, item: Input) -> dict[str, Tensor]:
        return item["features"] if "features" in item else self.encode(item["image"])

    def _unit(self, name: str, patches: Tensor) -> Tensor:
        mean = self.get_buffer(f"mean_{name}")
        patches = patches.to(mean, copy=True).sub_(mean)
        return patches.div_(patches.norm(dim=-1, keepdim=True).clamp(min=1e-12))

    def unit_maps(self, item: Input) -> dict[str, Tensor]:
        """An input's centred, unit-length (H, W, C) maps, neither resized nor flipped."""
        maps = self._maps(item)
        if "crop" in item:
            edges = {
                name: [n // stride for n in item["crop"]] for name, stride in self.strides.items()
            }
            maps = {name: maps[name][y0:y1, x0:x1] for name, (x0, y0, x1, y1) in edges.items()}
        return {name: self._unit(name, maps[name]) for name in self.strides}

    @torch.no_grad()
    def head_maps(self, item: Input) -> dict[str, Tensor]:
        """Those of `unit_maps` that the heads get, and the patch network's.

        An input that is used more than once may carry them, under this name.
        """
        if "head_maps" in item:
            return item["head_maps"]
        maps = self.unit_maps(item)
        learned = self.patch_net(list(maps.values())) if self.patch_net else {}
        return learned | {name: maps[name] for name in self.in_features}

    def extract(self, inputs: list[Input]) -> tuple[ImageList, dict[str, Tensor]]:
        """The images' sizes (with no pixels), and padded (N, C, H, W) features for the heads."""
        step = size_step(self.backbone)
        sizes = [x.get("size") or snap(x["image"].shape[-2:], step) for x in inputs]
        height, width = map(max, zip(*sizes, strict=True))
        maps, features = list(map(self.head_maps, inputs)), {}
        for name, first in maps[0].items():
            stride = self.strides.get(name) or max(self.strides.values())
            batch = first.new_zeros(len(inputs), height // stride, width // stride, first.shape[2])
            for padded, source, (h, w), item in zip(batch, maps, sizes, inputs, strict=True):
                flip = item.get("flip", False)
                view = resample(source[name], h // stride, w // stride, flip)
                if flip and name == PLACE:
                    view[..., 0] *= -1
                padded[: h // stride, : w // stride] = view
            features[name] = batch.permute(0, 3, 1, 2)
        return ImageList(torch.empty(len(inputs), 0, height, width), sizes), features

    def forward(self, inputs: list[Input]) -> Any:
        images, features = self.extract(inputs)
        targets = [x["instances"].to(self.device) for x in inputs] if self.training else None
        if targets and self.paste and len(set(self.strides.values())) == 1:
            targets = self._with_copies(features, targets)
        proposals, losses = propose(self, inputs, images, features, targets)
        results, head_losses = self.roi_heads(images, features, proposals, targets)
        if self.training:
            return {**head_losses, **losses}
        sizes = [
            x["image"].shape[-2:] if "image" in x else size
            for x, size in zip(inputs, images.image_sizes, strict=True)
        ]
        return self._postprocess(results, inputs, sizes)

    def _with_copies(self, features: dict[str, Tensor], targets: list[Any]) -> list[Any]:
        rng, stride = (
            np.random.default_rng(int(torch.randint(2**31, ()))),
            max(self.strides.values()),
        )
        for i, target in enumerate(targets):
            if isinstance(target, Instances) and rng.random() < self.paste:
                height, width = (side // stride for side in target.image_size)
                maps = [
                    batch[i, :, :height, :width].permute(1, 2, 0) for batch in features.values()
                ]
                targets[i] = paste_copies(maps, target, stride, rng)
        return targets

    def inference(self, inputs: list[Input]) -> Any:
        return self(inputs)


def _patch_net(cfg: CfgNode, backbone: Backbone, used: list[str]) -> dict[str, Any]:
    shapes, settings = backbone.output_shape(), cfg.MODEL.PATCHES
    alike = [name for name, shape in shapes.items() if shape.stride == shapes[used[0]].stride]
    if not set(used) <= set(alike):
        raise InputError(
            f"The heads' features {used} differ in stride. Give them one, or set "
            "MODEL.PATCHES.ENABLED False."
        )
    channels = sum(shapes[name].channels for name in alike)
    return {
        "patch_net": PatchNet(channels, settings.CHANNELS, settings.HIDDEN, frozen_precision(cfg)),
        "patch_features": list(dict.fromkeys([used[0], *alike])),
    }


def extract(model: GeneralizedRCNN, inputs: list[Input]) -> tuple[ImageList, dict[str, Tensor]]:
    """What any R-CNN gives its heads."""
    if isinstance(model, FrozenRCNN):
        return model.extract(inputs)
    images = model.preprocess_image(inputs)
    return images, model.backbone(images.tensor)


def propose(
    model: GeneralizedRCNN,
    inputs: list[Input],
    images: ImageList,
    features: dict[str, Tensor],
    targets: list[Instances] | None = None,
) -> tuple[list[Instances], dict[str, Tensor]]:
    """Any R-CNN's proposals, generated or precomputed, and the generator's losses."""
    if model.proposal_generator is None:
        return [x["proposals"].to(model.device) for x in inputs], {}
    return model.proposal_generator(images, features, targets)


def size_step(backbone: Backbone) -> int:
    """The number of pixels of which a frozen backbone's input sides are a multiple."""
    return max(shape.stride for shape in backbone.output_shape().values())


def snap(size: Sequence[float], step: int) -> tuple[int, int]:
    return max(round(size[0] / step), 1) * step, max(round(size[1] / step), 1) * step


def patches_of(features: Tensor, size: Sequence[int], stride: int, dtype: torch.dtype) -> Tensor:
    """One image's part of a padded (C, H, W) map, as a contiguous (h, w, C)."""
    part = features.permute(1, 2, 0)[: size[0] // stride, : size[1] // stride]
    return part.to(dtype).contiguous()
