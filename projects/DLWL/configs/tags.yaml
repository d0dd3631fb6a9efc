# The default recipe for tags alone.
_BASE_: dlwl.yaml
DLWL:
  FIXED_COUNT: 1.2
  BOOTSTRAP: {WEIGHT: 0.9, FINAL_WEIGHT: 0.5}
  UNPICKED: background
  SPREAD_IOU: 0.6
  TAGS_ALONE:
    PROPOSALS: SimilarityProposer
    WSDDN: FrozenWSDDNROIHeads
    WSDDN_ITER_FACTOR: 0.25
    FINAL_ITER_FACTOR: 0.4
    FINAL_COUNT: 1.1
