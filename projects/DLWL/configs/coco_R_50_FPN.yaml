# COCO-N-strong and COCO-N-weak (Section 4.2). SHOTS is N.
_BASE_: dlwl_R_50_FPN.yaml
DATASETS:
  TRAIN: [coco_2017_train]
  TEST: [coco_2017_val]
  SPLIT: {SHOTS: 10, NUM_CLASSES: 10, POOL: counts}  # used only with DLWL.COUNTS image
