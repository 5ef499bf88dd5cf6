"""Turning real queries into what a search over codes needs, for each kind of rank."""

from typing import Any

from evohash.hashers.base import Hasher
from evohash.runtime.parameters import check_choice
from evohash.search.queries import Queries

CODE_RANKS = ("hamming", "weighted", "asymmetric")


def best_code_rank(hasher: Hasher) -> str:
    """The most accurate rank that needs only the stored codes."""
    return "asymmetric"


def prepare_queries(hasher: Hasher, X: Any, rank: str) -> Queries:
    check_choice("rank", rank, CODE_RANKS)
    if rank == "asymmetric":
        return hasher._ranking.asymmetric(hasher, X)
    codes = hasher._encode(X, are_queries=True)
    return Queries(codes) if rank == "hamming" else hasher._ranking.weighted(hasher, codes)
