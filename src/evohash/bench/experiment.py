"""The division into a base, queries and training rows, and an experiment as its tasks see it."""

import re
import warnings
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evohash.bench.cache import write_array
from evohash.bench.data import Inputs
from evohash.files.shared import SharedFiles
from evohash.learning.supervision import UNLABELLED, is_labelled
from evohash.runtime.parameters import check_integer
from evohash.vectors.rows import LazyRows, Rows, as_rows, check_finite, take_rows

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


class RowsAmong(LazyRows):
    """The rows of `source` with these ascending numbers, without a copy."""

    def __init__(self, source: Rows, numbers: np.ndarray) -> None:
        self.source, self.numbers = source, numbers
        self.dtype, self.shape = source.dtype, (len(numbers), source.shape[1])

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return np.asarray(self.source[self.numbers[rows]])


@dataclass(frozen=True)
class Split:
    """The small arrays of an experiment. Those that it has no use for are empty."""

    queries: np.ndarray
    held_out: np.ndarray  # the ascending numbers of the rows that became queries; empty if queries were given
    base_labels: np.ndarray
    query_labels: np.ndarray
    training_labels: np.ndarray  # of the training set, unlabelled but for those that methods may see
    training_rows: np.ndarray  # ascending numbers, if only these rows of the base are to be learned from
    training_vectors: np.ndarray  # or a training set from elsewhere

    def base(self, rows: Rows) -> Rows:
        return RowsWithout(rows, self.held_out) if len(self.held_out) else rows

    def training(self, rows: Rows) -> Rows:
        if len(self.training_vectors):
            return self.training_vectors
        return RowsAmong(rows, self.training_rows) if len(self.training_rows) else self.base(rows)

    def row_numbers(self, n_rows: int) -> dict[str, np.ndarray]:
        """The parts that are rows of the input, by the names of their files."""
        train = self.training_rows
        if not len(train) and not len(self.training_vectors):
            train = np.delete(np.arange(n_rows), self.held_out)
        labelled = train[is_labelled(self.training_labels)] if len(self.training_labels) else train[:0]
        parts = {"queries": self.held_out, "train": train, "labelled": labelled}
        return {name: numbers for name, numbers in parts.items() if len(numbers)}


class LabelCount(NamedTuple):
    """How many training rows show their labels. None is all of them."""

    number: int | None
    is_per_class: bool = False

    @classmethod
    def of(cls, n_labels: Any) -> "LabelCount":
        if not isinstance(n_labels, str):
            return cls(check_integer("n_labels", n_labels, 0))
        form = re.fullmatch(
            r"all|(\d{1,15}|\d{1,3}(?:,\d{3}){1,4})((?: ?/ ?|[ -]?per[ -]?)class)?", n_labels.strip().lower()
        )
        if form is None:
            raise ValueError(
                f"The number of labels must be a whole number from 0, 'all', or a count for each class "
                f"such as '100/class', not {n_labels!r}."
            )
        return cls(int(form[1].replace(",", "")) if form[1] else None, bool(form[2]))

    def choose(self, labels: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
        """From the `shuffled` numbers of the labelled rows."""
        if not (self.is_per_class and self.number):
            return shuffled[: self.number]
        if labels.ndim == 1:
            by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
            groups = np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)
            taken = [group[: self.number] for group in groups]
        else:  # a row counts for one of its labels, and the rarest label chooses first
            is_free, taken, sizes = np.ones(len(labels), bool), [], labels.sum(axis=0)
            for label in np.argsort(sizes, kind="stable")[np.count_nonzero(sizes == 0) :]:
                taken.append(shuffled[(labels[:, label] & is_free)[shuffled]][: self.number])
                is_free[taken[-1]] = False
        if n_short := sum(len(own) < self.number for own in taken):
            warnings.warn(
                f"{n_short:,} of the {len(taken):,} classes have fewer than {self.number:,} training rows to show, "
                "so the methods see all of those.",
                stacklevel=2,
            )
        return np.concatenate(taken) if taken else shuffled


def draw_split(inputs: Inputs, n_queries: int | None, n_labels: LabelCount, seed: int) -> Split:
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
        held_out = _draw_queries(inputs, n_queries, rng)
        queries = take_rows(rows, held_out)
    queries = np.ascontiguousarray(queries, queries.dtype.newbyteorder("="))
    vectors = none if inputs.training_vectors is None else inputs.training_vectors
    train = none if inputs.training_rows is None or len(vectors) else inputs.training_rows
    if labels is None:
        return Split(queries, held_out, none, none, none, train, vectors)

    base_labels = np.delete(labels[: len(rows)], held_out, axis=0)
    query_labels = labels[held_out] if len(held_out) else labels[len(rows) :][: len(queries)]
    _check_classes(base_labels, query_labels)
    known = labels[train] if len(train) else base_labels
    labelled = rng.permutation(np.flatnonzero(is_labelled(known)))
    shown = n_labels.choose(known, labelled)
    if not len(shown):
        return Split(queries, held_out, base_labels, query_labels, none, train, vectors)
    if len(train) and len(shown) < len(labelled):
        warnings.warn(
            f"The methods see the labels of only {len(shown):,} of the {len(labelled):,} labelled training rows. "
            "If your own saw them all, give --n-labels all (in Python, n_labels='all').",
            stacklevel=3,
        )
    training_labels = np.full_like(known, UNLABELLED if known.ndim == 1 else False)
    training_labels[shown] = known[shown]
    return Split(queries, held_out, base_labels, query_labels, training_labels, train, vectors)


def _draw_queries(inputs: Inputs, n_queries: int | None, rng: np.random.Generator) -> np.ndarray:
    candidates = None if inputs.labels is None else np.flatnonzero(is_labelled(inputs.labels))
    available = len(inputs.rows) if candidates is None else len(candidates)
    count = n_queries or max(1, min(inputs.protocol.n_queries, available // 10))
    if count > available // 2:
        raise ValueError(f"At most half of the {available:,} eligible rows can be queries, not {count:,}.")
    if inputs.training_rows is not None:
        candidates = np.setdiff1d(np.arange(available) if candidates is None else candidates, inputs.training_rows)
        if len(candidates) < (n_queries or 1):
            raise ValueError(
                f"A query may not be a training row, and that leaves {len(candidates):,} rows. "
                "Name fewer training rows, or give the queries."
            )
        count = min(count, len(candidates))
    return np.sort(rng.choice(available if candidates is None else candidates, count, replace=False))


def _check_classes(base_labels: np.ndarray, query_labels: np.ndarray) -> None:
    if not is_labelled(query_labels).all():
        raise ValueError(f"Query {np.argmin(is_labelled(query_labels))} has no label, so it cannot be scored.")
    has_mates = np.isin(query_labels, base_labels) if base_labels.ndim == 1 else query_labels @ base_labels.any(axis=0)
    n_alone = np.count_nonzero(~has_mates)
    if n_alone == len(query_labels):
        raise ValueError("No query has a label that occurs in the base. Are the classes named alike in both?")
    if n_alone:
        warnings.warn(f"{n_alone:,} queries have a label that no base row has. They score 0.", stacklevel=2)
    if n_unlabelled := np.count_nonzero(~is_labelled(base_labels)):
        warnings.warn(f"{n_unlabelled:,} base rows have no label. They count as not relevant.", stacklevel=2)


@dataclass(frozen=True)
class Experiment:
    """On a cluster `vectors` names files, so that this holds only paths and numbers."""

    vectors: Rows | SharedFiles
    folder: Path  # named by a digest of the vectors, the split, the metric and the relevance rule
    metric: str
    n_relevant: int | None  # the nearest so many rows are relevant; None where labels decide
    k: int
    map_at: int
    precision_at: int
    radius: int
    n_jobs: int | None
    is_on_cluster: bool

    def rows(self) -> Rows:
        return as_rows(self.vectors.read().vectors) if isinstance(self.vectors, SharedFiles) else self.vectors

    def split(self) -> Split:
        return Split(*(np.asarray(np.load(self.folder / f"{part.name}.npy", "r")) for part in fields(Split)))

    def keep_split(self, split: Split) -> None:
        self.folder.mkdir(exist_ok=True)
        for part in fields(Split):
            write_array(self.folder / f"{part.name}.npy", getattr(split, part.name))
