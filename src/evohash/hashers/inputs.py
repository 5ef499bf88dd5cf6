"""Rows given to a fitted hasher must have the columns that it was fitted on, and may lie in a Dask array."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from evohash.vectors.rows import LazyRows, Rows, as_rows, check_finite, column_names


class _ReorderedColumns(LazyRows):
    def __init__(self, source: Rows, order: list[int]) -> None:
        self.source, self.order, self.shape, self.dtype = source, order, source.shape, source.dtype

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self.source[rows].take(self.order, axis=-1)


def in_model_order(hasher: BaseEstimator, X: Any) -> Rows:
    """`X` as rows of the model's width. Named columns are matched by name if the model has names too."""
    rows, names = as_rows(X), column_names(X)
    expected = list(getattr(hasher, "feature_names_in_", ()))
    if names and expected and names != expected:
        places = {name: place for place, name in enumerate(names)}
        if set(expected) != set(places) or not len(names) == len(expected) == len(places):
            missing, unknown = sorted(set(expected) - set(places)), sorted(set(places) - set(expected))
            raise ValueError(
                "The feature names should match those that were passed during fit. "
                f"Missing: {missing[:5]}. Unknown: {unknown[:5]}. A name may not occur twice."
            )
        return _ReorderedColumns(rows, [places[name] for name in expected])
    if rows.shape[1] != hasher.n_features_in_:
        raise ValueError(
            f"X has {rows.shape[1]} features, but {type(hasher).__name__} is expecting {hasher.n_features_in_} "
            "features as input. Give vectors of the dimension that the model was fitted on."
        )
    return rows


def encode_lazily(hasher: BaseEstimator, X: Any) -> Any:
    """The codes of a Dask array, as a Dask array with a task for each chunk of rows."""
    in_model_order(hasher, X)
    whole_rows = X.rechunk({1: -1}) if len(X.chunks[1]) > 1 else X
    serial = copy(hasher).set_params(n_jobs=1)  # Dask brings the threads

    def encode(chunk: Any, block_info: Any = None) -> np.ndarray:
        start = block_info[0]["array-location"][0][0]
        if isinstance(chunk, np.ndarray) and np.isfinite(start):  # so that an error counts rows from the array's top
            check_finite(chunk, range(int(start), int(start) + len(chunk)))
        return serial.transform(chunk)

    chunks = (whole_rows.chunks[0], ((hasher.n_bits + 7) // 8,))
    return whole_rows.map_blocks(encode, chunks=chunks, meta=np.empty((0, 0), np.uint8))
