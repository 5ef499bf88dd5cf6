"""Opening a file that may be compressed, and naming it in whatever goes wrong."""

import bz2
import errno
import gzip
import lzma
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1", ".fvec": "<f4", ".ivec": "<i4", ".bvec": "u1"}
BIN_TYPES = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4", ".f16bin": "<f2"}
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
MARKED_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".mat", ".parquet", ".arrow", ".feather")
MAX_LINE_CHARACTERS = 1 << 24

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh91AY&SY": bz2.open, b"\xfd7zXZ\x00": lzma.open}
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def format_suffix(path: Path) -> str:
    """The suffix that names the format: ".csv" for "Base.CSV.gz", and ".fbin" for big-ann's "a.fbin.crop_nb_100"."""
    return Path(re.sub(r"(\.crop_nb_\d+)?(\.gz|\.bz2|\.xz)?$", "", path.name.lower())).suffix


def opener(path: Path) -> Any:
    """`open`, or its twin for the file's compression. Bytes decide, as browsers unpack without renaming."""
    with open(path, "rb") as file:
        start = file.read(10)
    by_name = {".bz2": bz2.open}.get(path.suffix.lower(), open) if start.startswith(b"BZh") else open
    return next((function for mark, function in _OPENERS.items() if start.startswith(mark)), by_name)


def lines(path: Path, longest: int | None = None) -> Iterator[str]:
    longest = longest or MAX_LINE_CHARACTERS
    with opener(path)(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, longest), ""), 1):
            if len(line) == longest:
                raise ValueError(f"line {number:,} is longer than the limit of {longest:,} characters.")
            if "\0" in line or (not line.isascii() and _NOT_UTF8.search(line)):
                raise ValueError(f'line {number:,} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).')
            yield line


def first_bytes(path: Path) -> bytes:
    """Enough for any format's mark."""
    with opener(path)(path, "rb") as file:
        return file.read(520)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Check that there is a file to read, and turn every failure to parse it into a ValueError that names it."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name the files in it.")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device. Save its contents to a file first.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty.")
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except MemoryError as error:
        raise ValueError(f"{path} needs more memory than there is, or is damaged. {error}") from error
    except ImportError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "Set TMPDIR to a folder with more room."
            raise OSError(error.errno, f"{tempfile.gettempdir()} is too full to unpack {path}. {remedy}") from error
        # Each library has its own exceptions for damaged input. The system's carry a number; EINVAL is a bad seek.
        if isinstance(error, Warning) or (isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)):
            raise
        raise ValueError(f"{path} is damaged or cut short: {str(error) or type(error).__name__}") from error
