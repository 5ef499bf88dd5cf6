"""What a file system keeps with a file: the tags, ratings and comments of file managers, or a Mac's resource fork."""

import ctypes
import errno
import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

# Who may read it, where it was downloaded from, and when it was last opened or synced.
_HARMLESS = re.compile(
    r"(security|system|trusted|btrfs)\."
    r"|com\.apple\.(quarantine|provenance|macl|lastuseddate|metadata:kMDItem(WhereFroms|DownloadedDate))"
    r"|(user\.|:)?(xdg\.(origin|referrer)|com\.dropbox|DOSATTRIB|mime_type|charset|Zone\.Id|:\$DATA)"
)
_NO_MORE_STREAMS = (38, 87)  # ERROR_HANDLE_EOF, and ERROR_INVALID_PARAMETER from a disk that has none


def file_tags(path: Path) -> set[tuple[str, bytes]]:
    """Names and values. An OSError means that there may be some."""
    if sys.platform == "win32":
        return {(name, Path(f"{path}{name}").read_bytes()) for name in _streams(path) if not _HARMLESS.match(name)}
    names = os.fsdecode(_attributes("listxattr", path)).split("\0")[:-1]
    return {(name, _attributes("getxattr", path, name)) for name in names if not _HARMLESS.match(name)}


@cache
def _system() -> Any:
    if sys.platform == "win32":
        return ctypes.WinDLL("kernel32", use_last_error=True)
    return ctypes.CDLL(None, use_errno=True)


def _attributes(function: str, *names: Path | str) -> bytes:
    """Python has these calls only on Linux. Those of macOS take up to two more numbers, which Linux passes over."""
    if not (call := getattr(_system(), function, None)):
        return b""
    call.restype, texts = ctypes.c_ssize_t, list(map(os.fsencode, names))
    if (size := call(*texts, None, ctypes.c_size_t(0), 0, 0)) > 0:
        buffer = ctypes.create_string_buffer(size)
        if (size := call(*texts, buffer, ctypes.c_size_t(size), 0, 0)) >= 0:
            return buffer.raw[:size]
    if size < 0 and (number := ctypes.get_errno()) not in (errno.ENOTSUP, errno.ENOSYS):
        raise OSError(number, os.strerror(number))
    return b""


class _Stream(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int64), ("name", ctypes.c_wchar * 296))


def _streams(path: Path) -> list[str]:
    """Those of NTFS, each as :NAME:$DATA."""
    names: list[str] = []
    if sys.platform == "win32":
        system, stream = _system(), _Stream()
        system.FindFirstStreamW.restype = ctypes.c_ssize_t
        has_more = (handle := system.FindFirstStreamW(str(path), 0, ctypes.byref(stream), 0)) != -1
        while has_more:
            names.append(stream.name)
            has_more = system.FindNextStreamW(ctypes.c_void_p(handle), ctypes.byref(stream))
        number = ctypes.get_last_error()
        if handle != -1:
            system.FindClose(ctypes.c_void_p(handle))
        if number not in _NO_MORE_STREAMS:
            raise ctypes.WinError(number)
    return names
