"""Readers for boxes, tags and images, and the way from them to a model's inputs."""

from .. import compat  # noqa: F401
from .dataset import Dataset, Record
from .images import check_images
from .loader import build_train_loader
from .mapper import Mapper
from .sources import load_boxes, load_images, load_tags, register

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
