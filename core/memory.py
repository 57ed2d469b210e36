"""Allocator tuning with glibc's `mallopt` and `malloc_trim`, where they are available."""

import ctypes
import gc

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def retain_freed_memory() -> None:
    """Keep freed memory in the heap: runs reallocate large arrays, and each new page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 1 << 28)
        mallopt(_MMAP_THRESHOLD, 1 << 25)
        # Per-thread arenas are trimmed regardless of the threshold.
        mallopt(_ARENA_MAX, 1)


def release_freed_memory() -> None:
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
