"""Images as unit vectors, from any timm model."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import batched
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from lowshot_d2.errors import InputError
from lowshot_d2.files import atomic_write
from lowshot_d2.modeling.precision import fastest_precision, to_precision

SIDE = 224


class Embedder:
    def __init__(self, name: str) -> None:
        try:
            try:
                model = timm.create_model(name, pretrained=True, num_classes=0, img_size=SIDE)
            except TypeError:  # a model that takes any size
                model = timm.create_model(name, pretrained=True, num_classes=0)
        except (RuntimeError, OSError) as error:
            raise InputError(f"--embedder {name!r} could not be built: {error}") from None
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.batch = 8 if self.device == "cpu" else 128
        self.dtype = fastest_precision("cpu") if self.device == "cpu" else torch.float16
        self.model = to_precision(model, self.dtype, self.device).eval().to(self.device)
        self.mean, self.std = (
            255 * torch.tensor(model.pretrained_cfg[key], device=self.device).view(3, 1, 1)
            for key in ("mean", "std")
        )
        self.width = self._forward([Image.new("RGB", (SIDE, SIDE))]).shape[1]

    def __call__(self, images: Iterable[Image.Image | None]) -> np.ndarray:
        """(N, D) float32 for SIDE x SIDE RGB images; zeros in place of None."""
        parts = [np.zeros((0, self.width), np.float32)]
        for batch in batched(images, self.batch):
            parts.append(np.zeros((len(batch), self.width), np.float32))
            if present := [image for image in batch if image]:
                parts[-1][[bool(image) for image in batch]] = self._forward(present)
        return np.concatenate(parts)

    @torch.inference_mode()
    def _forward(self, images: list[Image.Image]) -> np.ndarray:
        pixels = torch.from_numpy(np.array(images)).to(self.device).permute(0, 3, 1, 2)
        vectors = self.model(((pixels - self.mean) / self.std).to(self.dtype))
        return F.normalize(vectors.float()).cpu().numpy()


@lru_cache(1)
def load_embedder(name: str) -> Embedder:
    return Embedder(name)


def write_vectors(path: Path, vectors: np.ndarray) -> None:
    with atomic_write(path) as file:
        np.save(file, vectors.astype(np.float16))


def read_vectors(paths: Iterable[Path]) -> np.ndarray:
    """Several float16 shards as one float32 array."""
    return torch.cat([torch.from_numpy(np.load(path)) for path in paths]).float().numpy()
