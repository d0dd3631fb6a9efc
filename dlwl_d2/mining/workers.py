"""Where shards run: on local processes, or on a Dask cluster."""

import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from signal import SIG_IGN, SIGINT, signal

from threadpoolctl import threadpool_limits

from lowshot_d2.errors import InputError
from lowshot_d2.memory import keep_freed_memory
from lowshot_d2.orphans import end_with_parent


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def read_ahead[Item](items: Iterator[Item], depth: int) -> Iterator[Iterator[Item]]:
    """The same items, none of which may be None, while a thread gets the next `depth` ready."""

    def in_order() -> Iterator[Item]:
        coming = deque(reader.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, items, None))
            yield item

    with ThreadPoolExecutor(1) as reader:
        yield in_order() if depth else items


@contextmanager
def open_workers(count: int | None, scheduler: str | None) -> Iterator[tuple[Executor, int]]:
    """An executor, and how many tasks it runs at once."""
    with _cluster(scheduler) if scheduler else _local(count) as opened:
        yield opened


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, int]]:
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("--scheduler needs `pip install 'dask[distributed]'`.") from None
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(1)
        yield client.get_executor(pure=False), sum(client.nthreads().values())


@contextmanager
def _local(count: int | None) -> Iterator[tuple[Executor, int]]:
    gpus = sys.modules["torch"].cuda.device_count() if "torch" in sys.modules else 0
    count = count or min(cores(), 4 * gpus or 32)
    # A fork shares the libraries that are loaded, which saves seconds and 400 MB a worker.
    context = multiprocessing.get_context(
        "fork" if sys.platform == "linux" and not gpus else "spawn"
    )
    pool = ProcessPoolExecutor(count, context, _start_worker, (gpus, context.Value("i")))
    try:
        pool.submit(int).result()  # fork now, before this process has threads or holds a lock
        yield pool, count
    except BrokenExecutor:
        raise InputError(
            "A worker was killed, perhaps for lack of memory. Repeat the command to resume, "
            "with fewer --workers."
        ) from None
    except BaseException:
        for worker in pool._processes.values():  # their shards are written atomically
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(gpus: int, started: "multiprocessing.sharedctypes.Synchronized[int]") -> None:
    signal(SIGINT, SIG_IGN)
    end_with_parent()
    keep_freed_memory()
    os.environ["OMP_NUM_THREADS"] = "1"  # for a library that is not loaded yet
    threadpool_limits(1)  # faiss and torch each bring their own OpenMP and BLAS
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    if gpus:
        with started.get_lock():
            started.value += 1
            import_module("torch").cuda.set_device(started.value % gpus)
