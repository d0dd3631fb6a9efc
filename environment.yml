# What `make env` starts from. It adds detectron2 itself, then the dependencies in setup.py.
name: lowshot
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - httpx2<2.19  # 2.19 fails every model download if HF_HUB_ETAG_TIMEOUT is very long
      # What detectron2 imports.
      - cloudpickle
      - fvcore
      - hydra-core
      - matplotlib
      - tensorboard
