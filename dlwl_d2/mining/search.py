"""Nearest neighbours by inner product, among float16 shards on disk. It uses a GPU if faiss can."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch

from lowshot_d2.errors import InputError
from lowshot_d2.files import atomic_write

from .embedding import read_vectors
from .workers import read_ahead
from .workspace import Skipped

Shard = tuple[str, int]  # a file's name, and its number of vectors

BLOCK = 250_000  # vectors in memory at once
TILE = 1024  # vectors scored at once on a CPU, few enough to stay in its cache
TRAINING_VECTORS = 250_000


def grouped(shards: Sequence[Shard], size: int) -> Iterator[list[Shard]]:
    """Runs of shards that hold at least `size` vectors, but for the last."""
    group: list[Shard] = []
    total = 0
    for shard in shards:
        group.append(shard)
        total += shard[1]
        if total >= size:
            yield group
            group, total = [], 0
    if group:
        yield group


class Best:
    """The k best of several results, each of which numbers its own vectors from 0."""

    def __init__(self, queries: int, k: int) -> None:
        self._heap, self._offset = faiss.ResultHeap(queries, k, keep_max=True), 0

    def add(self, scores: np.ndarray, ids: np.ndarray, vectors: int) -> None:
        self._heap.add_result(np.where(ids < 0, -np.inf, scores), ids + self._offset)
        self._offset += vectors

    def add_every(self, scores: np.ndarray) -> None:
        """Add the (Q, N) scores of N vectors. Only the few that pass the k-th best cost time."""
        passing = np.flatnonzero(scores > self._heap.D[:, :1])  # a heap's top is its worst
        rows, columns = np.divmod(passing, scores.shape[1])
        ranks = np.arange(len(rows)) - np.searchsorted(rows, np.arange(len(scores)))[rows]
        ids = np.full((len(scores), ranks.max(initial=0) + 1), -1)
        ids[rows, ranks] = columns
        self.add(np.take_along_axis(scores, ids, 1), ids, scores.shape[1])

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """(Q, k) scores and ids, best first. The id is -1 where there were too few vectors."""
        self._heap.finalize()
        return self._heap.D, self._heap.I


def _on_gpu(index: Any) -> Any:
    return faiss.index_cpu_to_all_gpus(index) if faiss.get_num_gpus() else index


def _blocks(folder: Path, shards: Sequence[Shard], size: int) -> Iterator[np.ndarray]:
    """Float32 vectors, at most `size` at a time. The disk works while the caller does."""
    files = (torch.from_numpy(np.load(folder / "vectors" / name)) for name, _ in shards)
    with read_ahead(files, len(next(grouped(shards, BLOCK)))) as parts:
        for group in grouped(shards, size):
            first, *rest = islice(parts, len(group))
            joined = torch.cat([first, *rest]) if rest else first
            for start in range(0, len(joined), size):
                yield joined[start : start + size].float().numpy()


def search(
    out: Path,
    shards: list[Shard],
    queries: list[str],
    k: int,
    index: str,
    nprobe: int,
    folder: Path,
) -> Skipped:
    """Write the ``scores`` and ``ids`` of `shards`' best vectors; with `index`, from that file."""
    wanted = read_vectors(folder / "queries" / name for name in queries)
    best = Best(len(wanted), k)
    if index:
        compressed = _read_index(folder / "index" / index)
        if inverted := faiss.try_extract_index_ivf(compressed):
            inverted.nprobe = nprobe
        scores, ids = _on_gpu(compressed).search(wanted, k)
        best.add(scores, ids, compressed.ntotal)
    elif faiss.get_num_gpus():
        flat = _on_gpu(faiss.IndexFlatIP(wanted.shape[1]))
        for block in _blocks(folder, shards, BLOCK):
            flat.reset()
            flat.add(block)
            scores, ids = flat.search(wanted, k)
            best.add(scores, ids, len(block))
    else:
        for tile in _blocks(folder, shards, TILE):
            best.add_every(wanted @ tile.T)
    scores, ids = best.result()
    with atomic_write(out) as file:
        np.savez(file, scores=scores, ids=ids)
    return []


def train_index(out: Path, shards: list[Shard], factory: str, folder: Path) -> Skipped:
    step = max(sum(length for _, length in shards) // TRAINING_VECTORS, 1)
    sample = read_vectors(folder / "vectors" / name for name, _ in shards[::step])
    try:
        index = faiss.index_factory(sample.shape[1], factory, faiss.METRIC_INNER_PRODUCT)
        index.train(sample)
    except RuntimeError as error:
        raise InputError(
            f"--index {factory} could not be trained on {len(sample):,} vectors: {error}\n"
            "Choose a smaller index, or leave it out for an exact search."
        ) from None
    return _write_index(out, index)


def fill_index(out: Path, shards: list[Shard], trained: str, folder: Path) -> Skipped:
    index = _read_index(folder / "quantiser" / trained)
    for block in _blocks(folder, shards, BLOCK):
        index.add(block)
    return _write_index(out, index)


def _read_index(path: Path) -> Any:
    return faiss.deserialize_index(np.fromfile(path, np.uint8))


def _write_index(out: Path, index: Any) -> Skipped:
    with atomic_write(out) as file:
        file.write(faiss.serialize_index(index).data)
    return []
