"""Finding the same photo in two sets, also after it was resized or saved again."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from .dataset import Record
from .images import read_image

THUMBNAIL_RMS = 5.0  # grey levels; photos whose thumbnails are further apart are not compared
MOST_DIFFERENCE = 24  # grey levels, at any one pixel of the closer look
BLOCK = 1024


def copies_of(originals: Sequence[Record], records: Sequence[Record]) -> list[Record | None]:
    """For each record, the original that it is a copy of. All need a ``thumbnail``.

    Thumbnails only nominate. A closer look decides, so that two frames of a fixed camera, which
    differ in one small object, stay two photos.
    """
    same_bytes = {original["digest"]: original for original in originals}
    found = [same_bytes.get(record["digest"]) for record in records]
    known = _thumbnails(originals)
    for start in range(0, len(records), BLOCK):
        block = _thumbnails(records[start : start + BLOCK])
        squares = (block**2).sum(1)[:, None] - 2 * block @ known.T + (known**2).sum(1)
        nearest = squares.argmin(1)
        for i in np.flatnonzero(squares.min(1) < THUMBNAIL_RMS**2 * known.shape[1]).tolist():
            original = originals[int(nearest[i])]
            if not found[start + i] and _look_the_same(original, records[start + i]):
                found[start + i] = original
    return found


def _thumbnails(records: Sequence[Record]) -> np.ndarray:
    pixels = np.array([np.frombuffer(record["thumbnail"], np.uint8) for record in records])
    return pixels.astype(np.float32) - 128


def _look_the_same(first: Record, second: Record) -> bool:
    """Compare at a third of the smaller one's size, where JPEG's noise has averaged out."""
    height, width = (min(max(min(first[k], second[k]) // 3, 1), 512) for k in ("height", "width"))
    a, b = (
        np.asarray(Image.fromarray(read_image(record, (height, width))).convert("L"), np.int16)
        for record in (first, second)
    )
    return bool(np.abs(a - b).max() <= MOST_DIFFERENCE)
