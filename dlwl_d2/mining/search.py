"""Nearest neighbours by inner product, among float16 shards on disk. It uses a GPU if faiss can."""

import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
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

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """(Q, k) scores and ids, best first. The id is -1 where there were too few vectors."""
        self._heap.finalize()
        return self._heap.D, self._heap.I


def _on_gpu(index: Any) -> Any:
    return faiss.index_cpu_to_all_gpus(index) if faiss.get_num_gpus() else index


def _blocks(folder: Path, shards: Sequence[Shard]) -> Iterator[np.ndarray]:
    """Float32 vectors. Each block is valid until this thread reads the next."""
    groups = list(grouped(shards, BLOCK))
    files = (torch.from_numpy(np.load(folder / "vectors" / name)) for name, _ in shards)
    with read_ahead(files, max(map(len, groups))) as parts:  # the disk works while we search
        for group in groups:
            start, rows = 0, max(sum(length for _, length in group), 2 * BLOCK)
            for part in islice(parts, len(group)):
                block = _buffer(rows, part.shape[1], threading.get_ident())
                block[start : start + len(part)] = part
                start += len(part)
            yield block[:start].numpy()


@lru_cache(1)
def _buffer(rows: int, width: int, thread: int) -> torch.Tensor:
    """Touching fresh pages for each block would slow a search by a fifth."""
    return torch.empty(rows, width)


def _exact(queries: np.ndarray, block: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    if not faiss.get_num_gpus():
        return faiss.knn(queries, block, k, faiss.METRIC_INNER_PRODUCT)
    index = _on_gpu(faiss.IndexFlatIP(block.shape[1]))
    index.add(block)
    return index.search(queries, k)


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
    for block in () if index else _blocks(folder, shards):
        best.add(*_exact(wanted, block, k), len(block))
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
    for block in _blocks(folder, shards):
        index.add(block)
    return _write_index(out, index)


def _read_index(path: Path) -> Any:
    return faiss.deserialize_index(np.fromfile(path, np.uint8))


def _write_index(out: Path, index: Any) -> Skipped:
    with atomic_write(out) as file:
        file.write(faiss.serialize_index(index).data)
    return []
