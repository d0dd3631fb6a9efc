"""Training batches that mix boxed images with a pool.

The batch of a step depends only on the seed and the step, so a resumed run sees what an
undisturbed one would have.
"""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.utils import comm
from torch.utils.data import DataLoader

from .dataset import Record, classes_of
from .mapper import Mapper

Draw = tuple[int, int]  # a record's index, and a number that no other draw of this rank has


def repeat_factors(records: Sequence[Record], threshold: float) -> torch.Tensor:
    """LVIS's square-root repeat factors, with a tag counting like a box.

    A class in a share f of the images is repeated sqrt(threshold / f) times, at least once, and an
    image as often as its rarest class.
    """
    classes = [classes_of(record) for record in records]
    images = Counter(itertools.chain.from_iterable(classes))
    factor = {c: math.sqrt(threshold * len(records) / n) for c, n in images.items()}
    return torch.tensor([max([1.0, *(factor[c] for c in shown)]) for shown in classes])


def build_train_loader(
    cfg: CfgNode,
    mapper: Mapper,
    boxed: Sequence[Record],
    pool: Sequence[Record] = (),
    start: int = 0,
) -> DataLoader:
    """An endless loader of this rank's batches, from step `start` on."""
    records = [*boxed, *pool]
    seed, workers = max(cfg.SEED, 0), cfg.DATALOADER.NUM_WORKERS
    return DataLoader(
        _Inputs(records, mapper, seed, comm.get_rank()),
        batch_sampler=itertools.islice(_batches(cfg, records, len(boxed), seed), start, None),
        num_workers=workers,
        # Python's default would import PyTorch and copy the records in each worker, at each stage.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        collate_fn=list,
    )


@dataclass
class _Inputs(torch.utils.data.Dataset):
    records: Sequence[Record]
    mapper: Mapper
    seed: int
    rank: int

    def __getitem__(self, draw: Draw) -> dict[str, Any]:
        rng = np.random.default_rng([self.seed, self.rank, draw[1]])
        return self.mapper.for_training(self.records[draw[0]], rng)


def _batches(
    cfg: CfgNode, records: Sequence[Record], boxed: int, seed: int
) -> Iterator[list[Draw]]:
    settings = cfg.DATALOADER
    repeats = settings.SAMPLER_TRAIN == "RepeatFactorTrainingSampler"
    factors = repeat_factors(records, settings.REPEAT_THRESHOLD if repeats else 0)
    share = settings.POOL_SHARE if 0 < boxed < len(records) else -1
    size = cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size()
    waiting: dict[bool, list[Draw]] = {False: [], True: []}
    for number, index in enumerate(_indices(factors, boxed, share, seed)):
        wide = records[index]["width"] > records[index]["height"]
        group = wide and settings.ASPECT_RATIO_GROUPING
        waiting[group].append((index, number))
        if len(waiting[group]) == size:
            yield sorted(waiting[group])  # boxed images first
            waiting[group] = []


def _indices(factors: torch.Tensor, boxed: int, share: float, seed: int) -> Iterator[int]:
    if share < 0:
        yield from RepeatFactorTrainingSampler(factors, seed=seed)
    from_boxed = iter(RepeatFactorTrainingSampler(factors[:boxed], seed=seed))
    from_pool = iter(RepeatFactorTrainingSampler(factors[boxed:], seed=seed + 1))
    for n in itertools.count():
        yield boxed + next(from_pool) if int((n + 1) * share) > int(n * share) else next(from_boxed)
