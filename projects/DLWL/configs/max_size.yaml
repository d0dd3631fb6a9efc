_BASE_: dlwl.yaml
DLWL:
  MATCHER: MaxSizeMatcher
  LOSS_WEIGHT: 6.4  # Detic's 0.1, for one proposal in a mean over 64
  BOOTSTRAP:
    ENABLED: false
