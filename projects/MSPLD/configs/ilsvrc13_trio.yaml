_BASE_: voc07_trio.yaml
DATASETS:
  TRAIN: [ilsvrc_2013_train]
  TEST: [ilsvrc_2013_val]
TEST:
  METRIC: ilsvrc
ANALYSIS:
  POOL_TRUTH: ilsvrc_2013_train
