"""Named columns, put in the order that a model or a collection has for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evohash.vectors.rows import LazyRows, Rows, column_names, spelled_as


class _ReorderedColumns(LazyRows):
    def __init__(self, source: Rows, order: list[int]) -> None:
        self.source, self.order, self.shape, self.dtype = source, order, source.shape, source.dtype

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        return self.source[rows].take(self.order, axis=-1)


def in_order(rows: Rows, X: Any, expected: Sequence[str]) -> Rows:
    """The `rows` of `X`, matched by name if both sides have names. scikit-learn's checks look for the first words."""
    if not len(expected) or not (names := column_names(X)) or names == list(expected):
        return rows
    places = {column: place for place, column in enumerate(spelled_as(expected, names))}
    if set(expected) != set(places) or not len(names) == len(expected) == len(places):
        missing, unknown = sorted(set(expected) - set(places)), sorted(set(places) - set(expected))
        raise ValueError(
            "The feature names should match those that were passed during fit, or with the first rows. "
            f"Missing: {missing[:5]}. Unknown: {unknown[:5]}. Give those columns and no others, each once."
        )
    return _ReorderedColumns(rows, [places[column] for column in expected])
