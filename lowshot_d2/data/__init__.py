"""Readers for boxes, tags and images, and the way from them to a model's inputs."""

from typing import TYPE_CHECKING

from .. import compat  # noqa: F401
from ..lazy import lazy_names
from .dataset import Dataset, Record
from .images import check_images
from .sources import load_boxes, load_images, load_tags

if TYPE_CHECKING:
    from .catalog import register
    from .loader import build_train_loader
    from .mapper import Mapper

__getattr__ = lazy_names(
    __name__, {"Mapper": "mapper", "build_train_loader": "loader", "register": "catalog"}
)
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
