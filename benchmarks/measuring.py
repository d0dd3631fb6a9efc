"""Running and timing what the benchmarks compare."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from tabulate import tabulate


def timed(function, *arguments, **options):
    """Its result, and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def lowshot(*arguments, **options):
    return monitored("lowshot_d2", *arguments, **options)


def monitored(module, *arguments, log=None, **environment):
    """Run a module. Gives its seconds, and in GB the peak of the memory that its processes use,
    and of the part of that which is not files mapped from disk. Linux only."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    start, peak, private = time.perf_counter(), 0, 0
    output = {"stdout": log or subprocess.DEVNULL, "stderr": log}
    with psutil.Popen(command, env=os.environ | environment, **output) as process:
        while process.returncode is None:
            before = time.thread_time()
            with suppress(psutil.NoSuchProcess, OSError, KeyError):
                used = [_memory(p.pid) for p in [process, *process.children()]]
                peak = max(peak, sum(u["Pss"] for u in used))
                private = max(private, sum(u["Pss_Anon"] for u in used))
            with suppress(psutil.TimeoutExpired):
                process.wait(max(0.2, 100 * (time.thread_time() - before)))  # take 1% of a core
    if process.returncode:
        raise SystemExit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, peak, private


def _memory(pid):
    with open(f"/proc/{pid}/smaps_rollup") as file:  # noqa: PTH123
        return {line.split(":")[0]: int(line.split()[1]) * 1024e-9 for line in list(file)[1:]}


def show(rows, headers):
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n", flush=True)
