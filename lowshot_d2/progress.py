"""Messages and progress bars. They go to standard error; results go to standard output."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def _is_main_process() -> bool:
    comm = sys.modules.get("detectron2.utils.comm")  # not imported for this: it takes seconds
    return comm is None or comm.is_main_process()


def progress(items: Iterable[Any] | None, title: str, unit: str = "image", **options: Any) -> tqdm:
    """A tqdm bar on the main process. It redraws rarely when the output is a log file."""
    return tqdm(
        items,
        desc=title,
        unit=unit,
        disable=not _is_main_process(),
        mininterval=0.2 if sys.stderr.isatty() else 20,
        maxinterval=60,
        smoothing=0.05,
        dynamic_ncols=True,
        **options,
    )


def say(message: str) -> None:
    """Tell the user something, on the main process, without tearing a bar."""
    if _is_main_process():
        tqdm.write(message, file=sys.stderr)
