"""Proposals that need no labels: made through OpenCV and cached, or read from existing files."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..config import cache_root
from ..errors import InputError, listing, require_choice
from ..files import atomic_write
from ..parallel import map_images_on_all_ranks
from .dataset import Record
from .images import read_image
from .proposal_files import ProposalFiles

LONG_SIDE = 500  # both methods were tuned at VOC's size, and slow down quickly above it
MOST = 2000  # from each method


class ProposalStore:
    """Call it with a record for that image's (P, 4) float32 proposals, best first."""

    def __init__(self, cfg: CfgNode) -> None:
        self.methods, self.edge_model = cfg.PROPOSALS.METHODS, cfg.PROPOSALS.EDGE_MODEL
        for method in self.methods or [None]:
            require_choice("PROPOSALS.METHODS", method, ["selective_search", "edge_boxes"])
        paths = [*cfg.DATASETS.PROPOSAL_FILES_TRAIN, *cfg.DATASETS.PROPOSAL_FILES_TEST]
        self.files = ProposalFiles([Path(path) for path in paths]) if paths else None
        model = Path(self.edge_model).read_bytes() if self.edge_model else b""
        root = cache_root(cfg) / "proposals-1"
        self.folders = {
            "selective_search": root / "selective_search",
            "edge_boxes": root / f"edge_boxes-{hashlib.sha256(model).hexdigest()[:16]}",
        }

    def __call__(self, record: Record) -> np.ndarray:
        if self.files:
            return self.files.boxes(record)
        return _interleaved([self._cached(method, record) for method in self.methods])

    def fill(self, records: Sequence[Record]) -> None:
        """Have every image's proposals ready, or name the images that the files lack."""
        if self.files:
            if absent := [r["file_name"] for r in records if not self.files.has(r)]:
                raise InputError(
                    f"The proposal files have nothing for:{listing(absent)}\n"
                    "Add their files, or give none so that all proposals are computed."
                )
            return
        missing = [r for r in records if not all(self._path(m, r).exists() for m in self.methods)]
        if missing := comm.all_gather(missing)[0]:
            map_images_on_all_ranks(lambda record: len(self(record)), missing, "Proposals")

    def _path(self, method: str, record: Record) -> Path:
        return self.folders[method] / f"{record['digest']}.npy"

    def _cached(self, method: str, record: Record) -> np.ndarray:
        try:
            return np.load(self._path(method, record))
        except (OSError, ValueError, EOFError):
            pass
        scale = min(LONG_SIDE / max(record["height"], record["width"]), 1)
        size = max(round(record["height"] * scale), 16), max(round(record["width"] * scale), 16)
        image = read_image(record, size)
        is_search = method == "selective_search"
        boxes = selective_search(image) if is_search else edge_boxes(image, self.edge_model)
        boxes *= [record["width"] / size[1], record["height"] / size[0]] * 2
        with atomic_write(self._path(method, record)) as file:
            np.save(file, boxes)
        return boxes


def selective_search(image: np.ndarray) -> np.ndarray:
    """The "fast" variant, on an RGB image."""
    search = _opencv().ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(np.ascontiguousarray(image[..., ::-1]))
    search.switchToSelectiveSearchFast()
    return _corners(search.process(), image)


def edge_boxes(image: np.ndarray, edge_model: str = "") -> np.ndarray:
    """EdgeBoxes on an RGB image, from a structured edge model's edges, or else from gradients."""
    cv2 = _opencv()
    if edge_model:
        detector = cv2.ximgproc.createStructuredEdgeDetection(edge_model)
        edges = detector.detectEdges(image.astype(np.float32) / 255)
        orientation = detector.computeOrientation(edges)
        edges = detector.edgesNms(edges, orientation)
    else:
        smooth = cv2.GaussianBlur(image, (0, 0), 1.5)
        grey = cv2.cvtColor(smooth, cv2.COLOR_RGB2GRAY)
        dx, dy = cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1)
        thin = cv2.Canny(smooth, 20, 60, L2gradient=True) > 0
        edges, orientation = np.tanh(np.hypot(dx, dy) / 150) * thin, np.arctan2(dy, dx) % np.pi
    finder = cv2.ximgproc.createEdgeBoxes(maxBoxes=MOST)
    return _corners(finder.getBoundingBoxes(edges, orientation)[0], image)


def _corners(xywh: Any, image: np.ndarray) -> np.ndarray:
    """x0, y0, x1, y1 inside the image. A featureless image proposes itself."""
    whole = [image.shape[1], image.shape[0]]
    boxes = np.array(xywh if len(xywh) else [0, 0, *whole], np.float32).reshape(-1, 4)[:MOST]
    boxes[:, 2:] = np.minimum(boxes[:, :2] + boxes[:, 2:], whole)
    return boxes


def _interleaved(lists: Sequence[np.ndarray]) -> np.ndarray:
    """The union of ranked lists, taking from each in turn."""
    if len(lists) == 1:
        return lists[0]
    boxes = np.concatenate(lists)
    boxes = boxes[np.concatenate([np.arange(len(part)) for part in lists]).argsort(kind="stable")]
    return boxes[np.sort(np.unique(boxes, axis=0, return_index=True)[1])]


def _opencv() -> Any:
    try:
        import cv2

        cv2.ximgproc.createEdgeBoxes  # noqa: B018
    except (ImportError, AttributeError):
        raise InputError(
            "Selective search and EdgeBoxes need OpenCV's contrib modules. Run "
            "`pip install opencv-contrib-python-headless`, in place of any other OpenCV package."
        ) from None
    return cv2
