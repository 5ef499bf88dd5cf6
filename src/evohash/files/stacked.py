"""Several files as one table, without copying them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evohash.files.table import VectorTable, listed
from evohash.vectors.rows import IndexedRows, as_slice, gather


class StackedRows(IndexedRows):
    """The rows of `parts`, one part after another. `orders` holds a permutation of the columns, or None, per part."""

    def __init__(self, parts: Sequence[Any], orders: Sequence[list[int] | None] | None = None) -> None:
        self.parts, self.orders = parts, orders or [None] * len(parts)
        self.starts = np.cumsum([0, *map(len, parts)])
        self.shape = (int(self.starts[-1]), parts[0].shape[1])
        self.dtype = np.result_type(*{part.dtype.newbyteorder("=") for part in parts})

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        block = np.empty((len(numbers), self.shape[1]), self.dtype)
        cuts = np.searchsorted(numbers, self.starts)
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            wanted, order = slice(cuts[index], cuts[index + 1]), self.orders[index]
            part, local = self.parts[index], as_slice(numbers[wanted] - self.starts[index])
            rows = part[local] if isinstance(local, slice) else gather(part, local)
            block[wanted] = rows if order is None else rows[:, order]
        return block


def stack_tables(tables: Sequence[VectorTable], paths: Sequence[Path]) -> VectorTable:
    """Shards in the order given. Named columns are put in the order of the first shard that names them."""
    first = tables[0]
    columns = next((table.columns for table in tables if table.columns), None)
    for table, path in zip(tables, paths, strict=True):
        if table.vectors.shape[1] != first.vectors.shape[1]:
            raise ValueError(
                f"{path} has {table.vectors.shape[1]} dimensions, but {paths[0]} has {first.vectors.shape[1]}."
            )
        if (table.ids is None) != (first.ids is None):
            raise ValueError(f"Only one of {paths[0]} and {path} has ids. --id-column none leaves ids out.")
        if columns and table.columns and (strangers := sorted(set(table.columns) - set(columns))):
            raise ValueError(f"{path} has columns that the files before it lack: {listed(strangers)}.")
    vectors = StackedRows([table.vectors for table in tables], [_order(table.columns, columns) for table in tables])
    ids = [table.ids for table in tables if table.ids is not None]
    if all(np.array_equal(part, np.arange(len(part))) for part in ids):
        ids = []  # each shard only numbers its own rows, as pandas' index does
    if any(part.dtype == object for part in ids):
        ids = [part if part.dtype == object else part.astype(str).astype(object) for part in ids]
    return VectorTable(vectors, np.concatenate(ids) if ids else None, columns)


def _order(own: list[str] | None, wanted: list[str] | None) -> list[int] | None:
    if own is None or wanted is None or own == wanted:
        return None
    places = {name: place for place, name in enumerate(own)}
    return [places[name] for name in wanted]
