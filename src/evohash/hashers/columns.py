"""Named columns: those of the rows that a fitted hasher is given, and those of its codes as a DataFrame."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from evohash.runtime.parameters import ArgumentError
from evohash.vectors.columns import in_order
from evohash.vectors.rows import Rows, as_rows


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
    rows = in_order(as_rows(X, name), X, list(getattr(hasher, "feature_names_in_", ())))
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
