# The default recipe for boxes plus tags.
_BASE_: ../../../lowshot_d2/configs/boxes.yaml
MODEL:
  PROPOSAL_GENERATOR:
    NAME: DLWLAffinityProposer
  ROI_HEADS:
    NAME: DLWLFactorisedROIHeads
DATALOADER:
  SAMPLER_TRAIN: RepeatFactorTrainingSampler
  REPEAT_THRESHOLD: 0.1
DLWL:
  COUNTS: image
  SPREAD_IOU: 0.75
  MIN_RELATIVE_SCORE: 0.5
  UNPICKED: background_or_tagged
  BOOTSTRAP:
    AS_PROPOSALS: 16
  PATCH_ROUNDS: 2
  WARM_START: true
  ITER_FACTOR: 0.25
