"""The field's plain binary layouts, which have no library of their own. All are mapped, not loaded."""

import io
import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from evohash.files.opening import BIN_TYPES, VECS_TYPES, opener
from evohash.files.spill import mapped, spill_blocks, spill_bytes
from evohash.files.table import VectorTable, numbering_repeats
from evohash.vectors.rows import MAX_DIMENSIONS

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
WORD2VEC_HEADER = re.compile(rb"(\d{1,18}) (\d{1,9}) *\r?\n")
_MAX_WORD_BYTES = 4096
_CHECKED_RECORDS = 1 << 21


def file_bytes(path: Path) -> np.ndarray:
    """The whole file as mapped uint8. A compressed one is unpacked to a temporary file."""
    open_file = opener(path)
    if open_file is open:
        return mapped(path, np.uint8, (path.stat().st_size,))
    with open_file(path, "rb") as source:
        return spill_bytes(source)


def read_array(path: Path, start: bytes, suffix: str) -> np.ndarray | None:
    """The array of a format that holds just one, or None."""
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return read_npy(file_bytes(path))
    if suffix in VECS_TYPES or suffix in BIN_TYPES:
        return (read_vecs if suffix in VECS_TYPES else read_bin)(path, suffix)
    is_idx = len(start) >= 4 and start[:2] == b"\0\0" and start[2] in IDX_TYPES and start[3] > 0
    return read_idx(path) if is_idx and suffix not in (".bin", ".mat") else None


def _unpack(layout: str, data: np.ndarray) -> tuple[int, ...]:
    size = struct.calcsize(layout)
    if len(data) < size:
        raise ValueError(f"it is cut short: it has {len(data)} bytes, and its header alone takes {size}.")
    return struct.unpack(layout, data[:size].tobytes())


def _body(data: np.ndarray, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """The array after a header, which must fill the file."""
    claimed = offset + math.prod(shape) * dtype.itemsize
    if claimed != len(data):
        cause = "It is cut short" if claimed > len(data) else "It is longer than it should be"
        raise ValueError(
            f"its header promises {' x '.join(f'{size:,}' for size in shape)} {dtype.name} values, "
            f"which take {claimed:,} bytes, but it has {len(data):,}. {cause}, or its name gives the wrong type."
        )
    return data[offset:].view(dtype).reshape(shape)


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the type."""
    major, _ = np.lib.format.read_magic(file)
    return (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)


def read_npy(data: np.ndarray) -> np.ndarray:
    """An npy file or npz member. NumPy parses the header; the size is checked before anything is allocated."""
    header = io.BytesIO(data[: 1 << 16].tobytes())
    shape, fortran_order, dtype = npy_header(header)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded. Save a plain array of numbers.")
    if fortran_order:
        return _body(data, header.tell(), dtype, shape[::-1]).T
    return _body(data, header.tell(), dtype, shape)


def read_vecs(path: Path, suffix: str) -> np.ndarray:
    """TEXMEX: each record is an int32 dimension, then that many values."""
    data, dtype = file_bytes(path), np.dtype(VECS_TYPES[suffix])
    (width,) = _unpack("<i", data)
    if width < 1 or 4 + width * dtype.itemsize > len(data):
        raise ValueError(
            f"its first record claims {width:,} dimensions, but the file has {len(data):,} bytes. "
            f"It is cut short, or is not in the {suffix} layout, where each row begins with its length."
        )
    record = 4 + width * dtype.itemsize
    count, left_over = divmod(len(data), record)
    records = data[: count * record].reshape(count, record)
    # Checking every record would read the whole of a huge file; a wrong length shifts all that follow it.
    step = 1 if count <= _CHECKED_RECORDS else count // 4096
    for numbers in (slice(0, count, step), slice(count - 1, count, 1)):
        wrong = np.flatnonzero(records[numbers, :4].view("<i4")[:, 0] != width)
        if len(wrong):
            raise ValueError(
                f"row {numbers.start + wrong[0] * numbers.step:,} does not have the {width} dimensions of row 0. "
                "The file is damaged, or its name gives the wrong type."
            )
    if left_over:
        raise ValueError(f"it is cut short: row {count:,} has {left_over:,} of its {record:,} bytes.")
    return records[:, 4:].view(dtype)


def read_bin(path: Path, suffix: str) -> np.ndarray:
    """big-ann-benchmarks and DiskANN: uint32 rows and dimensions, then the values."""
    data = file_bytes(path)
    count, width = _unpack("<II", data)
    if suffix == ".ibin" and len(data) == 8 + 8 * count * width:  # ground truth: ids, then their distances
        data = data[: 8 + 4 * count * width]
    return _body(data, 8, np.dtype(BIN_TYPES[suffix]), (count, width))


def read_idx(path: Path) -> np.ndarray:
    """MNIST's big-endian layout. Pictures become rows."""
    data = file_bytes(path)
    _, kind, n_axes = _unpack(">HBB", data)
    shape = _unpack(f">4x{n_axes}I", data)
    array = _body(data, 4 + 4 * n_axes, np.dtype(IDX_TYPES[kind]), shape)
    return array.reshape(shape[0], math.prod(shape[1:])) if n_axes > 2 else array


def read_word2vec(path: Path) -> VectorTable:
    """Binary word2vec: "n d", then for each word its text, a space and d float32 values."""
    data = file_bytes(path).data
    header = WORD2VEC_HEADER.match(data)
    assert header is not None
    count, width = int(header[1]), int(header[2])
    if not 0 < width <= MAX_DIMENSIONS or count * (4 * width + 1) > len(data):
        raise ValueError(f"it is cut short: its header promises {count:,} words of {width:,} values.")
    word_pattern = re.compile(rb"\n?([^ ]{0,%d}) " % _MAX_WORD_BYTES)
    words: list[str] = []

    def vectors() -> Iterator[np.ndarray]:
        position = header.end()
        for number in range(count):
            word = word_pattern.match(data, position)
            if word is None or word.end() + 4 * width > len(data):
                raise ValueError(f"it is damaged or cut short at word {number:,} of {count:,}.")
            words.append(word[1].decode(errors="replace"))  # the original tool cuts long words in mid-character
            position = word.end() + 4 * width
            yield np.frombuffer(data, "<f4", width, word.end())[None]
        if len(data) - position > 2:
            raise ValueError(f"it holds more than the {count:,} binary vectors that its header promises.")

    return VectorTable(spill_blocks(vectors()), np.array(numbering_repeats(path, words), object))
