"""Labels and pairs as users give them, checked and put in one form, and pairs drawn from them."""

from collections.abc import Collection
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

UNLABELLED = -1

MAX_LABELS = 10_000
_FORMS = "Give a class for each row, a table with a column of 0 and 1 for each label, or a list of labels for each row."

DRAWS_FOR_STRANGERS = 50


class Pairs(NamedTuple):
    """Pair k joins the rows first[k] and second[k]."""

    first: np.ndarray
    second: np.ndarray
    is_neighbor: np.ndarray


def is_labelled(labels: np.ndarray) -> np.ndarray:
    return labels != UNLABELLED if labels.ndim == 1 else np.asarray(labels.any(axis=1))


def check_labels(y: Any, n_rows: int) -> np.ndarray:
    """Classes numbered from 0, as int64, and -1 for a row with no label.

    If some row has several labels, a boolean table of (rows, labels) instead.
    """
    if holds_label_sets(y):
        table = label_table(y)
        if len(table) != n_rows:
            raise ValueError(f"There are {n_rows:,} rows, but the labels have the shape {table.shape}.")
        if table.sum(axis=1).max() > 1:
            return _checked_table(table)
        y = np.where(table.any(axis=1), 2 + table @ np.arange(table.shape[1]), UNLABELLED)  # never just -1 and 1
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.shape != (n_rows,):
        raise ValueError(f"There are {n_rows:,} rows, but the labels have the shape {y.shape}. Give one label per row.")
    if y.dtype == object:
        for row, label in enumerate(y):
            if not isinstance(label, str | bytes | Real | np.bool_) or label != label:
                raise ValueError(f"The label of row {row} is {label!r}. Use -1 for a row with no label.")
        y = np.array(y.tolist())
    if y.dtype.kind == "f" and not (whole := np.isfinite(y) & (y == np.round(y))).all():
        row = int(np.argmin(whole))
        raise ValueError(
            f"Unknown label type: the label of row {row} is {y[row]}. "
            "Labels are classes: whole numbers or text, with -1 for a row with no label."
        )
    unlabelled = y.astype(str) == "-1" if y.dtype.kind in "US" else y == UNLABELLED
    classes, numbers, sizes = np.unique(y[~unlabelled], return_inverse=True, return_counts=True)
    if len(classes) == 0:
        raise ValueError("All labels are -1, which means unlabelled. Label some rows, or pass no labels.")
    if len(classes) == 1 and unlabelled.any() and classes[0] in (1, "1"):
        raise ValueError(
            "The labels are only -1 and 1, which is ambiguous because -1 means unlabelled. "
            "For two classes, use 0 and 1."
        )
    if len(classes) == 1:
        raise ValueError(f"The labels hold only 1 class ({classes[0]}). At least two are needed.")
    if sizes.max() == 1:
        raise ValueError("No two rows share a label, so there are no neighbours. Are these ids rather than classes?")
    labels = np.full(n_rows, UNLABELLED, np.int64)
    labels[~unlabelled] = numbers
    return labels


def _checked_table(table: np.ndarray) -> np.ndarray:
    sizes = table.sum(axis=0)
    if sizes.max() == 1:
        raise ValueError("No two rows share a label, so there are no neighbours. Are these ids rather than labels?")
    if sizes.max() == is_labelled(table).sum():
        raise ValueError(f"Every labelled row has label {sizes.argmax()} (from 0), so all are neighbours. Drop it.")
    return table


def check_pairs(pairs: Any, n_rows: int) -> Pairs:
    """`pairs` is (first, second, is_neighbor); the last holds booleans, 1 and 0, or 1 and -1."""
    if not isinstance(pairs, tuple | list) or len(pairs) != 3:
        raise ValueError("pairs must be three arrays: (first rows, second rows, is_neighbor).")
    first, second, is_neighbor = (np.asarray(part) for part in pairs)
    if first.ndim != 1 or not first.shape == second.shape == is_neighbor.shape or len(first) == 0:
        raise ValueError(
            "The three arrays of pairs must be flat, equally long and not empty; "
            f"their shapes are {first.shape}, {second.shape} and {is_neighbor.shape}."
        )
    for rows in (first, second):
        if rows.dtype.kind not in "iuf":
            raise ValueError(f"pairs must name rows by number, not by {rows.dtype}.")
        if not (valid := (rows >= 0) & (rows < n_rows) & (rows == np.round(rows))).all():
            pair = int(np.argmin(valid))
            raise ValueError(f"Pair {pair} names row {rows[pair]}, but the rows are numbered 0 to {n_rows - 1}.")
    if is_neighbor.dtype.kind not in "biuf" or not any(np.isin(is_neighbor, (no, 1)).all() for no in (0, -1)):
        raise ValueError("is_neighbor in pairs must hold True and False, 1 and 0, or 1 and -1.")
    if not ((is_neighbor > 0) & (first != second)).any():
        raise ValueError("No pair joins two different rows as neighbours. At least one must.")
    return Pairs(first.astype(np.int64), second.astype(np.int64), is_neighbor > 0)


def is_label_list(entry: Any) -> bool:
    return isinstance(entry, list | tuple | set | frozenset) or (isinstance(entry, np.ndarray) and entry.ndim == 1)


def holds_label_sets(y: Any) -> bool:
    """Whether rows may have several labels each. A shared label then makes neighbours."""
    shape = getattr(y, "shape", None)
    if shape is not None and len(shape) == 2:
        return shape[1] > 1
    is_listed = isinstance(y, list | tuple) or (shape is not None and len(shape) == 1 and y.dtype == object)
    return is_listed and any(map(is_label_list, y))


def label_table(y: Any) -> np.ndarray:
    """From a table of 0 and 1, or of -1 and 1, or from each row's list of labels."""
    if len(getattr(y, "shape", ())) != 2:
        rows = [entry if is_label_list(entry) else [] if entry is None or entry != entry else [entry] for entry in y]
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


def balanced_pairs(labels: np.ndarray, n_pairs: int, rng: np.random.Generator) -> Pairs:
    """Random pairs of labelled rows: half within a class, half across classes."""
    order = np.flatnonzero(is_labelled(labels))
    if labels.ndim == 2:
        first, second, is_neighbor = _pairs_of_label_sets(labels[order], n_pairs, rng)
        return Pairs(order[first], order[second], is_neighbor)
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    if len(sizes) < 2 or sizes.max() < 2:
        raise ValueError(f"{len(order)} sample(s) are too few: they must form two groups, one of two or more rows.")
    start, size = np.repeat(starts, sizes), np.repeat(sizes, sizes)

    near = rng.choice(np.flatnonzero(size > 1), (n_pairs + 1) // 2)
    near_partner = start[near] + (near - start[near] + rng.integers(1, size[near])) % size[near]
    far = rng.integers(len(order), size=n_pairs // 2)
    far_partner = (start[far] + size[far] + rng.integers(len(order) - size[far])) % len(order)
    first, second = np.concatenate([near, far]), np.concatenate([near_partner, far_partner])
    return Pairs(order[first], order[second], np.arange(n_pairs) < len(near))


def _pairs_of_label_sets(table: np.ndarray, n_pairs: int, rng: np.random.Generator) -> Pairs:
    mates, marks, apart = LabelMates(table), np.packbits(table, axis=1), np.empty((2, 0), np.int64)
    for _ in range(DRAWS_FOR_STRANGERS):
        ends = rng.integers(len(table), size=(2, n_pairs))
        apart = np.hstack([apart, ends[:, ~(marks[ends[0]] & marks[ends[1]]).any(axis=1)]])
        if apart.shape[1] >= n_pairs // 2:
            break
    if not len(mates.rows) or not apart.shape[1]:
        raise ValueError(f"Of these {len(table):,} labelled rows, some two must share a label and some two must not.")
    near = rng.choice(mates.rows, (n_pairs + 1) // 2)
    first, second = np.hstack([[near, mates.of(near, rng)], apart[:, np.arange(n_pairs // 2) % apart.shape[1]]])
    return Pairs(first, second, np.arange(n_pairs) < len(near))


def with_negatives(pairs: Pairs, n_rows: int, rng: np.random.Generator) -> Pairs:
    """Where only neighbours are given, as many random pairs stand for the non-neighbours."""
    if not pairs.is_neighbor.all():
        return pairs
    strangers = (pairs.first + rng.integers(1, n_rows, len(pairs.first))) % n_rows
    is_neighbor = np.repeat([True, False], len(strangers))
    return Pairs(np.tile(pairs.first, 2), np.concatenate([pairs.second, strangers]), is_neighbor)
