# The default recipe for boxes plus unlabelled images: two detectors on one backbone. The heads of
# the second learn from true boxes alone, so its errors are its own; its patch network has the pool.
_BASE_: ../../../lowshot_d2/configs/boxes.yaml
DATALOADER:
  POOL_SHARE: 0.5
  SAMPLER_TRAIN: RepeatFactorTrainingSampler
  REPEAT_THRESHOLD: 0.1
MSPLD:
  MODELS:
    - ""
    - DATALOADER.POOL_SHARE 0.0
  ROUNDS: 2
  LEARNED_PROPOSALS: 0
  RANKED: true
  FRESH_PROPOSALS: true
  SCORING_BATCH: 4
  PACE: pool
  POOL_SHARES: [0.6, 0.7]
  RECOUNT: false
  PRIOR:
    MIN_SIDE: 0.0
    NESTED: 0.7
    CROWDED_BOXES: 0
    CROWDED_CLASSES: 0
    ALLOWANCE: 1.1
    ALLOWANCE_OF: images
    MAX_THRESHOLD: 0.5
    KEEP_UNSURE: true
  FIRST_ITER_FACTOR: 3.0
  WARM_START: true
  ROUND_ITER_FACTOR: 0.12
  FINAL: distilled
  STUDENT_ITER_FACTOR: 0.15
