"""Tuning of glibc's malloc, which otherwise retains the tens of megabytes that an inference frees."""

import ctypes

_M_ARENA_MAX = -8

_libc = ctypes.CDLL(None)


def release_memory() -> None:
    """Return free heap pages to the kernel. Takes milliseconds: call it off the event loop, after a job."""
    _libc.malloc_trim(0)


def limit_malloc_arenas() -> None:
    """Use one arena for all threads, since per-thread arenas rarely shrink. Call before any thread starts."""
    _libc.mallopt(_M_ARENA_MAX, 1)
