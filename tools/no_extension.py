"""`make env` installs this as ``detectron2._C``, the compiled part that detectron2 always imports.

Only rotated boxes, deformable convolutions on a GPU and ``COCOeval_opt`` call it.
"""

from typing import NoReturn


def get_compiler_version() -> str:
    return "not compiled"


get_cuda_version = get_compiler_version


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(f"{name} needs a compiled detectron2. See docs/configuration.md.")
