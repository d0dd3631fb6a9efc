# The paper's best combination (Table 7).
_BASE_: fast_rcnn_vgg16.yaml
MSPLD:
  MODELS:
    - ""
    - rfcn_R_50 MODEL.ROI_HEADS.OHEM True
    - rfcn_R_101
ANALYSIS:
  EVERY_MODEL: true
