"""Codes as a DataFrame, for scikit-learn's `set_output`."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin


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
