"""Proposal files made by other programs. Images are matched by file stem, or else by image id."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from detectron2.structures import BoxMode

from ..errors import InputError
from ..files import read_array_pickle
from .dataset import Record

DEMO_SUFFIX = "_boxes"


class ProposalFiles:
    """Reads any mix of:

    - one ``.mat`` for a split, with cells ``images`` and ``boxes``: 1-based y1, x1, y2, x2;
    - a folder with ``<image>.mat`` (MCG: ``boxes`` or ``bboxes``, in that same order) or
      ``<image>_boxes.mat`` (Fast R-CNN's demo: 0-based x1, y1, x2, y2);
    - detectron2's pickle of ``ids``, ``boxes`` and ``objectness_logits``.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.entries: dict[str, np.ndarray | Path] = {}
        for path in paths:
            try:
                if path.is_dir():
                    files = path.rglob("*.mat")
                    self.entries.update({f.stem.removesuffix(DEMO_SUFFIX): f for f in files})
                elif path.suffix.lower() == ".mat":
                    self.entries.update(_read_split(path))
                else:
                    self.entries.update(_read_pickle(path))
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{path} is not a proposal file for a split ({error!r}). "
                    "For one file an image, give their folder."
                ) from None

    def _key(self, record: Record) -> str:
        stem = Path(record["file_name"]).stem
        return stem if stem in self.entries else str(record["image_id"])

    def has(self, record: Record) -> bool:
        return self._key(record) in self.entries

    def boxes(self, record: Record) -> np.ndarray:
        """(P, 4) float32 x0, y0, x1, y1 inside the image, best first."""
        if not self.has(record):
            raise InputError(f"The proposal files have nothing for {record['file_name']}. Add it.")
        entry = self.entries[self._key(record)]
        boxes = _read_image_file(entry) if isinstance(entry, Path) else entry
        boxes = boxes.clip(0, [record["width"], record["height"]] * 2).astype(np.float32)
        return boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]


def _read_mat(path: Path) -> dict[str, Any]:
    try:
        return scipy.io.loadmat(path)
    except (NotImplementedError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{path}: {error}. In MATLAB, save it again with '-v7'.") from None


def _from_matlab(boxes: np.ndarray, path: Path) -> np.ndarray:
    boxes = boxes.reshape(-1, 4).astype(np.float32)
    if (boxes < 1).any():
        raise InputError(
            f"{path} has a coordinate below 1, so it is not in MATLAB's 1-based y1, x1, y2, x2. "
            f"Name a file of 0-based x1, y1, x2, y2 boxes <image>{DEMO_SUFFIX}.mat."
        )
    return boxes[:, [1, 0, 3, 2]] - np.array([1, 1, 0, 0], np.float32)


def _read_split(path: Path) -> dict[str, np.ndarray]:
    content = _read_mat(path)
    cells = zip(content["images"].ravel(), content["boxes"].ravel(), strict=True)
    return {str(np.ravel(name)[0]): _from_matlab(boxes, path) for name, boxes in cells}


def _read_image_file(path: Path) -> np.ndarray:
    content = _read_mat(path)
    boxes = content.get("boxes", content.get("bboxes"))
    if boxes is None:
        raise InputError(f"{path} has neither 'boxes' nor 'bboxes'. Take it out of the folder.")
    if path.stem.endswith(DEMO_SUFFIX):
        return boxes.reshape(-1, 4) + np.array([0, 0, 1, 1], np.float32)
    return _from_matlab(boxes, path)


def _read_pickle(path: Path) -> dict[str, np.ndarray]:
    content = read_array_pickle(path)
    ids = content["ids"] if "ids" in content else content["indexes"]
    scores = content["objectness_logits"] if "objectness_logits" in content else content["scores"]
    mode = BoxMode(content.get("bbox_mode", BoxMode.XYXY_ABS))
    return {
        str(image): BoxMode.convert(np.reshape(boxes, (-1, 4)), mode, BoxMode.XYXY_ABS)[
            np.argsort(-np.ravel(score).astype(float), kind="stable")
        ]
        for image, boxes, score in zip(ids, content["boxes"], scores, strict=True)
    }
