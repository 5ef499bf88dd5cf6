"""What the user brought, as arrays, files or the name of a known data set, read and matched to a protocol."""

import hashlib
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evohash.bench.cache import row_blocks
from evohash.bench.protocols import PROTOCOLS, Protocol, choose_protocol
from evohash.files.datasets import dataset_name, load_dataset
from evohash.files.labels import read_ground_truth, read_labels, read_labels_of_sets
from evohash.files.lists import read_row_numbers
from evohash.files.read import is_ann_benchmarks, path_list, read_vectors, stored_metric
from evohash.files.shared import SharedFiles
from evohash.files.table import named_rows
from evohash.learning.supervision import check_labels, holds_label_sets, label_table
from evohash.runtime.atomic import as_path
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows, as_rows, check_finite, column_names

_FORMS = "Give row numbers from 0, a True or False for each row, or the training vectors."


@dataclass
class Inputs:
    name: str
    protocol: Protocol
    metric: str
    rows: Rows
    files: SharedFiles | None  # where `rows` lie, if they came from files
    queries: np.ndarray | None = None
    labels: np.ndarray | None = None  # of the rows, then of the given queries; see `check_labels`
    ground_truth: np.ndarray | None = None
    training_rows: np.ndarray | None = None  # ascending numbers of the rows that are in a given training set
    training_vectors: np.ndarray | None = None  # that set, if it is not just those rows


def names_files(source: Any) -> bool:
    parts = source if isinstance(source, list | tuple) and len(source) else [source]
    return all(isinstance(part, str | os.PathLike) for part in parts)


def read_inputs(
    X: Any,
    *,
    protocol: str | None,
    metric: str | None,
    queries: Any,
    labels: Any,
    query_labels: Any,
    ground_truth: Any,
    train: Any,
    k: int,
    asks_for_recall: bool,
) -> Inputs:
    if metric is not None:
        Metric.named(metric)
    files = X if isinstance(X, SharedFiles) else SharedFiles(path_list(X)) if names_files(X) else None
    paths = [] if files is None else [Path(path) for path in files.paths]
    known = dataset_name(X) if isinstance(X, str) else None
    dataset = load_dataset(known) if known else None
    has_labels = labels is not None or (dataset is not None and dataset.labels is not None)
    asks_for_recall = ground_truth is not None or (asks_for_recall and labels is None)
    chosen = choose_protocol(protocol, has_labels=has_labels, asks_for_recall=asks_for_recall)

    # A data set's own queries serve the recall protocol; the papers draw theirs from the rows.
    takes_shipped = chosen.relevance == "k nearest" and queries is None
    own_metric, shipped_truth = (stored_metric(paths, check=metric is None) if paths else None) or "euclidean", None
    if dataset is not None:
        files = SharedFiles([dataset.base_path])
        if takes_shipped:
            queries, shipped_truth = dataset.queries, dataset.ground_truth
        elif dataset.labels is not None and dataset.query_labels is not None and queries is None:
            files = SharedFiles([dataset.base_path, dataset.query_path])
            if chosen.relevance == "label" and labels is None:
                labels = np.concatenate([dataset.labels, dataset.query_labels])
    elif takes_shipped and files and files.key in (None, "train") and len(paths) == 1 and is_ann_benchmarks(paths[0]):
        queries, shipped_truth = read_vectors(paths[0], key="test").vectors, read_ground_truth(paths[0])
    metric = metric or own_metric
    if ground_truth is None and shipped_truth is not None and metric == own_metric and shipped_truth.shape[1] >= k:
        ground_truth = shipped_truth

    table = None if files is None else files.read()
    source = X if table is None else named_rows(table)
    name = known or (paths[0].name + f" and {len(paths) - 1} more" * (len(paths) > 1) if paths else "Vectors")
    ids = None if table is None else table.ids
    inputs = Inputs(name, chosen, metric, as_rows(source), files)
    if queries is not None:
        inputs.queries = _read_beside(queries, inputs.rows.shape[1], column_names(source), "queries", "test")
    if chosen.relevance == "label":
        inputs.labels = _read_labels(labels, query_labels, inputs, ids)
        if protocol is None and inputs.labels.ndim == 2:
            inputs.protocol = PROTOCOLS["multi-label"]
    elif labels is not None or query_labels is not None:
        raise ValueError(f"The {chosen.name} protocol uses no labels. Leave them out, or choose poster-mnist.")
    if ground_truth is not None:
        if queries is None:
            raise ValueError("Ground truth needs the queries that it was made for. Give them too.")
        inputs.ground_truth = read_ground_truth(ground_truth) if names_files(ground_truth) else np.asarray(ground_truth)
    if train is not None:
        _read_training_set(train, inputs, column_names(source), ids)
    return inputs


def _read_training_set(train: Any, inputs: Inputs, columns: list[str] | None, ids: np.ndarray | None) -> None:
    n_rows, n_dimensions = inputs.rows.shape
    numbers = None
    if isinstance(train, SharedFiles) and len(train.paths) == 1 and not train.key:
        numbers = read_row_numbers(train.paths[0], inputs.rows.shape, ids)
    elif isinstance(train, str | os.PathLike):
        numbers = read_row_numbers(as_path(train), inputs.rows.shape, ids)
    elif not (isinstance(train, SharedFiles) or names_files(train)):
        train = sorted(train) if isinstance(train, set) else train
        numbers = np.ravel(train) if np.shape(train)[1:] in ((), (1,)) else None
    if numbers is not None:
        inputs.training_rows = check_row_numbers(numbers, n_rows)
        return
    vectors = _read_beside(train, n_dimensions, columns, "training vectors", None)
    inputs.training_rows, are_all_rows = find_among(vectors, inputs.rows)
    if not are_all_rows:
        inputs.training_vectors = vectors
        if inputs.labels is not None:
            raise ValueError("Training vectors that are not among the rows have no labels. Give row numbers instead.")


def _read_beside(source: Any, n_dimensions: int, columns: list[str] | None, what: str, key: str | None) -> np.ndarray:
    """More vectors with the columns of the rows. `key` names them in an ann-benchmarks file."""
    if isinstance(source, SharedFiles):
        source = named_rows(source.read())
    elif names_files(source):
        is_packaged = is_ann_benchmarks(path_list(source)[0])
        source = named_rows(read_vectors(source, key=key if is_packaged else None))
    queries, names = np.asarray(as_rows(source, f"The set of {what}")[:]), column_names(source)
    if queries.shape[1] != n_dimensions:
        hint = " Give their vectors, not their row numbers." * (queries.shape[1] == 1)
        raise ValueError(f"The {what} have {queries.shape[1]} dimensions, but the vectors have {n_dimensions}.{hint}")
    if not len(queries):
        raise ValueError(f"The set of {what} has no rows.")
    if names and columns and names != columns:
        if sorted(names) != sorted(columns):
            raise ValueError(f"Only the {what} or only the vectors have the columns {sorted({*names} ^ {*columns})}.")
        return queries[:, [names.index(name) for name in columns]]
    return queries


def _read_labels(labels: Any, query_labels: Any, inputs: Inputs, ids: np.ndarray | None) -> np.ndarray:
    n_rows = len(inputs.rows)
    if labels is None:
        raise ValueError(f"The {inputs.protocol.name} protocol needs labels: a class, or several labels, for each row.")
    if (inputs.queries is None) != (query_labels is None):
        raise ValueError("With labels, queries and query labels go together. Give both or neither.")
    is_file = isinstance(labels, str | os.PathLike)  # a list of strings holds classes, not paths
    if inputs.queries is None:
        return check_labels(read_labels(labels, n_rows=n_rows, ids=ids) if is_file else labels, n_rows)
    if is_file != isinstance(query_labels, str | os.PathLike):
        raise ValueError("Give the labels and the query labels both as files or both as arrays.")
    if is_file:
        labels, query_labels = read_labels_of_sets([(labels, n_rows, ids), (query_labels, len(inputs.queries), None)])
    if holds_label_sets(labels) or holds_label_sets(query_labels):
        return _joined_label_sets(labels, query_labels, n_rows, len(inputs.queries))
    for given, count, what in ((labels, n_rows, "rows"), (query_labels, len(inputs.queries), "queries")):
        if np.shape(given) not in ((count,), (count, 1)):
            raise ValueError(f"There are {count:,} {what}, but their labels have the shape {np.shape(given)}.")
    return check_labels(np.concatenate([np.ravel(labels), np.ravel(query_labels)]), n_rows + len(inputs.queries))


def _joined_label_sets(labels: Any, query_labels: Any, n_rows: int, n_queries: int) -> np.ndarray:
    if (names := column_names(labels)) and (query_names := column_names(query_labels)):
        if odd := sorted({*names} ^ {*query_names}):
            raise ValueError(f"Only the labels or only the query labels have the columns {odd}.")
        query_labels = np.asarray(query_labels)[:, list(map(query_names.index, names))]
    parts = [
        label_table(part) if len(getattr(part, "shape", ())) == 2 else list(part) for part in (labels, query_labels)
    ]
    if [len(part) for part in parts] != [n_rows, n_queries]:
        raise ValueError(
            f"There are {n_rows:,} rows and {n_queries:,} queries, "
            f"but labels for {len(parts[0]):,} and {len(parts[1]):,}."
        )
    if all(isinstance(part, list) for part in parts):
        return check_labels([*parts[0], *parts[1]], n_rows + n_queries)
    if len({getattr(part, "shape", ())[1:] for part in parts}) > 1:
        raise ValueError("The labels and the query labels must have the same columns, or both be lists.")
    return check_labels(np.vstack(parts), n_rows + n_queries)


def check_row_numbers(given: np.ndarray, n_rows: int) -> np.ndarray:
    """Ascending int64."""
    if given.ndim != 1 or given.dtype.kind not in "biuf" or not (given == np.round(given.astype(float))).all():
        raise ValueError(f"The training rows are {given.dtype} of the shape {given.shape}. {_FORMS}")
    if given.dtype == bool or (len(given) == n_rows and np.isin(given, (0, 1)).all()):
        if len(given) != n_rows:
            raise ValueError(f"The mask of training rows has {len(given):,} entries, but there are {n_rows:,} rows.")
        given = np.flatnonzero(given)
    if len(given) < 2:
        raise ValueError(f"At least 2 training rows are needed, not {len(given)}.")
    if given.min() < 0 or given.max() >= n_rows:
        hint = " If they count from 1, as MATLAB's do, subtract 1." * bool(given.min() >= 1 and given.max() == n_rows)
        raise ValueError(
            f"The training rows go from {given.min():,.0f} to {given.max():,.0f}, "
            f"but the rows are numbered 0 to {n_rows - 1:,}.{hint}"
        )
    numbers, counts = np.unique(given.astype(np.int64), return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"The training rows list row {numbers[counts.argmax()]:,} twice. {_FORMS}")
    return numbers


def find_among(vectors: np.ndarray, rows: Rows) -> tuple[np.ndarray, bool]:
    """The ascending numbers of the rows that are among the training `vectors`, and whether all of those were found."""
    check_finite(vectors, range(len(vectors)), "The training set")
    if len(vectors) < 2:
        raise ValueError(f"At least 2 training rows are needed, not {len(vectors)}.")
    wanted = Counter(_keys(vectors))
    found = []
    for span in row_blocks(rows):
        for number, key in enumerate(_keys(rows[span]), span.start):
            if wanted.get(key):
                wanted[key] -= 1
                found.append(number)
    return np.array(found, np.int64), len(found) == len(vectors)


def _keys(block: np.ndarray) -> list[bytes]:
    """Equal for equal rows of any number type."""
    return [hashlib.blake2b(row.data, digest_size=12).digest() for row in np.ascontiguousarray(block, np.float64) + 0.0]
