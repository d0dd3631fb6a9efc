# R-FCN on ResNet-50: dilated res5, a 1024-channel layer, 7 x 7 bins, class-agnostic boxes.
_BASE_: fast_rcnn_vgg16.yaml
MODEL:
  TIMM:
    NAME: resnet50.tv_in1k
    OUTPUT_STRIDE: 16
  ROI_HEADS:
    NAME: RFCNROIHeads
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead  # used only if ROI_HEADS.NAME is set to FastRCNNROIHeads
    NUM_FC: 2
    CONV_DIM: 1024
    CLS_AGNOSTIC_BBOX_REG: true
