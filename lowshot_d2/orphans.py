"""Keeping a worker process from outliving a command that was killed."""

import multiprocessing
import os
import threading


def end_with_parent() -> None:
    """Call it once in the worker. It returns at once."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
