"""What a run scores: the codes of the base, and queries that can rank them. Here for hashers and for given codes."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from time import perf_counter, process_time
from typing import Any

import numpy as np
from numba.core.event import install_timer

from evohash.bench.experiment import Split
from evohash.hashers.base import Hasher
from evohash.hashers.registry import make_hasher
from evohash.hashers.traits import has_query_bits, packed_codes, prepare_queries, rows_learned_from
from evohash.metrics.rankings import spherical_distances, weighted_distances
from evohash.search.cell_codes.searching import CellQueries, scorer
from evohash.search.indexes import nearest
from evohash.search.queries import Queries
from evohash.search.segments import Selection
from evohash.vectors.rows import Rows

N_PLANES = 4  # the default of `query_planes`
# Work of under LONG_SECONDS is timed 3 times, and the quickest more often, until it has taken ENOUGH_SECONDS.
LONG_SECONDS, ENOUGH_SECONDS, MOST_TIMINGS = 0.5, 0.02, 15


@dataclass(frozen=True)
class Ranker:
    distances: Callable[[int], np.ndarray]  # from one query to every base row; needed only without `hamming_codes`
    search: Callable[[int, int, int | None], object]  # (queries, k, n_jobs), as a user would, to be timed
    hamming_codes: tuple[np.ndarray, np.ndarray] | None = None  # of the base and the queries, for Hamming distance


@dataclass(frozen=True)
class EncodedBase:
    ranker: Callable[[str], Ranker]  # by the name of the rank
    train_seconds: float | None = None
    encode_seconds: float | None = None  # per vector
    has_query_bits: bool = False
    training_rows: int | None = None
    hasher: Hasher | None = None


def code_ranker(codes: np.ndarray, n_bits: int, queries: Queries | CellQueries) -> Ranker:
    def search(n_queries: int, k: int, n_jobs: int | None) -> object:
        return nearest(Selection.of([codes], n_bits), queries[:n_queries], k, n_jobs=n_jobs or 1)

    if isinstance(queries, CellQueries):
        scores_of = scorer(queries.book, codes)
        return Ranker(lambda query: scores_of(queries.points[query]), search)

    def distances(query: int) -> np.ndarray:
        if queries.weights is None:
            return spherical_distances(codes, queries.codes[query])
        return weighted_distances(codes, queries.codes[query], queries.weights[query])

    return Ranker(distances, search, (codes, queries.codes) if queries.is_hamming else None)


def timed(work: Callable[..., Any], arguments: Callable[[], tuple[Any, ...]] = tuple) -> tuple[Any, float]:
    """The first result of `work(*arguments())`, and the median of its seconds over several calls, if it is short.

    The time in which Numba compiled or loaded kernels does not count: only a first run pays it.
    """

    def once() -> tuple[Any, float]:
        given, compiling = arguments(), [0.0]
        start = perf_counter()
        with install_timer("numba:compiler_lock", compiling.append):
            result = work(*given)
        return result, perf_counter() - start - sum(compiling)

    result, first = once()
    times = [first]
    while first < LONG_SECONDS and len(times) < MOST_TIMINGS and (len(times) < 3 or sum(times) < ENOUGH_SECONDS):
        times.append(once()[1])
    return result, statistics.median(times)


def watched(work: Callable[[], Any]) -> tuple[Any, bool]:
    """The result, and whether the process stood still for much of the time, as it does on a busy machine."""
    start, used = perf_counter(), process_time()
    result, seconds = work(), perf_counter() - start
    return result, seconds > LONG_SECONDS and process_time() - used < 0.7 * seconds


@cache
def _warm_up() -> None:
    """Loading the libraries that every fit uses must not count against the first method."""
    make_hasher("lsh", n_bits=8, random_state=0).fit(np.random.default_rng(0).random((200, 8), np.float32))


def code_with_hasher(hasher: Hasher, rows: Rows, split: Split) -> EncodedBase:
    _warm_up()
    labels = np.array(split.training_labels) if len(split.training_labels) else None
    _, train_seconds = timed(lambda: hasher.fit(split.training(rows), labels))
    codes, encode_seconds = timed(lambda: packed_codes(hasher, rows))
    base_codes = np.delete(codes, split.held_out, axis=0)

    def ranker(rank: str) -> Ranker:
        if rank == "planes":
            queries = _as_weights(hasher.query_planes(split.queries, N_PLANES), hasher.n_bits)
            return code_ranker(base_codes, hasher.n_bits, queries)
        return code_ranker(base_codes, hasher.n_bits, prepare_queries(hasher, split.queries, rank))

    facts = has_query_bits(hasher), rows_learned_from(hasher), hasher
    return EncodedBase(ranker, train_seconds, encode_seconds / len(rows), *facts)


def _as_weights(planes: np.ndarray, n_bits: int) -> Queries:
    """Queries that rank exactly as the sum over j of 2 ** j * hamming(plane j, code) does."""
    votes = 2.0 ** np.arange(planes.shape[1]) @ (2.0 * np.unpackbits(planes, axis=2, count=n_bits) - 1)
    return Queries(np.packbits(votes > 0, axis=1), np.abs(votes).astype(np.float32))


def split_codes(codes: np.ndarray, n_bits: int, split: Split, n_rows: int) -> Ranker:
    """`codes` has a row for each input row, then one for each given query."""
    queries = codes[split.held_out] if len(split.held_out) else np.array(codes[n_rows:][: len(split.queries)])
    return code_ranker(np.delete(codes[:n_rows], split.held_out, axis=0), n_bits, Queries(queries))
