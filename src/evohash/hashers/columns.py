"""Named columns: those of the rows that a fitted hasher is given, and those of its codes as a DataFrame."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from evohash.runtime.parameters import ArgumentError
from evohash.vectors.rows import LazyRows, Rows, as_rows, column_names, spelled_as


class _ReorderedColumns(LazyRows):
    def __init__(self, source: Rows, order: list[int]) -> None:
        self.source, self.order, self.shape, self.dtype = source, order, source.shape, source.dtype

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self.source[rows].take(self.order, axis=-1)


def check_input_features(hasher: BaseEstimator, names: Any) -> None:
    """In scikit-learn's words, which its checks look for."""
    if names is None:
        return
    if hasattr(hasher, "feature_names_in_") and list(names) != list(hasher.feature_names_in_):
        raise ValueError("input_features is not equal to feature_names_in_. Leave it out.")
    if len(names) != hasher.n_features_in_:
        raise ValueError(f"input_features should have length equal to number of features ({hasher.n_features_in_}).")


def in_model_order(hasher: BaseEstimator, X: Any, name: str = "X") -> Rows:
    """`X` as rows of the model's width. Named columns are matched by name if the model has names too."""
    rows, names = as_rows(X, name), column_names(X)
    expected = list(getattr(hasher, "feature_names_in_", ()))
    if names and expected and names != expected:
        places = {column: place for place, column in enumerate(spelled_as(expected, names))}
        if set(expected) != set(places) or not len(names) == len(expected) == len(places):
            missing, unknown = sorted(set(expected) - set(places)), sorted(set(places) - set(expected))
            raise ValueError(
                "The feature names should match those that were passed during fit. "
                f"Missing: {missing[:5]}. Unknown: {unknown[:5]}. Give the model's columns and no others, each once."
            )
        return _ReorderedColumns(rows, [places[column] for column in expected])
    if rows.shape[1] != hasher.n_features_in_:
        raise ArgumentError(
            "",
            name,
            f" has {rows.shape[1]} features, but {type(hasher).__name__} is expecting {hasher.n_features_in_} "
            "features as input. Give vectors of the dimension that the model was fitted on.",
        )
    return rows


class _Finished(TransformerMixin, BaseEstimator):
    """scikit-learn builds the frame, and takes its index from the input, for any transformer that names its columns."""

    def __init__(self, columns: np.ndarray, names: np.ndarray) -> None:
        self.columns, self.names = columns, names

    def transform(self, X: Any) -> np.ndarray:
        return self.columns

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return self.names


def as_frame(columns: np.ndarray, names: np.ndarray, X: Any, container: str) -> Any:
    return _Finished(columns, names).set_output(transform=container).transform(X)
