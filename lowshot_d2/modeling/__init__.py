"""Importing this package registers its components with detectron2."""

from .. import compat  # noqa: F401
from .affinity_proposer import AffinityProposer
from .factorised_heads import FactorisedROIHeads
from .frozen_rcnn import FrozenRCNN
from .scoring import ScoringROIHeads, StandardScoringROIHeads
from .timm_backbone import TimmBackbone
from .vgg_head import VGGBoxHead

__all__ = [
    "AffinityProposer",
    "FactorisedROIHeads",
    "FrozenRCNN",
    "ScoringROIHeads",
    "StandardScoringROIHeads",
    "TimmBackbone",
    "VGGBoxHead",
]
