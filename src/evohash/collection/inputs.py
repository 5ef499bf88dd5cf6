"""Vectors that are given to a collection, which may have no model to check them."""

from dataclasses import replace
from typing import Any

from evohash.collection.storage.manifest import NoModel
from evohash.collection.storage.segment import Model
from evohash.hashers.inputs import in_model_order
from evohash.runtime.parameters import ArgumentError
from evohash.vectors.rows import Rows, as_rows, column_names


def rows_for(model: Model, X: Any) -> Rows:
    """`X` as rows of the collection's width, with its columns in the collection's order."""
    if not isinstance(model, NoModel):
        return in_model_order(model, X)
    rows = as_rows(X)
    if model.n_features_in_ not in (0, rows.shape[1]):
        raise ArgumentError(
            "", "X", f" has {rows.shape[1]} dimensions, but the collection's vectors have {model.n_features_in_}."
        )
    return in_model_order(model, X) if model.feature_names_in_ and column_names(X) else rows


def with_first_rows(model: Model, X: Any, rows: Rows) -> Model:
    """The first rows of a collection without a model set its dimensions, and its columns' names."""
    if isinstance(model, NoModel) and not model.n_features_in_ and len(rows):
        names = column_names(X) or ()
        return replace(model, n_features_in_=rows.shape[1], feature_names_in_=tuple(names))
    return model
