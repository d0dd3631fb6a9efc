_BASE_: voc07_tags_vgg16.yaml
DATASETS:
  TRAIN: [coco_2014_train]
  TEST: [coco_2014_val]
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  STEPS: [60000, 80000]
  MAX_ITER: 90000
