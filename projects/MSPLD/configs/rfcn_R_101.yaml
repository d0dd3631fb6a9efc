_BASE_: rfcn_R_50.yaml
MODEL:
  TIMM:
    NAME: resnet101.tv_in1k
