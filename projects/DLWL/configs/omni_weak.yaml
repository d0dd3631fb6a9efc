_BASE_: dlwl.yaml
DLWL:
  METHOD: omni-weak
