"""Dividing the input into a base, queries and training labels."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from evohash.bench.inputs import Inputs
from evohash.learning.supervision import UNLABELLED
from evohash.vectors.rows import LazyRows, Rows, check_finite, take_rows

MIN_ROWS = 20


class RowsWithout(LazyRows):
    """`source` less the rows with these ascending numbers, without a copy."""

    def __init__(self, source: Rows, left_out: np.ndarray) -> None:
        self.source, self.dtype = source, source.dtype
        self.shape = (len(source) - len(left_out), source.shape[1])
        self._kept_before = left_out.astype(np.int64) - np.arange(len(left_out))

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows, np.int64)
        numbers = numbers + np.searchsorted(self._kept_before, numbers, "right")
        if isinstance(rows, slice) and len(numbers):  # files read a stretch faster than a list of rows
            return self.source[numbers[0] : numbers[-1] + 1].take(numbers - numbers[0], axis=0)
        return self.source[numbers]


@dataclass(frozen=True)
class Split:
    """The small arrays of an experiment. The three of labels are empty where the protocol has none."""

    queries: np.ndarray
    held_out: np.ndarray  # the ascending numbers of the rows that became queries; empty if queries were given
    base_labels: np.ndarray
    query_labels: np.ndarray
    training_labels: np.ndarray  # of the base, -1 but for the few that methods may see

    def base(self, rows: Rows) -> Rows:
        return RowsWithout(rows, self.held_out) if len(self.held_out) else rows


def draw_split(inputs: Inputs, n_queries: int | None, n_labels: int, seed: int) -> Split:
    """Given queries are used from the first on. Otherwise they are random rows, which leave the base."""
    rows, labels, rng, none = inputs.rows, inputs.labels, np.random.default_rng(seed), np.empty(0, np.int64)
    if len(rows) < MIN_ROWS:
        raise ValueError(f"A benchmark needs at least {MIN_ROWS} rows, not {len(rows)}.")
    if inputs.queries is not None:
        if n_queries is not None and n_queries > len(inputs.queries):
            raise ValueError(f"{n_queries:,} queries were asked for, but {len(inputs.queries):,} were given.")
        queries, held_out = inputs.queries[:n_queries], none
        check_finite(queries, range(len(queries)), "The query set")
    else:
        candidates = None if labels is None else np.flatnonzero(labels != UNLABELLED)
        available = len(rows) if candidates is None else len(candidates)
        n_queries = n_queries or max(1, min(inputs.protocol.n_queries, available // 10))
        if n_queries > available // 2:
            raise ValueError(f"At most half of the {available:,} eligible rows can be queries, not {n_queries:,}.")
        held_out = np.sort(rng.choice(available if candidates is None else candidates, n_queries, replace=False))
        queries = take_rows(rows, held_out)
    queries = np.ascontiguousarray(queries, queries.dtype.newbyteorder("="))
    if labels is None:
        return Split(queries, held_out, none, none, none)

    base_labels = np.delete(labels[: len(rows)], held_out)
    query_labels = labels[held_out] if len(held_out) else labels[len(rows) :][: len(queries)]
    _check_classes(base_labels, query_labels)
    shown = rng.permutation(np.flatnonzero(base_labels != UNLABELLED))[:n_labels]
    training_labels = np.full_like(base_labels, UNLABELLED)
    training_labels[shown] = base_labels[shown]
    return Split(queries, held_out, base_labels, query_labels, training_labels)


def _check_classes(base_labels: np.ndarray, query_labels: np.ndarray) -> None:
    if (query_labels == UNLABELLED).any():
        raise ValueError(f"Query {np.argmax(query_labels == UNLABELLED)} has no label, so it cannot be scored.")
    n_alone = np.count_nonzero(~np.isin(query_labels, base_labels))
    if n_alone == len(query_labels):
        raise ValueError("No query has a label that occurs in the base. Are the classes named alike in both?")
    if n_alone:
        warnings.warn(f"{n_alone:,} queries have a label that no base row has. They score 0.", stacklevel=2)
    if n_unlabelled := np.count_nonzero(base_labels == UNLABELLED):
        warnings.warn(f"{n_unlabelled:,} base rows have no label. They count as not relevant.", stacklevel=2)
