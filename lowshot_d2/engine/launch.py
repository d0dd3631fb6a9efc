"""Starting one process for each GPU or, without GPUs, that many processes on the CPU."""

import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import detectron2.engine
import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessException, ProcessExitedException
from tqdm import tqdm

from ..errors import InputError
from ..orphans import end_with_parent


def launch(
    main: Callable[..., None],
    processes: int,
    machines: int,
    machine: int,
    url: str,
    *arguments: Any,
) -> None:
    """detectron2's `launch`, whose 0.6 release knows only NCCL, with gloo for the CPU."""
    if torch.cuda.is_available() or processes * machines == 1:
        detectron2.engine.launch(main, processes, machines, machine, url, arguments)
        return
    if url == "auto" and machines > 1:
        raise InputError("On several machines, give --dist-url as tcp://HOST:PORT or file:///PATH.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        url = url if machines > 1 else (folder / "meeting").as_uri()
        where = processes, machines, machine, url
        try:
            _supervise(processes, partial(main, *arguments), folder, *where)
        except ProcessException as error:
            # The first to end may be one that only lost its connection to the one that failed.
            for said in sorted(folder.glob("error-*")):
                raise SystemExit(said.read_text()) from None
            if isinstance(error, ProcessExitedException):
                raise ChildProcessError(error) from None
            raise


def _supervise(processes: int, *arguments: Any) -> None:
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    # The processes inherit this, which leaves Ctrl-C to the one that started them.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        context = torch.multiprocessing.spawn(_on_cpu, arguments, processes, join=False)
    finally:
        signal.signal(signal.SIGINT, handler)
    try:
        while not context.join(grace_period=1):
            pass
    finally:
        for process in context.processes:
            process.kill()
            process.join()


def _on_cpu(
    local: int,
    task: Callable[[], None],
    folder: Path,
    processes: int,
    machines: int,
    machine: int,
    url: str,
) -> None:
    end_with_parent()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    torch.set_num_threads(max(torch.get_num_threads() // processes, 1))
    if machines == 1:  # gloo would listen at the host's address, and the ranks exchange pickles
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    rank = machine * processes + local
    dist.init_process_group("gloo", url, world_size=processes * machines, rank=rank)
    try:
        task()
    except SystemExit as stop:
        if not isinstance(stop.code, str):
            raise
        (folder / f"error-{local}").write_text(stop.code)
        sys.exit(1)
    dist.barrier()
    dist.destroy_process_group()
