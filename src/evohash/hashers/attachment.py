"""A fitted hasher as a collection's `Coder`. This is all that a collection knows of hashers."""

from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from evohash.hashers.base import Hasher
from evohash.hashers.cell_hash import CellHash
from evohash.hashers.loading import load_hasher
from evohash.hashers.registry import DEFAULT_METHOD, make_hasher, method_of
from evohash.hashers.traits import packed_codes, prepare_queries, warn_if_hamming_misleads
from evohash.runtime.wording import note


class HasherCoder:
    def __init__(self, path: Path, n_jobs: int) -> None:
        self.hasher = hasher = load_hasher(path).set_params(n_jobs=n_jobs)
        self.method, self.n_bits = method_of(hasher), hasher.n_bits
        self.codebook = hasher._codebook if isinstance(hasher, CellHash) else None
        self.could_learn_from_more = hasher.n_training_rows_ < hasher._rows_to_draw(hasher.n_features_in_)
        self._serial = copy(hasher).set_params(n_jobs=1)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return packed_codes(self._serial, rows)

    def queries(self, X: Any, rank: str, remedy: str = 'Use the rank "asymmetric".') -> Any:
        if rank != "asymmetric":
            warn_if_hamming_misleads(self.hasher, remedy)
        return prepare_queries(self.hasher, X, rank)

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        return self.hasher._scaling.apply(rows)[0]


def check_hasher(hasher: Any, *, is_fitted: bool = False) -> Hasher:
    if not isinstance(hasher, Hasher):
        raise ValueError(f"hasher must come from evohash.make_hasher or evohash.load_hasher, not be {hasher!r}.")
    if is_fitted:
        hasher._check_fitted()
    return hasher


def unfitted(template: Any, metric: str, n_jobs: int) -> Hasher:
    """The hasher for a refit of a collection with this metric, which stays. None is the default method."""
    if template is None:
        return make_hasher(DEFAULT_METHOD, metric=metric, random_state=0, n_jobs=n_jobs)
    if check_hasher(template).metric not in (metric, "euclidean"):
        raise ValueError(
            f"The collection's metric is {metric}, and refit cannot make it {template.metric}. "
            "Leave the hasher's metric out, or add the vectors to a new collection."
        )
    if template.metric != metric:  # it may be no choice, but the hasher's default
        note(f"The collection's metric is {metric}, so its new model has that too.")
    return clone(template).set_params(metric=metric)
