"""Rows of vectors, wherever they lie, seen through one small interface and never loaded whole."""

import mmap
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from evohash.runtime.parameters import ArgumentError
from evohash.vectors.metric_names import LARGEST_LENGTH, MetricName

MAX_DIMENSIONS = 65_536
SCATTERED_BYTES = 2**16


@runtime_checkable
class Rows(Protocol):
    """An (n, d) table. A slice, or an ascending array of distinct row numbers, gives a NumPy array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


class LazyRows:
    """Base of the `Rows` that are not arrays. A subclass sets `shape` and `dtype` and defines `__getitem__`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    ndim = 2

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


class ComputedRows(LazyRows):
    """float32 rows that `compute` makes anew from their `numbers` at each reading, so that they take no memory."""

    def __init__(self, compute: Callable[[np.ndarray], np.ndarray], numbers: np.ndarray, width: int) -> None:
        self._compute, self._numbers = compute, numbers
        self.shape, self.dtype = (len(numbers), width), np.dtype(np.float32)

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self._compute(self._numbers[rows])


class IndexedRows(LazyRows):
    """Gives NumPy's ways of indexing to a subclass that can read ascending, distinct row numbers."""

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        if isinstance(rows, tuple):
            block = self[rows[0]]
            return block[(slice(None),) * (block.ndim - 1) + rows[1:]]
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        if numbers.dtype == bool and numbers.shape == (len(self),):
            numbers = np.flatnonzero(numbers)
        if numbers.size == 0:
            return np.empty((*numbers.shape, self.shape[1]), self.dtype)
        if numbers.dtype.kind not in "iu" or numbers.min() < -len(self) or numbers.max() >= len(self):
            raise IndexError(f"Row numbers must be whole numbers below {len(self)}.")
        numbers = numbers.astype(np.int64) % len(self)
        if numbers.ndim == 1 and (np.diff(numbers) > 0).all():
            return self._read(numbers)
        distinct, places = np.unique(numbers, return_inverse=True)
        return self._read(distinct)[places]


def taken(rows: Rows, numbers: np.ndarray) -> np.ndarray:
    """The rows of these numbers, which may come in any order and more than once."""
    if isinstance(rows, np.ndarray):
        return rows[numbers]
    distinct, places = np.unique(numbers, return_inverse=True)
    return rows[distinct][places]


class _Window(IndexedRows):
    def __init__(self, rows: Rows, span: slice) -> None:
        self._rows, self._first = rows, span.start
        self.shape, self.dtype = (span.stop - span.start, rows.shape[1]), rows.dtype

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        return self._rows[as_slice(self._first + numbers)]


def window(rows: Rows, span: slice) -> Rows:
    """Consecutive rows, which are not read yet."""
    return rows[span] if isinstance(rows, np.ndarray) else _Window(rows, span)


def as_slice(numbers: np.ndarray) -> Any:
    """Ascending, distinct numbers as a slice if they have no gaps: a slice is read without a gather."""
    first, last = int(numbers[0]), int(numbers[-1])
    return slice(first, last + 1) if last - first + 1 == len(numbers) else numbers


class _ConvertedRows(LazyRows):
    """A sparse matrix, an HDF5 data set or a Dask array, made a NumPy array a block at a time."""

    def __init__(self, source: Any, dtype: Any = None) -> None:
        self.source, self.shape, self.dtype = source, source.shape, np.dtype(dtype or source.dtype)

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        block = self.source[rows]
        return block.toarray() if hasattr(block, "toarray") else np.asarray(block, self.dtype)


def column_names(X: Any) -> list[str] | None:
    """The names of a DataFrame's columns, if they are all text."""
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) and _only_column(X) is None else None


def spelled_as(known: Iterable[str], names: Sequence[str]) -> list[str]:
    """`names` in the letter case of the `known` ones, where only one on each side has those letters."""
    known = set(known)
    ours, theirs = Counter(map(str.lower, known)), Counter(map(str.lower, names))
    spellings = {lower: name for name in known if ours[lower := name.lower()] == 1 == theirs[lower]}
    return [spellings.get(name.lower(), name) for name in names]


def as_rows(X: Any, name: str = "X") -> Rows:
    """Check that `X` is a table of real numbers, or one vector. Values are checked later, block by block."""
    rows = _without_loading(X, name)
    if len(rows.shape) == 1 and rows.shape[0]:
        rows = np.asarray(rows[:]).reshape(1, -1)
    if len(rows.shape) != 2:
        raise ArgumentError(
            "", name, f" must have the shape (rows, dimensions), or be one vector, not {rows.shape}. Reshape your data."
        )
    if rows.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if rows.dtype.type.__module__ == "ml_dtypes" and np.can_cast(rows.dtype, np.float32):  # bfloat16 and the like
        rows = _ConvertedRows(rows, np.float32)
    if rows.dtype.kind not in "biuf":
        raise ArgumentError("", name, f" must hold numbers, not {rows.dtype}.")
    if rows.shape[1] == 0:
        raise ArgumentError("", name, f" has 0 feature(s) (shape={rows.shape}) while a minimum of 1 is required.")
    if rows.shape[1] > MAX_DIMENSIONS:
        raise ArgumentError(
            "",
            name,
            f" has {rows.shape[1]:,} dimensions; the limit is {MAX_DIMENSIONS:,}. "
            "If its vectors are columns, transpose it.",
        )
    return rows


def _without_loading(X: Any, name: str) -> Rows:
    if (type(X) is np.ndarray and X.dtype.kind != "O") or isinstance(X, LazyRows):
        return X
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(X):
        return _ConvertedRows(X.tocsr())
    if hasattr(X, "chunks") and hasattr(X, "dtype") and not hasattr(X, "dims"):
        return _ConvertedRows(X)
    if np.ma.is_masked(X):
        raise ArgumentError("", name, " has masked values. Fill or drop them first.")
    if (column := _only_column(X)) is not None:
        X = column
    if hasattr(getattr(X, "type", None), "value_type"):
        return _from_arrow_lists(X, name)
    if hasattr(X, "iloc") and hasattr(X, "columns"):
        for column, dtype in X.dtypes.items():
            if dtype.kind not in "biuf":
                raise ValueError(f"Column {column!r} of {name} holds {dtype}, not numbers. Drop it first.")
    try:
        array = np.asarray(X)
        if array.dtype == object and array.ndim == 1 and any(map(np.ndim, array[:100])):  # a column of vectors
            array = np.array(array.tolist())
        return array.astype(np.float64) if array.dtype == object else array
    except ValueError as error:
        raise ArgumentError("", name, f" must be rows of numbers of one length: {error}") from error


def _only_column(X: Any) -> Any:
    """The column of a DataFrame or an Arrow table that has just one, of vectors. Else None."""
    if getattr(X, "num_columns", 0) == 1 and hasattr(X.column(0).type, "value_type"):
        return X.column(0)
    is_frame = hasattr(X, "iloc") and X.shape[1:] == (1,) and len(X)
    return X.iloc[:, 0] if is_frame and np.ndim(X.iloc[0, 0]) else None


def _from_arrow_lists(column: Any, name: str) -> np.ndarray:
    """In the lists' own number type, and without a copy if they lie in one piece."""
    blocks: list[np.ndarray] = []
    for chunk in filter(len, getattr(column, "chunks", [column])):
        values, length = chunk.flatten(), len(chunk[0].as_py() or ())
        if chunk.null_count or values.null_count:
            raise ArgumentError("", name, " has missing values. Fill or drop them first.")
        is_even = hasattr(chunk.type, "list_size") or (chunk.value_lengths().to_numpy() == length).all()
        if not is_even or (blocks and length != blocks[0].shape[1]):
            raise ArgumentError("", name, " must be rows of numbers of one length, but its lists differ in length.")
        blocks.append(values.to_numpy(zero_copy_only=False).reshape(len(chunk), length))
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks or [np.empty(0)])


def gather(rows: Rows, numbers: np.ndarray) -> np.ndarray:
    """rows[numbers] for ascending numbers. Far apart in a mapped file, read-ahead would fetch all that lies between."""
    mapping: Any = rows
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    if not (isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_RANDOM") and len(numbers) > 1):
        return np.asarray(rows[numbers])
    gap = int(numbers[-1] - numbers[0]) // len(numbers) * rows.shape[1] * rows.dtype.itemsize
    mapping.madvise(mmap.MADV_RANDOM if gap > SCATTERED_BYTES else mmap.MADV_NORMAL)
    try:
        return np.asarray(rows[numbers])
    finally:
        mapping.madvise(mmap.MADV_NORMAL)


def take_rows(rows: Rows, numbers: np.ndarray) -> np.ndarray:
    """The rows with these numbers, in any order and with repeats, read in one forward pass."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return gather(rows, distinct)[places]


def check_finite(block: np.ndarray, row_numbers: np.ndarray | range, name: str = "X") -> None:
    """Refuse NaN and infinity, naming the first row that holds one."""
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        row, column = np.argwhere(~np.isfinite(block))[0]
        what = "NaN" if np.isnan(block[row, column]) else "infinity"
        raise ArgumentError(
            "",
            name,
            f" holds {what} in row {row_numbers[row]}, column {column} (counting from 0). Remove or fill that row.",
        )


def check_scale(block: np.ndarray, row_numbers: np.ndarray | range, metric: str, name: str = "X") -> None:
    """Refuse finite rows whose distances, which are float32, would be infinite or all 0."""
    limit = LARGEST_LENGTH[MetricName(metric)]
    if block.dtype.kind != "f" or (block.dtype.itemsize < 8 and limit >= 1e38):  # float32 hardly reaches that
        return
    peaks = np.maximum(block.max(axis=1), -block.min(axis=1)).astype(np.longdouble)
    too_large, too_small = peaks * block.shape[1] ** 0.5 > limit, (peaks > 0) & (peaks < 1 / limit)
    # Among ordinary rows, a tiny one is as good as zero.
    if too_large.any() or too_small.sum() > np.count_nonzero(peaks) / 2:
        row = np.argmax(too_large if too_large.any() else too_small)
        raise ValueError(
            f"{name} holds values of about {float(peaks[row]):.0e} in row {row_numbers[row]} (counting from 0), too "
            f"{'large' if too_large.any() else 'small'} for {metric} distances in float32. Scale all vectors alike."
        )
