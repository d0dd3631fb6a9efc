"""Keeping every core busy on work that comes one image at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from detectron2.utils import comm

from .progress import progress

MOST_WORKERS = 4  # each holds one image's activations


def map_images[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], title: str, unit: str = "image"
) -> Iterator[Result]:
    """Apply `function` without gradients, in order, with a progress bar and bounded look-ahead."""
    return iter(progress(_in_threads(function, items), title, unit, total=len(items)))


def _in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """The cores are shared out between images: on tensors this small, that is nearly twice as
    fast as sharing out each operation."""
    threads = torch.get_num_threads()
    workers = min(threads, MOST_WORKERS)
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(
        workers, initializer=torch.set_num_threads, initargs=(threads // workers,)
    )
    try:
        for i in range(len(items)):
            for item in items[i + len(pending) : i + 2 * workers]:
                pending.append(pool.submit(torch.no_grad()(function), item))
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def map_images_on_all_ranks[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], title: str, unit: str = "image"
) -> list[Result]:
    """`map_images` with the items shared out between the ranks. Each rank gets every result."""
    ranks, own = comm.get_world_size(), []
    with progress(None, title, unit, total=len(items)) as bar:
        for result in _in_threads(function, items[comm.get_rank() :: ranks]):
            own.append(result)
            bar.update(min(ranks, len(items) - bar.n))  # the others keep about the same pace
    shards = comm.all_gather(own)
    return [shards[i % ranks][i // ranks] for i in range(len(items))]
