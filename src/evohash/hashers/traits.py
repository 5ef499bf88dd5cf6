"""What other packages may ask of any hasher. These are functions, so that a hasher's public methods stay few."""

from typing import Any

import numpy as np

from evohash.hashers.base import Hasher
from evohash.hashers.cell_hash import HAMMING_MISLEADS, CellHash
from evohash.runtime.parameters import check_choice
from evohash.runtime.wording import note
from evohash.search.cell_codes.searching import CellQueries
from evohash.search.queries import Queries

CODE_RANKS = ("hamming", "weighted", "asymmetric")


def check_params(hasher: Hasher) -> None:
    """Refuse bad parameters now, as `fit` would later."""
    hasher._check_params()


def uses_labels(hasher: Hasher) -> bool:
    """Whether the method learns from labels and pairs."""
    return hasher._uses_labels


def has_query_bits(hasher: Hasher) -> bool:
    """Whether a fitted hasher gives queries a function of their own."""
    return hasher._has_query_bits


def rows_learned_from(hasher: Hasher) -> int:
    """How many of the rows that were passed to `fit` its bits are learned from."""
    return min(hasher.n_training_rows_, hasher._row_cap(), hasher._rows_to_draw(hasher.n_features_in_))


def is_standard(kind: type) -> bool:
    """Whether the class is a `Hasher` whose codes come from `_values`, and not from a `transform` of its own."""
    return issubclass(kind, Hasher) and kind.transform is Hasher.transform


def takes_any_row_count(kind: type[Hasher]) -> bool:
    """False for the methods whose work grows with the square of the training rows."""
    return kind._most_rows == Hasher._most_rows


def published_params(kind: type[Hasher]) -> dict[str, Any]:
    """What `as_published` sets."""
    return dict(kind._published)


def packed_codes(hasher: Hasher, X: Any, *, are_queries: bool = False) -> np.ndarray:
    """An array of packed codes, whatever `packed` and `set_output` say."""
    return hasher._encode(X, are_queries=are_queries)


def warn_if_hamming_misleads(hasher: Hasher, remedy: str) -> None:
    """For wherever codes are compared bit by bit, or leave for a tool that will do so."""
    if isinstance(hasher, CellHash):
        note(f"{HAMMING_MISLEADS} {remedy}")


def prepare_queries(hasher: Hasher, X: Any, rank: str) -> Queries | CellQueries:
    """Real queries as a search over codes needs them, for this rank."""
    check_choice("rank", rank, CODE_RANKS)
    if rank == "asymmetric":
        return hasher._asymmetric_queries(X)
    codes = hasher._encode(X, are_queries=True)
    return Queries(codes) if rank == "hamming" else hasher._weighted_queries(codes)
