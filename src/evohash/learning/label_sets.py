"""Rows that may have several labels each, as a boolean table of (rows, labels). A shared label makes neighbours."""

from collections.abc import Collection
from typing import Any

import numpy as np

MAX_LABELS = 10_000
_FORMS = "Give a class for each row, a table with a column of 0 and 1 for each label, or a list of labels for each row."


def is_label_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple | set | frozenset) or (isinstance(cell, np.ndarray) and cell.ndim == 1)


def holds_label_sets(y: Any) -> bool:
    shape = getattr(y, "shape", None)
    if shape is not None and len(shape) == 2:
        return shape[1] > 1
    is_listed = isinstance(y, list | tuple) or (shape is not None and len(shape) == 1 and y.dtype == object)
    return is_listed and any(map(is_label_list, y))


def label_table(y: Any) -> np.ndarray:
    """From a table of 0 and 1, or of -1 and 1, or from each row's list of labels."""
    if len(getattr(y, "shape", ())) != 2:
        rows = [cell if is_label_list(cell) else [] if cell is None or cell != cell else [cell] for cell in y]
        widths = {len(row) if not isinstance(row, set | frozenset) else 0 for row in rows if list(row) != [-1]}
        if len(widths) != 1 or max(widths) < 2 or not all(mark in (-1, 0, 1) for row in rows for mark in row):
            return _table_of_lists(rows)
        y = np.array([np.broadcast_to(row, max(widths)) for row in rows])
    _check_count(y.shape[1])
    marks = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
    if marks.dtype != bool and not ((marks == 1) | (marks == 0) | (marks == -1)).all():
        raise ValueError(f"The labels have the shape {marks.shape}, and values other than 0 and 1. {_FORMS}")
    return np.asarray(marks == 1, bool)


def _table_of_lists(rows: list[Collection[Any]]) -> np.ndarray:
    try:
        names = sorted({label for row in rows for label in row} - {-1, "-1"})
    except TypeError as error:
        raise ValueError(f"The lists of labels must hold either whole numbers or names. {_FORMS}") from error
    if odd := [name for name in names if isinstance(name, float | np.floating) and name % 1 != 0]:
        raise ValueError(f"The lists of labels hold {odd[0]}. {_FORMS}")
    _check_count(len(names))
    columns, table = {name: column for column, name in enumerate(names)}, np.zeros((len(rows), len(names)), bool)
    for marks, row in zip(table, rows, strict=True):
        marks[[columns[label] for label in row if label in columns]] = True
    return table


def _check_count(n_labels: int) -> None:
    if n_labels > MAX_LABELS:
        raise ValueError(f"There are {n_labels:,} different labels; the limit is {MAX_LABELS:,}. Drop the rare ones.")


def share_a_label(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each of the `first` rows is a neighbour of each of the `second`. Both may also hold classes."""
    if first.ndim == 1:
        return first[:, None] == second
    return first.astype(np.float32) @ second.astype(np.float32).T > 0


class LabelMates:
    """Draws for a row another one that shares a label with it. `rows` are those that have any."""

    def __init__(self, table: np.ndarray) -> None:
        self.table = table & (table.sum(axis=0) > 1)
        self.rows, self.sizes = np.flatnonzero(self.table.any(axis=1)), self.table.sum(axis=0)
        self.members = np.nonzero(self.table.T)[1]  # label after label

    def of(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        owners, labels = np.nonzero(self.table[rows])
        counts = np.bincount(owners, minlength=len(rows))
        label = labels[np.cumsum(counts) - counts + rng.integers(counts)]
        start, size = (np.cumsum(self.sizes) - self.sizes)[label], self.sizes[label]
        mates = self.members[start + rng.integers(size - 1)]
        return np.where(mates == rows, self.members[start + size - 1], mates)
