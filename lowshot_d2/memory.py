"""How the process gets its memory."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Faulting fresh pages in takes a third of a ViT's CPU time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
