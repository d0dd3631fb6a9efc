_BASE_: mspld_trio.yaml
METHOD: MSPLD  # also with SPLIT.POOL tags, which then filter the pseudo boxes
DATASETS:
  TRAIN: [voc_2007_trainval]
  TEST: [voc_2007_test]
  SPLIT: {SHOTS: 3, POOL: nothing}
ANALYSIS:
  POOL_TRUTH: voc_2007_trainval
