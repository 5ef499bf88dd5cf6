"""Several files as one table, without copying them."""

import mmap
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from evohash.files.opening import reading
from evohash.files.table import VectorTable, named_rows
from evohash.vectors.columns import in_order
from evohash.vectors.rows import IndexedRows, LazyRows, as_slice, gather

MOST_OPEN_SHARDS = 100


class StackedRows(IndexedRows):
    """The rows of `parts`, one part after another."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        self.shape = (int(self.starts[-1]), parts[0].shape[1])
        self.dtype = np.result_type(*{part.dtype.newbyteorder("=") for part in parts})

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        block = np.empty((len(numbers), self.shape[1]), self.dtype)
        cuts = np.searchsorted(numbers, self.starts)
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            wanted = slice(cuts[index], cuts[index + 1])
            part, local = self.parts[index], as_slice(numbers[wanted] - self.starts[index])
            block[wanted] = part[local] if isinstance(local, slice) else gather(part, local)
        return block


class _ClosedShard(LazyRows):
    """Mapped anew for each read: a map holds its file open, and a process may open only so many."""

    def __init__(self, rows: np.memmap, scratch: IO[bytes]) -> None:
        self.shape, self.dtype, self.scratch = rows.shape, rows.dtype, scratch
        self.path, self.strides = rows.filename, rows.strides
        if self.path is None:  # it was unpacked; all such shards share one temporary file
            self.offset, self.strides = scratch.tell(), (rows.shape[1] * rows.itemsize, rows.itemsize)
            rows.tofile(scratch)
            scratch.flush()
        else:
            first: Any = rows
            while isinstance(first.base, np.ndarray):
                first = first.base
            self.offset, self.modified = (
                first.offset + rows.ctypes.data - first.ctypes.data,
                os.path.getmtime(self.path),
            )

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        if self.path and os.path.getmtime(self.path) != self.modified:
            raise ValueError(f"{self.path} was changed while it was being read. Read it again.")
        with open(self.path or self.scratch.fileno(), "rb", buffering=0, closefd=bool(self.path)) as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        whole: np.ndarray = np.ndarray(self.shape, self.dtype, data, self.offset, self.strides)
        return whole[rows] if isinstance(rows, slice) else gather(whole, rows)


def stack_tables(shards: Iterable[VectorTable], paths: Sequence[Path]) -> VectorTable:
    """Shards in the order given. Named columns are put in the order of the first shard that names them."""
    tables: list[VectorTable] = []
    scratch = None
    for table in shards:
        if len(tables) >= MOST_OPEN_SHARDS and isinstance(table.vectors, np.memmap) and os.name == "posix":
            scratch = scratch or tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as its shards)
            table = replace(table, vectors=_ClosedShard(table.vectors, scratch))
        tables.append(table)
    first = tables[0]
    columns = next((table.columns for table in tables if table.columns), None)
    parts = []
    for table, path in zip(tables, paths, strict=True):
        if table.vectors.shape[1] != first.vectors.shape[1]:
            raise ValueError(
                f"{path} has {table.vectors.shape[1]} dimensions, but {paths[0]} has {first.vectors.shape[1]}."
            )
        if (table.ids is None) != (first.ids is None):
            raise ValueError(f"Only one of {paths[0]} and {path} has ids. --id-column none leaves ids out.")
        with reading(path):
            parts.append(in_order(table.vectors, named_rows(table), columns or ()))
    ids = [table.ids for table in tables if table.ids is not None]
    if all(np.array_equal(part, np.arange(len(part))) for part in ids):
        ids = []  # each shard only numbers its own rows, as pandas' index does
    if any(part.dtype == object for part in ids):
        ids = [part if part.dtype == object else part.astype(str).astype(object) for part in ids]
    return VectorTable(StackedRows(parts), np.concatenate(ids) if ids else None, columns)
