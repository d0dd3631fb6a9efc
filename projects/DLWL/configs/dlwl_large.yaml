# The default recipe for boxes plus tags on DINOv2-L, at a larger size. It needs a GPU.
_BASE_: dlwl.yaml
MODEL:
  FROZEN:
    CROP: 560
  TIMM:
    NAME: vit_large_patch14_dinov2.lvd142m
    EARLIER_LAYER: 5
INPUT:
  MIN_SIZE_TEST: 560
  MAX_SIZE_TEST: 560
  WINDOW: 560
