"""Top-k and radius search in one snapshot."""

from math import ceil, sqrt
from typing import Any

import numpy as np

from evohash.collection.remote import nearest_on_workers
from evohash.collection.storage.snapshot import Snapshot
from evohash.hashers.inputs import in_model_order
from evohash.hashers.ranking import CODE_RANKS, best_code_rank, prepare_queries
from evohash.runtime.parameters import check_choice, check_integer
from evohash.runtime.progress import task
from evohash.runtime.threads import spans, thread_map
from evohash.search import lookup
from evohash.search.queries import Queries
from evohash.search.segments import Selection, TablePolicy
from evohash.vectors.metric import Metric
from evohash.vectors.rows import check_finite

RANKS = (*CODE_RANKS, "exact")
LONGEST_DEFAULT_SHORTLIST = 20_000
CANDIDATES_AT_ONCE = 2**22
GATHERED_VALUES = 2**20
ROWS_FOR_TABLES_IN_MEMORY = 2**24


def default_shortlist(n_rows: int, k: int) -> int:
    """The rows whose codes rank before a true neighbour's grow about as the square root of the collection."""
    return max(min(ceil(5 * sqrt(n_rows * max(k, 10) / 10)), LONGEST_DEFAULT_SHORTLIST), 10 * k)


def search(
    state: Snapshot, X: Any, k: int, rank: str | None, shortlist: int | None, among: np.ndarray | None, client: Any
) -> tuple[np.ndarray, np.ndarray]:
    """`among` holds distinct live positions."""
    hasher, k = state.hasher, check_integer("k", k, 1)
    if rank is None:
        rank = "exact" if state.keeps_vectors else best_code_rank(hasher)
    check_choice("rank", rank, RANKS)
    n_rows, masks = (len(state), state.live_masks) if among is None else (len(among), state.masks_of(among))
    wanted = k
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
            if k:
                queries = prepare_queries(hasher, block, best_code_rank(hasher) if rank == "exact" else rank)
                found = _nearest(state, queries, wanted, masks, client)
                distances[span], positions[span] = _rerank(state, block, found[1], k) if rank == "exact" else found
            advance(len(block))
    return distances, state.ids_at(positions)


def _nearest(
    state: Snapshot, queries: Queries, k: int, masks: list[np.ndarray | None], client: Any
) -> tuple[np.ndarray, np.ndarray]:
    if client is not None:
        return nearest_on_workers(client, state, queries, k, masks)
    return lookup.nearest(_selection(state, masks), queries, k, state.n_threads)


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
        # A float that is not negative sorts as its bits do, and the place below them settles ties.
        keys = measured.view(np.uint32).astype(np.uint64) << np.uint64(32) | np.arange(
            ordered.shape[1], dtype=np.uint64
        )
        best = np.sort(np.partition(keys, k - 1, axis=1)[:, :k], axis=1).astype(np.uint32)
        distances[span], positions[span] = np.take_along_axis(measured, best, 1), np.take_along_axis(ordered, best, 1)

    thread_map(rank, spans(len(points), max(1, at_once // candidates.shape[1])), state.n_threads)
    return distances, positions


def range_search(state: Snapshot, X: Any, radius: int, among: np.ndarray | None) -> list[tuple[np.ndarray, np.ndarray]]:
    hasher, radius = state.hasher, check_integer("radius", radius, 0)
    query_codes = hasher.transform_queries(X)
    masks = state.live_masks if among is None else state.masks_of(among)
    hits = lookup.within(_selection(state, masks), query_codes, radius, state.n_threads)
    if not hits:
        return []
    ids, end = state.ids_at(np.concatenate([positions for _, positions in hits])), 0
    return [(distances, ids[end : (end := end + len(distances))]) for distances, _ in hits]


def _selection(state: Snapshot, masks: list[np.ndarray | None]) -> Selection:
    return Selection(state.segments, state.hasher.n_bits, masks, TablePolicy(ROWS_FOR_TABLES_IN_MEMORY))
