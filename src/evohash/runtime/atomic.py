"""Writes that leave either the whole file or nothing, and show it to nobody new."""

import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SCRATCH = ".writing-"


def as_path(path: str | os.PathLike[str]) -> Path:
    """A path as a user gives it: absolute, with ~ for the home folder."""
    return Path(os.path.expanduser(path)).absolute()


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system has it; SQLite falls back likewise
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the folder's list of names durable. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def restrict(path: Path, like: Iterable[Path]) -> None:
    """Take from the group and from others each right that they lack at one of `like`, of those that exist."""
    own = path.stat()
    mode, group = own.st_mode & 0o7777, None
    for status in (each.stat() for each in like if os.name == "posix" and each.exists()):
        rights = status.st_mode & 0o66
        if rights >> 3 != rights & 0o6:  # so it matters which group
            with suppress(OSError):
                if group is None:
                    os.chown(path, -1, group := status.st_gid)
            if path.stat().st_gid != status.st_gid:
                rights = (rights >> 3 & rights) * 0o11
        mode &= 0o7700 | rights | rights >> 2 & 0o11  # who may read a folder may enter it
    if mode != own.st_mode & 0o7777:
        with suppress(PermissionError):  # FAT and some network shares have one mode for all files
            path.chmod(mode)


@contextmanager
def atomic_path(target: str | os.PathLike[str], sources: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields an empty file beside `target` to write. On success it is synced and renamed; on failure, removed.

    Its permissions are no wider than those of the file that it replaces, nor than those of the `sources`.
    """
    target = Path(os.path.expanduser(target))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    # The suffix is kept because some writers add their own or choose a format by it.
    # The name's start tells a collection's writers whose file it is.
    name = f"{SCRATCH}{target.stem[:8]}-{secrets.token_hex(6)}{target.suffix}"
    scratch, like = target.with_name(name), [target, *sources]
    try:
        scratch.touch()
        restrict(scratch, like)
        yield scratch
        restrict(scratch, like)  # some writers make the file anew
        with open(scratch, "rb+") as file:
            if os.name == "posix" and target.exists() and not target.stat().st_mode & 0o200:
                os.fchmod(file.fileno(), scratch.stat().st_mode & 0o555)
            _sync(file.fileno())
        os.replace(scratch, target)
        sync_folder(target.parent)
    finally:
        scratch.unlink(missing_ok=True)
