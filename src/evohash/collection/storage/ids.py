"""Ids as callers give them, and as a segment stores them."""

import struct
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from evohash.collection.storage.manifest import IdKind
from evohash.collection.storage.parts import OpenPart, Part, damage, write_part
from evohash.runtime.jit import bare_kernel
from evohash.runtime.locks import cached

MAX_ID_CHARACTERS = 10_000
MAX_RANGE = 250_000_000  # of ids in one call. A longer one is a slip, which would take all memory.
LARGEST_ID = 2**63 - 1
KIND_NAMES = {"int": "integers", "str": "strings"}

# int64, or objects that are all `str`. Ids from the counter stay a range, which takes no memory.
Ids = np.ndarray | range

_two_offsets = struct.Struct("<2q").unpack_from


class UnknownIdError(KeyError, ValueError):
    """An id that the collection does not hold."""

    __str__ = ValueError.__str__


def is_one_id(value: Any) -> bool:
    return isinstance(value, str | UUID | Integral) and not isinstance(value, bool)


def kind_of(ids: Ids) -> IdKind:
    return "str" if isinstance(ids, np.ndarray) and ids.dtype == object else "int"


def as_ids(given: Any, name: str = "ids") -> np.ndarray:
    """One id or several as an array. Not for use inside a transaction: a caller's iterator may read the collection."""
    if isinstance(given, Mapping):
        raise ValueError(f"{name} must be one id or a list of them, not a dict. To name rows by fields, use where.")
    if isinstance(given, range):
        if given[MAX_RANGE:]:
            raise ValueError(f"{name} may be a range of at most {MAX_RANGE:,} ids, not {given}. Give it in parts.")
        if max(abs(given.start), abs(given.stop), abs(given.step)) < 2**62:
            return given.start + given.step * np.arange(len(given), dtype=np.int64)
    return _as_array([given] if isinstance(given, str | bytes) or not isinstance(given, Iterable) else given, name)


def of_kind(ids: np.ndarray, kind: IdKind | None, name: str = "ids") -> np.ndarray:
    """The ids, checked against the kind that the collection has."""
    if not len(ids):
        return np.empty(0, object if kind == "str" else np.int64)
    if kind and kind_of(ids) != kind:
        raise ValueError(f"This collection's ids are {KIND_NAMES[kind]}, but {name} holds {ids[:1].tolist()[0]!r}.")
    return ids


def _as_array(given: Any, name: str) -> np.ndarray:
    if hasattr(given, "__array__"):
        given = np.atleast_1d(given)
        if given.ndim != 1:
            raise ValueError(f"{name} must be a flat list, not of shape {given.shape}.")
        if np.can_cast(given.dtype, np.int64) and given.dtype != bool:
            return given.astype(np.int64)
        given = given.tolist()
    values = list(given)
    types = set(map(type, values))
    if any(issubclass(each, UUID) for each in types):
        values = [str(value) if isinstance(value, UUID) else value for value in values]
        types = set(map(type, values))
    if all(issubclass(each, str) for each in types):
        if max(map(len, values), default=0) > MAX_ID_CHARACTERS:
            raise ValueError(f"An id may have at most {MAX_ID_CHARACTERS:,} characters.")
        return np.array(values if types == {str} else list(map(str.__str__, values)), object)
    if bool in types or not all(issubclass(each, Integral) for each in types):
        found = " and ".join(sorted(each.__name__ for each in types))
        raise ValueError(f"{name} must be all integers or all strings, not {found}.")
    try:
        return np.array(list(map(int, values)), np.int64)
    except OverflowError as error:
        raise ValueError(f"{name} must fit in 64 signed bits. Give larger numbers as strings.") from error


def is_ascending(ids: Ids) -> bool:
    return isinstance(ids, range) or (kind_of(ids) == "int" and bool((ids[1:] > ids[:-1]).all()))


def check_distinct(ids: np.ndarray) -> None:
    if not is_ascending(ids) and len(set(values := ids.tolist())) < len(values):
        repeated, count = Counter(values).most_common(1)[0]
        raise ValueError(f"The id {repeated!r} occurs {count} times among the rows to add. Each row needs its own.")


def encode_text(text: str) -> bytes:
    """Lone surrogates are kept: they stand for the bytes of file names that are not UTF-8."""
    return text.encode("utf-8", "surrogatepass")


def decode_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def write_ids(folder: Path, stem: str, ids: Ids) -> tuple[Part | None, int | None]:
    """The segment's id file, or else its first id."""
    if isinstance(ids, range):
        return None, ids.start
    if kind_of(ids) == "str":
        texts = list(map(encode_text, ids))
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
        return write_part(folder, f"{stem}.ids", offsets, np.frombuffer(b"".join(texts), np.uint8)), None
    starts = np.flatnonzero(np.r_[True, (np.diff(ids) != 1) | (ids[1:] < ids[:-1])])
    if len(starts) == 1:
        return None, int(ids[0])
    steps = np.diff(np.stack([starts, ids[starts]]), prepend=0).astype("<i8")
    return write_part(folder, f"{stem}.ids", np.frombuffer(zlib.compress(steps.tobytes(), 1), np.uint8)), None


class IntegerIds:
    """Runs of consecutive ids, so that default ids cost next to nothing, also once removals have left gaps."""

    def __init__(self, n_rows: int, first_id: int | None, file: OpenPart | None) -> None:
        self._n_rows, self._first_id, self._file = n_rows, first_id, file

    @cached
    def _runs(self) -> np.ndarray:
        """Each run's first row, and its first id."""
        if self._file is None:
            return np.array([[0], [self._first_id]], np.int64)
        self._file.check_content()
        return np.frombuffer(zlib.decompress(self._file.data), "<i8").reshape(2, -1).cumsum(axis=1)

    def __len__(self) -> int:
        return self._n_rows

    @cached
    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each run's length, and its first id."""
        return np.diff(self._runs[0], append=self._n_rows), self._runs[1]

    @cached
    def _highest_so_far(self) -> np.ndarray:
        starts, firsts = self._runs
        return np.maximum.accumulate(firsts + (np.diff(starts, append=self._n_rows) - 1))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        starts, firsts = self._runs
        run = 0 if len(starts) == 1 else np.searchsorted(starts, rows, "right") - 1
        return firsts[run] + (rows - starts[run])

    @cached
    def _plain_runs(self) -> list[memoryview]:
        return [memoryview(each.astype(np.int64, copy=False)) for each in self._runs]

    def at(self, row: int) -> int:
        starts, firsts = self._plain_runs
        run = bisect_right(starts, row) - 1
        return firsts[run] + row - starts[run]

    def counted_rows(self, ids: np.ndarray) -> np.ndarray:
        """The row of each id that is higher than all ids before it, else -1."""
        starts, firsts = self._runs
        highest = self._highest_so_far
        run = np.searchsorted(highest, ids).clip(max=len(starts) - 1)
        return np.where((firsts[run] <= ids) & (ids <= highest[run]), starts[run] + (ids - firsts[run]), -1)


class TextIds:
    """Offsets, then UTF-8. Only the ids that are asked for are decoded."""

    def __init__(self, n_rows: int, file: OpenPart) -> None:
        self._file, self._offsets = file, np.frombuffer(file.data, "<i8", n_rows + 1)
        self._text = np.frombuffer(file.data, np.uint8, offset=self._offsets.nbytes)
        self._data, self._first, self._size = file.scattered, self._offsets.nbytes, len(self._text)

    def at(self, row: int) -> str:
        start, end = _two_offsets(self._data, 8 * row)
        if not 0 <= start <= end <= self._size:
            raise self._damage()
        return self._data[self._first + start : self._first + end].decode("utf-8", "surrogatepass")

    def _damage(self) -> Exception:
        return damage(self._file.folder, f"{self._file.part.name} has offsets out of order")

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        starts, ends = self._offsets[rows], self._offsets[rows + 1]
        if not ((starts >= 0) & (starts <= ends) & (ends <= len(self._text))).all():
            raise self._damage()
        joined = np.zeros((ends - starts + 1).sum(), np.uint8)
        _join_with_gaps(self._text, starts, ends, joined)
        texts = decode_text(joined.tobytes()).split("\0")[:-1]  # far faster than one by one, unless an id holds a NUL
        if len(texts) != len(rows):
            texts = [decode_text(self._text[start:end].tobytes()) for start, end in zip(starts, ends, strict=True)]
        return np.fromiter(texts, object, len(texts))


@bare_kernel
def _join_with_gaps(text: np.ndarray, starts: np.ndarray, ends: np.ndarray, joined: np.ndarray) -> None:
    place = 0
    for piece in range(len(starts)):
        for byte in range(starts[piece], ends[piece]):
            joined[place] = text[byte]
            place += 1
        place += 1
