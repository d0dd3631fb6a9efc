"""DLWL: detection from a few boxes plus image-level tags.

Names load on first use, so that the solver and the tag scan do not wait for torch. Importing
`add_dlwl_config` registers the components with detectron2.
"""

from lowshot_d2.lazy import lazy_names

_MODULES = {
    "assign_labels": "assignment",
    "add_dlwl_config": "config",
    "WEAK_MATCHER_REGISTRY": "matcher",
    "LPMatcher": "matcher",
    "MaxSizeMatcher": "baselines",
    "DLWLRPN": "proposal_generator",
    "DLWLAffinityProposer": "proposal_generator",
    "SimilarityProposer": "similarity_proposer",
    "DLWLROIHeads": "roi_heads",
    "DLWLFactorisedROIHeads": "roi_heads",
    "WSDDNROIHeads": "wsddn",
    "FrozenWSDDNROIHeads": "wsddn",
}
__all__ = list(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
