"""MSPLD: detectors that teach each other on unlabelled images. Importing it registers them."""

import lowshot_d2.compat  # noqa: F401

from .config import add_mspld_config
from .fast_rcnn import FastRCNNROIHeads
from .fused_rcnn import FusedRCNN
from .googlenet import GoogLeNet
from .rfcn import RFCNROIHeads

__all__ = [
    "FastRCNNROIHeads",
    "FusedRCNN",
    "GoogLeNet",
    "RFCNROIHeads",
    "add_mspld_config",
]
