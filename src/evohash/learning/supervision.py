"""Labels and pairs as users give them, checked and put in one form."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from evohash.learning.label_sets import holds_label_sets, label_table

UNLABELLED = -1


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
