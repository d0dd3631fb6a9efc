# LVIS with images mined for its rare classes (Section 4.3).
_BASE_: dlwl_R_50_FPN.yaml
MODEL:
  ROI_HEADS:
    SCORE_THRESH_TEST: 0.0001
DATASETS:
  TRAIN: [lvis_v0.5_train]
  TAGS: [lvis_v0.5_mined]
  TEST: [lvis_v0.5_val]
TEST:
  DETECTIONS_PER_IMAGE: 300
