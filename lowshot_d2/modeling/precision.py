"""Which floating-point type the frozen backbone, and products with its features, run in."""

import torch
from detectron2.config import CfgNode


def cpu_has(feature: str) -> bool:
    return getattr(torch.cpu, f"_is_{feature}_supported", lambda: False)()


def frozen_precision(cfg: CfgNode) -> torch.dtype:
    """bfloat16 is several times as fast with the instructions for it, and far slower without."""
    if cfg.MODEL.FROZEN.PRECISION != "auto":
        return getattr(torch, cfg.MODEL.FROZEN.PRECISION)
    is_fast = cfg.MODEL.DEVICE == "cpu" and cpu_has("avx512_bf16")
    return torch.bfloat16 if is_fast else torch.float32
