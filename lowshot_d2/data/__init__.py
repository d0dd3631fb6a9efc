"""Readers for boxes, tags and images, and the way from them to a model's inputs."""

from importlib import import_module
from typing import TYPE_CHECKING

from .. import compat  # noqa: F401
from .dataset import Dataset, Record
from .images import check_images
from .sources import load_boxes, load_images, load_tags

if TYPE_CHECKING:
    from .catalog import register
    from .loader import build_train_loader
    from .mapper import Mapper

# These load PyTorch, which takes seconds, so they are imported on first use.
_NEED_TORCH = {"Mapper": ".mapper", "build_train_loader": ".loader", "register": ".catalog"}

__all__ = [
    "Dataset",
    "Mapper",
    "Record",
    "build_train_loader",
    "check_images",
    "load_boxes",
    "load_images",
    "load_tags",
    "register",
]


def __getattr__(name: str) -> object:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_NEED_TORCH[name], __name__), name)
