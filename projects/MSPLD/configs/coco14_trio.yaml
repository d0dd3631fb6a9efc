_BASE_: voc07_trio.yaml
DATASETS:
  TRAIN: [coco_2014_train]
  TEST: [coco_2014_val]
TEST:
  METRIC: location
ANALYSIS:
  POOL_TRUTH: coco_2014_train
