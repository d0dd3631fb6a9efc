"""Starting one process for each GPU or, without GPUs, that many processes on the CPU."""

from collections.abc import Callable
from typing import Any

import detectron2.engine
import torch
import torch.distributed as dist

from ..errors import InputError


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
    if url == "auto":
        raise InputError("On the CPU, give --dist-url as tcp://HOST:PORT or file:///PATH.")
    where = processes, machines, machine, url
    try:
        torch.multiprocessing.spawn(_on_cpu, (main, *where, arguments), processes)
    except torch.multiprocessing.ProcessExitedException as error:
        raise SystemExit(error.exit_code) from None


def _on_cpu(
    local: int,
    main: Callable[..., None],
    processes: int,
    machines: int,
    machine: int,
    url: str,
    arguments: tuple[Any, ...],
) -> None:
    torch.set_num_threads(max(torch.get_num_threads() // processes, 1))
    rank = machine * processes + local
    dist.init_process_group("gloo", url, world_size=processes * machines, rank=rank)
    main(*arguments)
    dist.barrier()
    dist.destroy_process_group()
