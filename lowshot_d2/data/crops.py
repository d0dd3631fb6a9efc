"""Training on a part of a large image, so that a step costs the same whatever the image's size."""

import numpy as np

from .dataset import Record

SURE_SHARE = 0.7  # an object of which less than this is in the crop is no longer a sure target
CONTEXT = 1.5  # a crop is at least this many times as large as the object that it is placed on


def random_crop(
    record: Record,
    size: tuple[int, int],
    step: int,
    side: int,
    on_object: float,
    rng: np.random.Generator,
) -> Record:
    """A boxed record for a part of its image, with "crop": its x0, y0, x1, y1 at `size`.

    Args:
        size: the height and width at which the image is read.
        step, side: at that size, what the crop's edges are multiples of, and how long they are.
        on_object: the chance that it is placed to hold one of the sure objects.
    """
    whole = np.array(size[::-1]) // step
    pixels = np.array([record["width"], record["height"]]) / whole
    objects = record["annotations"]
    boxes = np.array([a["bbox"] for a in objects], float).reshape(-1, 2, 2)
    sure = [i for i, a in enumerate(objects) if not (a["iscrowd"] or a.get("unsure"))]
    extent = np.minimum(max(side // step, 1), whole)
    first, last = np.zeros(2, int), whole - extent
    if sure and rng.random() < on_object:
        low, high = (boxes[rng.choice(sure)] / pixels).clip(0, whole)
        low, high = np.floor(low).astype(int), np.ceil(high).astype(int)
        extent = np.ceil(CONTEXT * (high - low)).astype(int).clip(extent, whole)
        first, last = np.maximum(high - extent, 0), np.minimum(low, whole - extent)
    start = rng.integers(first, last + 1)

    width, height = extent * pixels
    seen = (boxes - start * pixels).clip(0, [width, height])
    shares = np.diff(seen, axis=1).prod((1, 2)) / np.diff(boxes, axis=1).prod((1, 2)).clip(1e-9)
    kept = [
        {**a, "bbox": box.ravel().tolist(), "unsure": a.get("unsure") or share < SURE_SHARE}
        for a, box, share in zip(objects, seen, shares, strict=True)
        if share > 0
    ]
    crop = (np.append(start, start + extent) * step).tolist()
    return {**record, "annotations": kept, "width": width, "height": height, "crop": crop}
