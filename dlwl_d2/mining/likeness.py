"""Telling an edited copy of a photo from another photo.

Embeddings survive every edit, but two photos of one breed of dog are as close as a copy is. So they
only nominate, and the layout of light and dark decides.
"""

from collections.abc import Iterator, Sequence

import faiss
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from lowshot_d2.modeling.box_grids import grid_weights

from .embedding import load_embedder

THUMBNAIL, GRID = 40, 16
NOMINEES, LEAST_COSINE = 4, 0.7
# Where a crop may start and end along each axis.
WINDOWS = [(0, 1), *((s / 40, 1 - (4 - s) / 40) for s in range(5)), (0, 0.8), (0.1, 0.9), (0.2, 1)]


def signatures(images: Sequence[Image.Image | None], embedder: str) -> np.ndarray:
    """For each image, a grey thumbnail, then the mean embedding of it and its mirror image."""
    grey = [image and ImageOps.autocontrast(image.convert("L")) for image in images]
    embed = load_embedder(embedder)
    vectors = embed(image and image.convert("RGB") for image in grey)
    vectors += embed(image and ImageOps.mirror(image).convert("RGB") for image in grey)
    faiss.normalize_L2(vectors)
    blank, size = Image.new("L", (1, 1)), (THUMBNAIL, THUMBNAIL)
    thumbnails = np.array([(image or blank).resize(size, Image.Resampling.BOX) for image in grey])
    return np.c_[thumbnails.reshape(len(images), -1), vectors].astype(np.float32)


def same_photos(first: np.ndarray, second: np.ndarray, least: float) -> Iterator[tuple[int, int]]:
    """Pairs of `signatures` whose layouts correlate by more than `least`."""
    split = THUMBNAIL**2
    index = faiss.IndexFlatIP(first.shape[1] - split)
    index.add(second[:, split:])
    for start in range(0, len(first), 256):
        own = first[start : start + 256]
        cosines, nearest = index.search(own[:, split:], NOMINEES)
        i, rank = np.nonzero(cosines > LEAST_COSINE)
        j = nearest[i, rank]
        a, b = (
            torch.from_numpy(t).view(-1, THUMBNAIL, THUMBNAIL)
            for t in (own[i, :split], second[j, :split])
        )
        is_same = (correlation(a, b) > least).numpy()
        yield from zip((start + i[is_same]).tolist(), j[is_same].tolist(), strict=True)


def correlation(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """(N,) for pairs of thumbnails: the best over mirroring, and crops of either, of how their
    local contrasts correlate. Plain brightness would make all photos with a sky alike."""
    spans = THUMBNAIL * torch.tensor(WINDOWS).repeat_interleave(2, 1)
    weights = grid_weights(spans, THUMBNAIL, THUMBNAIL, GRID, context=1)[0]

    def crops(thumbnails: torch.Tensor) -> torch.Tensor:
        grids = torch.einsum("aiy,nyx,bjx->nabij", weights, thumbnails, weights).flatten(1, 2)
        contrast = grids - F.avg_pool2d(grids, 5, 1, 2, count_include_pad=False)
        return F.normalize(contrast.flatten(2), dim=2)

    a = crops(first)
    views = crops(second), crops(second.flip(2))
    scores = [x @ y[:, 0, :, None] for b in views for x, y in [(a, b), (b, a)]]
    return torch.cat(scores, 1).amax((1, 2))
