"""The immutable files of a collection: written once, listed with their size and checksum, then only read."""

import mmap
import os
import secrets
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from evohash.runtime.atomic import atomic_path

FILE_NAME = "collection.sqlite"  # the catalog. New files are no more readable than it is.
READ_BYTES = 2**22
# A mapping holds a file descriptor, so small files are read instead.
MAPPED_FROM_BYTES = 2**18
_SCATTERED_FROM_BYTES = 2**20

this_thread = threading.local()  # `mark` is that of the change that it last worked for


class DamageError(ValueError):
    """A stored file is not what was written."""


def damage(folder: Path, *problems: str) -> DamageError:
    return DamageError(f"The collection {folder} is damaged: {'; '.join(problems)}. Restore it from a copy.")


class Part(NamedTuple):
    name: str
    size: int
    checksum: int

    @property
    def suffix(self) -> str:
        return self.name.partition(".")[2]


def fresh_stem() -> str:
    """The first half tells which change wrote the file, so that no other takes it for a leftover."""
    return (getattr(this_thread, "mark", None) or secrets.token_hex(4)) + secrets.token_hex(4)


def share(path: Path) -> None:
    """Give a new file that all writers use the catalog's owner and permissions, as SQLite does for its journal."""
    with suppress(OSError):
        if os.name == "posix":
            like = os.stat(path.with_name(FILE_NAME))
            os.chmod(path, like.st_mode & 0o666 | 0o200)
            os.chown(path, -1 if os.getuid() else like.st_uid, like.st_gid)


def ensure_shared(path: Path) -> Path:
    with suppress(FileExistsError):
        open(path, "xb").close()
        share(path)
    return path


class PartWriter:
    def __init__(self, name: str, file: BinaryIO) -> None:
        self.part, self._file = Part(name, 0, 0), file

    def write(self, array: np.ndarray) -> None:
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
        self._file.write(data)
        self.part = Part(self.part.name, self.part.size + len(data), zlib.crc32(data, self.part.checksum))


@contextmanager
def writing_part(folder: Path, name: str) -> Iterator[PartWriter]:
    """The file is durable, under its name, when the block ends."""
    with atomic_path(folder / name, [folder / FILE_NAME]) as scratch, open(scratch, "wb") as file:
        yield PartWriter(name, file)


def write_part(folder: Path, name: str, *arrays: np.ndarray) -> Part:
    with writing_part(folder, name) as writer:
        for array in arrays:
            writer.write(array)
    return writer.part


def measure_part(folder: Path, name: str) -> Part:
    """Reads rather than maps, so that a file cut short meanwhile cannot end the process."""
    size = checksum = 0
    with open(folder / name, "rb") as file:
        while data := file.read(READ_BYTES):
            size, checksum = size + len(data), zlib.crc32(data, checksum)
    return Part(name, size, checksum)


def part_problem(folder: Path, part: Part) -> str | None:
    try:
        found = measure_part(folder, part.name)
    except FileNotFoundError:
        return f"{part.name} is missing"
    if found.size != part.size:
        return _wrong_size(part, found.size)
    return None if found == part else f"{part.name} does not match its checksum"


def _wrong_size(part: Part, size: int) -> str:
    return f"{part.name} has {size:,} bytes instead of {part.size:,}"


class OpenPart:
    """A part's bytes. They stay readable after a writer has deleted the file."""

    def __init__(self, folder: Path, part: Part, is_searched: bool = False) -> None:
        """If it `is_searched`, `scattered` has the same bytes without read-ahead, which is up to megabytes a row."""
        self.folder, self.part = folder, part
        self.data: bytes | mmap.mmap
        try:
            with open(folder / part.name, "rb") as file:
                self._check_size(file.seek(0, 2))
                file.seek(0)
                self.is_mapped = part.size >= MAPPED_FROM_BYTES
                self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self.is_mapped else file.read()
                self.scattered = self.data
                if is_searched and part.size >= _SCATTERED_FROM_BYTES and hasattr(mmap, "MADV_RANDOM"):
                    self.scattered = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except FileNotFoundError as error:
            raise damage(folder, f"{part.name} is missing") from error

    def stop_reading_ahead(self) -> list[mmap.mmap]:
        """Once its header has been read. Returns the mapping, if there is one."""
        if not isinstance(self.scattered, mmap.mmap) or self.scattered is self.data:
            return []
        self.scattered.madvise(mmap.MADV_RANDOM)
        return [self.scattered]

    def _check_size(self, size: int) -> None:
        if size != self.part.size:
            raise damage(self.folder, _wrong_size(self.part, size))

    def check_still_whole(self) -> None:
        """Touching a mapped page past the end of its file would kill the process."""
        if isinstance(self.data, mmap.mmap) and (size := self.data.size()) != self.part.size:
            self._check_size(size)

    def check_content(self) -> None:
        if zlib.crc32(self.data) != self.part.checksum:
            raise damage(self.folder, f"{self.part.name} does not match its checksum")
