_BASE_: voc07_trio.yaml
DATASETS:
  TRAIN: [voc_2012_train]
  TEST: [voc_2012_val]
TEST:
  METRIC: voc12
ANALYSIS:
  POOL_TRUTH: voc_2012_train
