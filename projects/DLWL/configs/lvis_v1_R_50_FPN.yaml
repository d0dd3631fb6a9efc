_BASE_: lvis_v05_R_50_FPN.yaml
DATASETS:
  TRAIN: [lvis_v1_train]
  TAGS: [lvis_v1_mined]
  TEST: [lvis_v1_val]
