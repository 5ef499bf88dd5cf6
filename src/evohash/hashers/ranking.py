"""Turning real queries into what a search over codes needs, for each kind of rank."""

from typing import Any

from evohash.hashers.base import Hasher
from evohash.hashers.cell_hash import HAMMING_MISLEADS, CellHash
from evohash.runtime.parameters import check_choice
from evohash.runtime.wording import note
from evohash.search.cell_codes.codebook import Codebook
from evohash.search.cell_codes.searching import CellQueries
from evohash.search.queries import Queries

CODE_RANKS = ("hamming", "weighted", "asymmetric")


def best_code_rank(hasher: Hasher) -> str:
    """The most accurate rank that needs only the stored codes."""
    return "asymmetric"


def codebook_of(hasher: Hasher) -> Codebook | None:
    """None for a method whose codes stand for no reconstruction."""
    return hasher._codebook if isinstance(hasher, CellHash) else None


def warn_if_hamming_misleads(hasher: Hasher, remedy: str) -> None:
    """For wherever codes are compared bit by bit, or leave for a tool that will do so."""
    if isinstance(hasher, CellHash):
        note(f"{HAMMING_MISLEADS} {remedy}")


def prepare_queries(hasher: Hasher, X: Any, rank: str) -> Queries | CellQueries:
    check_choice("rank", rank, CODE_RANKS)
    if rank == "asymmetric":
        return hasher._asymmetric_queries(X)
    codes = hasher._encode(X, are_queries=True)
    return Queries(codes) if rank == "hamming" else hasher._weighted_queries(codes)
