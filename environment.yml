# The CPU environment that `make env` creates. detectron2 is not on PyPI; this is the build of
# its 0.6 release. The project's own dependencies are in setup.py.
name: lowshot
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - pytorch=2.10.*=cpu*
  - torchvision=0.25
  - timm=1.0
  - numpy=2
  - scipy=1
  - pip
