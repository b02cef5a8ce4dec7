"""Process-wide settings for memory. Commands make them; importing the library never does."""

import ctypes
import gc
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4

_keeps_freed_memory = False


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise each big activation is mapped and page-faulted afresh."""
    global _keeps_freed_memory
    _keeps_freed_memory = True
    _tune_glibc({M_MMAP_MAX: 0, M_TRIM_THRESHOLD: 2**31 - 1})


def return_huge_blocks() -> None:
    """Where freed memory is kept, exempt blocks from 32 MB on. They leave holes that their like don't fit."""
    if _keeps_freed_memory:
        _tune_glibc({M_MMAP_MAX: 2**16, M_MMAP_THRESHOLD: 2**25})


def _tune_glibc(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in settings.items():
            ctypes.CDLL(None).mallopt(parameter, value)


def spare_collections() -> None:
    """A full collection walks a million objects that torch's modules keep for good, again and again as they load."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)
