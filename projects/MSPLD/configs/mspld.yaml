# The default recipe for boxes plus unlabelled images: two detectors on two layers of one backbone.
_BASE_: ../../../lowshot_d2/configs/boxes.yaml
DATALOADER:
  POOL_SHARE: 0.5
  SAMPLER_TRAIN: RepeatFactorTrainingSampler
  REPEAT_THRESHOLD: 0.1
MSPLD:
  MODELS:
    - ""
    - MODEL.RPN.IN_FEATURES "['out1']" MODEL.ROI_HEADS.IN_FEATURES "['out1']"
  ROUNDS: 1
  LEARNED_PROPOSALS: 0
  FRESH_PROPOSALS: true
  SCORING_BATCH: 4
  PACE: pool
  POOL_SHARES: [0.6, 0.7]
  PRIOR:
    MIN_SIDE: 0.0
    NESTED: 0.7
    CROWDED_BOXES: 0
    CROWDED_CLASSES: 0
    ALLOWANCE: 1.1
    ALLOWANCE_OF: images
    KEEP_UNSURE: true
  WARM_START: true
  ROUND_ITER_FACTOR: 0.12
  FINAL: student
  STUDENT_ITER_FACTOR: 0.15
