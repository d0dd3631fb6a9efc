"""Which floating-point type a frozen network, and products with its features, run in."""

import os
from contextlib import AbstractContextManager, nullcontext

import torch
from detectron2.config import CfgNode
from torch import nn


def cpu_has(feature: str) -> bool:
    return getattr(torch.cpu, f"_is_{feature}_supported", lambda: False)()


def fastest_precision(device: str) -> torch.dtype:
    """bfloat16 is several times as fast with the instructions for it, and far slower without."""
    if device.startswith("cuda"):
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device == "cpu" and cpu_has("avx512_bf16")
    return torch.bfloat16 if is_native else torch.float32


def frozen_precision(cfg: CfgNode) -> torch.dtype:
    chosen = cfg.MODEL.FROZEN.PRECISION
    return fastest_precision(cfg.MODEL.DEVICE) if chosen == "auto" else getattr(torch, chosen)


def products_in(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[object]:
    """Have the layers of a network that keeps float32 weights run in `dtype`."""
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def to_precision(network: nn.Module, dtype: torch.dtype, device: str) -> nn.Module:
    """Ready `network` to run in `dtype` once it is on `device`."""
    # oneDNN compiles a kernel for each shape, and rescaled maps have more than the 1,024 it keeps.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")
    if dtype == torch.bfloat16 and device == "cpu" and not cpu_has("amx_tile"):
        # Without AMX, fused attention has no fast bfloat16 kernel; plain products do.
        for module in network.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False  # type: ignore[assignment]
    return network.to(dtype)
