"""Knowing in microseconds that a snapshot is still the latest and whole, without giving up the interpreter's lock.

SQLite's word that nothing was committed holds for `SECONDS`, because no writer reports a commit sooner. That needs no
help from the file system, so it is as true in a network folder. What other programs do to the files is looked for each
time, by calling the C library directly: `os.stat` would hand the interpreter to another thread and wait to get it back.
On a local disk that look also shows commits, so SQLite is asked less often.
"""

import ctypes
import os
import sys
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

from evohash.collection.storage.catalog import BEFORE_NAME
from evohash.collection.storage.parts import FILE_NAME, Part

SECONDS = 0.001
_LOCAL_SECONDS = 1.0
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0x794C7630, 0x01021994}  # ext4, XFS, Btrfs, ZFS, overlay, tmpfs
_MOST_FILES = 48  # each takes a descriptor
_STATUS_BYTES = 256  # more than any system's `struct stat`
_ZERO = ctypes.c_int64(0)

_libc: Any = ctypes.PyDLL(None) if os.name == "posix" else None
if _can_look := hasattr(_libc, "stat"):
    _stat, _seek = _libc.stat, _libc.lseek
    _seek.restype = ctypes.c_int64


def outlast(commit_time: float) -> None:
    """Return once every lease that began before this `perf_counter` has ended."""
    while (left := commit_time + SECONDS - perf_counter()) > 0:
        time.sleep(left)


class Lease:
    """On a commit whose `mapped` files would kill the process if they were cut."""

    def __init__(self, folder: Path, mapped: Sequence[Part]) -> None:
        self._path, self._status = os.fsencode(folder / FILE_NAME), ctypes.create_string_buffer(_STATUS_BYTES)
        self._end, self._seen, self._sizes, self._is_possible = 0.0, b"", list[tuple[int, int]](), False
        self._note, self._is_local = folder / BEFORE_NAME, _is_local(self._path)
        weakref.finalize(self, _close, self._sizes)
        if _can_look and len(mapped) <= _MOST_FILES:
            with suppress(OSError):  # a later commit has deleted one
                self._sizes.extend((os.open(folder / part.name, os.O_RDONLY), part.size) for part in mapped)
                self._is_possible = True

    def begin(self) -> tuple[float, bytes] | None:
        """Call it before asking SQLite, and pass the result to `grant` then. None if a file may have been cut."""
        if self._is_possible and not _stat(self._path, self._status) and self._are_whole():
            seen = self._status.raw
            return perf_counter() + (_LOCAL_SECONDS if self._shows_commits() else SECONDS), seen
        return None

    def _shows_commits(self) -> bool:
        """Whether the catalog's time stamp is sure to change before the next commit ends."""
        if not self._is_local or os.path.exists(self._note):  # one that is under way may have written all its pages
            return False
        with suppress(OSError):
            changed = os.stat(self._path).st_ctime
            return time.time() - changed > (0.05 if changed % 1 else 2)  # stamps are coarse
        return False

    def grant(self, begun: tuple[float, bytes]) -> None:
        self._end, self._seen = begun

    def holds(self) -> bool:
        is_in_time = perf_counter() < self._end
        return (
            is_in_time and not _stat(self._path, self._status) and self._status.raw == self._seen and self._are_whole()
        )

    def _are_whole(self) -> bool:
        for descriptor, size in self._sizes:  # noqa: SIM110 - quicker than `all`
            if _seek(descriptor, _ZERO, os.SEEK_END) != size:
                return False
        return True


def _is_local(path: bytes) -> bool:
    facts = (ctypes.c_ulong * _STATUS_BYTES)()
    return sys.platform == "linux" and not _libc.statfs(path, facts) and facts[0] in _LOCAL


def _close(sizes: list[tuple[int, int]]) -> None:
    for descriptor, _ in sizes:
        os.close(descriptor)
