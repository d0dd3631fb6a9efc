"""DLWL: detection from a few boxes plus image-level tags. Importing it registers its components."""

import lowshot_d2.compat  # noqa: F401

from .assignment import assign_labels
from .baselines import MaxSizeMatcher
from .config import add_dlwl_config
from .matcher import WEAK_MATCHER_REGISTRY, LPMatcher
from .proposal_generator import DLWLRPN, DLWLAffinityProposer
from .roi_heads import DLWLFactorisedROIHeads, DLWLROIHeads
from .similarity_proposer import SimilarityProposer
from .wsddn import FrozenWSDDNROIHeads, WSDDNROIHeads

__all__ = [
    "DLWLRPN",
    "WEAK_MATCHER_REGISTRY",
    "DLWLAffinityProposer",
    "DLWLFactorisedROIHeads",
    "DLWLROIHeads",
    "FrozenWSDDNROIHeads",
    "LPMatcher",
    "MaxSizeMatcher",
    "SimilarityProposer",
    "WSDDNROIHeads",
    "add_dlwl_config",
    "assign_labels",
]
