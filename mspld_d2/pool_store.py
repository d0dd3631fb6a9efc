"""One array for each pool image, on disk in chunks, so that memory does not grow with the pool."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

import numpy as np
import torch
from detectron2.utils import comm

from lowshot_d2.files import read_ragged, write_ragged
from lowshot_d2.parallel import map_images_on_all_ranks
from lowshot_d2.structures import Scored

from .committee import Shared


class PoolStore:
    """Chunks are the unit of work: they are shared out between threads and ranks, and survive a
    kill."""

    def __init__(self, folder: Path, images: int, chunk: int) -> None:
        self.folder = folder
        self.chunks = [range(i, min(i + chunk, images)) for i in range(0, images, chunk)]

    def _path(self, chunk: range) -> Path:
        return self.folder / f"{chunk.start:09}.npz"

    def fill(self, compute: Callable[[range], Sequence[np.ndarray]], title: str) -> None:
        """Write the chunks that are missing, with `compute` giving the arrays of their images."""

        def write(chunk: range) -> None:
            write_ragged(self._path(chunk), rows=compute(chunk))

        missing = [chunk for chunk in self.chunks if not self._path(chunk).exists()]
        if missing := comm.all_gather(missing)[0]:
            map_images_on_all_ranks(write, missing, title, "batch")

    def read(self, chunk: range) -> list[np.ndarray]:
        return read_ragged(self._path(chunk), "rows")[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        for chunk in self.chunks:
            yield from self.read(chunk)

    def __getitem__(self, image: int) -> np.ndarray:
        chunk, within = divmod(image, len(self.chunks[0]))
        return self.read(self.chunks[chunk])[within]


@dataclass
class PoolScores:
    """Gives each pool image's proposals, and each teacher's output for them."""

    proposals: PoolStore
    """Holds `Shared.rows`."""
    outputs: Sequence[PoolStore]

    def __iter__(self) -> Iterator[tuple[Shared, list[Scored]]]:
        return starmap(_unpacked, zip(self.proposals, *self.outputs, strict=True))

    def __getitem__(self, image: int) -> tuple[Shared, list[Scored]]:
        return _unpacked(*(store[image] for store in [self.proposals, *self.outputs]))


def _unpacked(proposals: np.ndarray, *rows: np.ndarray) -> tuple[Shared, list[Scored]]:
    return Shared.of(proposals), [Scored(*torch.from_numpy(r).tensor_split([4], 1)) for r in rows]
