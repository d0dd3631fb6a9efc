"""Using a trained run from Python."""

from os import PathLike
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image

from .data import Dataset, Record, check_images
from .data.dataset import new_record
from .data.images import content_digest, upright_rgb
from .engine.detector import load_detector
from .engine.run_folder import RunFolder
from .memory import keep_freed_memory

Picture = str | PathLike[str] | np.ndarray | Image.Image


class Predictor:
    """A finished run's detector. `lowshot_d2.load` makes one.

    Attributes:
        classes: the names that ``pred_classes`` index.
        threshold: the least score of a detection that is returned.
    """

    def __init__(self, run: str | PathLike[str], threshold: float | None = None) -> None:
        keep_freed_memory()
        folder = RunFolder(Path(run))
        self._detector = load_detector(folder.path)
        self.classes: list[str] = folder.read_manifest()["classes"]
        self.threshold = folder.read_threshold() if threshold is None else threshold

    @torch.no_grad()
    def __call__(self, image: Picture) -> Instances:
        """Detect in a file, a Pillow image, or an (H, W, 3) uint8 RGB array.

        Returns:
            ``pred_boxes`` (x0, y0, x1, y1 in the image's pixels), ``scores`` and ``pred_classes``,
            best first, on the CPU.
        """
        detector = self._detector
        found = detector.model([detector.mapper.for_test(_record(image))])[0]["instances"]
        return found[found.scores >= self.threshold].to("cpu")


def _record(image: Picture) -> Record:
    if isinstance(image, str | PathLike):
        return check_images(Dataset("The input", [new_record(Path(image), 0)])).records[0]
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)]:
            raise ValueError(f"expected (H, W, 3) uint8 RGB, got {array.shape} {array.dtype}")
        image = Image.fromarray(array)
    image = upright_rgb(image.copy())
    digest = content_digest(repr(image.size).encode() + image.tobytes())
    return {**new_record(Path(), 0, image.height, image.width), "decoded": image, "digest": digest}
