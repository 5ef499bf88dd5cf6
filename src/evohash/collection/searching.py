"""Top-k and radius search in one snapshot."""

from math import ceil, sqrt
from typing import Any

import numpy as np

from evohash.collection.distributing import nearest_on_workers
from evohash.collection.storage.snapshot import Snapshot
from evohash.hashers.inputs import in_model_order
from evohash.hashers.ranking import CODE_RANKS, best_code_rank, prepare_queries
from evohash.runtime.executor import Executor
from evohash.runtime.parameters import check_choice, check_integer
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_map
from evohash.search import lookup
from evohash.search.segments import Selection
from evohash.vectors.metric import Metric
from evohash.vectors.rows import check_finite, check_scale

RANKS = (*CODE_RANKS, "exact")
LONGEST_DEFAULT_SHORTLIST = 20_000
CANDIDATES_AT_ONCE = 2**22
GATHERED_VALUES = 2**20


def default_shortlist(n_rows: int, k: int) -> int:
    """The rows whose codes rank before a true neighbour's grow about as the square root of the collection."""
    return max(min(ceil(5 * sqrt(n_rows * max(k, 10) / 10)), LONGEST_DEFAULT_SHORTLIST), 10 * k)


def search(
    state: Snapshot, X: Any, k: int, rank: str | None, shortlist: int | None, among: Selection, workers: Executor | None
) -> tuple[np.ndarray, np.ndarray]:
    hasher, k = state.hasher, check_integer("k", k, 1)
    if rank is None:
        rank = "exact" if state.keeps_vectors else best_code_rank(hasher)
    check_choice("rank", rank, RANKS)
    n_rows, wanted = among.n_allowed, k
    if rank == "exact":
        state.need_vectors('rank="exact"')
        wanted = default_shortlist(n_rows, k) if shortlist is None else check_integer("shortlist", shortlist, 1)
        if wanted < min(k, n_rows):
            raise ValueError(f"A shortlist of {wanted} cannot give k = {k} rows. Raise the shortlist, or lower k.")
    elif shortlist is not None:
        check_integer("shortlist", shortlist, 1)
    k, wanted, rows = min(k, n_rows), min(wanted, n_rows), in_model_order(hasher, X)

    distances = np.empty((len(rows), k), np.int32 if rank == "hamming" else np.float32)
    positions = np.empty((len(rows), k), np.int64)
    with task("Searching", len(rows)) as advance:
        for span in spans(len(rows), min(8192, max(1, CANDIDATES_AT_ONCE // max(wanted, 1)))):
            check_finite(block := rows[span], range(span.start, span.stop), "queries")
            check_scale(block, range(span.start, span.stop), hasher.metric, "queries")
            if k:
                queries = prepare_queries(hasher, block, best_code_rank(hasher) if rank == "exact" else rank)
                if workers:
                    found = nearest_on_workers(workers, state, among, queries, wanted)
                else:
                    found = lookup.nearest(among, queries, wanted, state.n_threads)
                distances[span], positions[span] = _rerank(state, block, found[1], k) if rank == "exact" else found
            advance(len(block))
    return distances, state.ids_at(positions)


def _rerank(state: Snapshot, points: np.ndarray, candidates: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k candidates nearest to each point, ties by position."""
    metric, at_once = Metric.named(state.hasher.metric), max(1, GATHERED_VALUES // points.shape[1])
    distances, positions = np.empty((len(points), k), np.float32), np.empty((len(points), k), np.int64)

    def rank(span: slice) -> None:
        ordered = np.sort(candidates[span], axis=1)
        measured = np.hstack(
            [
                metric.distances(points[span], state.vectors_at(ordered[:, part].ravel()))
                for part in spans(ordered.shape[1], at_once)
            ]
        )
        best = _lowest(measured, k)
        distances[span], positions[span] = np.take_along_axis(measured, best, 1), np.take_along_axis(ordered, best, 1)

    thread_map(rank, spans(len(points), max(1, at_once // candidates.shape[1])), state.n_threads)
    return distances, positions


def _lowest(distances: np.ndarray, k: int) -> np.ndarray:
    """The places of each row's k lowest float32 values, in order, ties by place."""
    bits = (distances + np.float32(0)).view(np.int32)  # adding 0 makes -0 into 0
    ordered = bits ^ (bits >> 31 & 0x7FFFFFFF)  # negative floats count the other way
    keys = ordered.astype(np.int64) << 32 | np.arange(distances.shape[1])
    return np.sort(np.partition(keys, k - 1, axis=1)[:, :k], axis=1) & 0xFFFFFFFF


def range_search(state: Snapshot, X: Any, radius: int, among: Selection) -> list[tuple[np.ndarray, np.ndarray]]:
    hasher, radius = state.hasher, check_integer("radius", radius, 0)
    query_codes = hasher.transform_queries(X)
    hits = lookup.within(among, query_codes, radius, state.n_threads)
    if not hits:
        return []
    ids, end = state.ids_at(np.concatenate([positions for _, positions in hits])), 0
    return [(distances, ids[end : (end := end + len(distances))]) for distances, _ in hits]
