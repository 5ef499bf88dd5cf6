"""Keeping a Dask worker's memory allocator from multiplying the cost of a task.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set. glibc then maps each array over 128 kB afresh, and work that
streams through small blocks spends most of its time in page faults: adding 200,000 rows of 128 bytes with
64-bit LSH took 129 ms of processor time, and 55 ms within `reusing_memory`.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from evohash.runtime.locks import fork_safe_lock

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_MMAP_BYTES = 2**17
_REUSED_BYTES = 2**25  # as far as glibc goes when it is left to adjust itself

_lock = fork_safe_lock()
_running = 0


def _set_thresholds(trim: int, mmap: int) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, trim)
    mallopt(_M_MMAP_THRESHOLD, mmap)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Let glibc reuse freed blocks. The worker's setting returns when its last such task ends."""
    global _running
    setting = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not setting.isdecimal() or "MALLOC_MMAP_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        yield
        return
    with _lock:
        _running += 1
        _set_thresholds(2 * _REUSED_BYTES, _REUSED_BYTES)
    try:
        yield
    finally:
        with _lock:
            _running -= 1
            if not _running:
                _set_thresholds(int(setting), _DEFAULT_MMAP_BYTES)
