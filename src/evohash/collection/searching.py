"""Top-k and radius search in one snapshot."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from evohash.collection.distributing import cell_codes_on_workers, codes_on_workers, vectors_on_workers
from evohash.collection.inputs import rows_for
from evohash.collection.storage.snapshot import Snapshot
from evohash.hashers.ranking import CODE_RANKS, best_code_rank, codebook_of, prepare_queries, warn_if_hamming_misleads
from evohash.hashers.traits import packed_codes
from evohash.runtime.executor import Executor, map_here
from evohash.runtime.parameters import ArgumentError, check_choice, check_integer, check_number
from evohash.runtime.threads import spans, thread_map
from evohash.runtime.wording import note
from evohash.search import lookup, vector_search
from evohash.search.cell_codes.searching import CellQueries
from evohash.search.hits import Hits
from evohash.search.segments import Selection
from evohash.search.vector_search import DEFAULT_RECALL
from evohash.vectors.metric import Metric
from evohash.vectors.rows import Rows, check_finite, check_scale

RANKS = (*CODE_RANKS, "exact")
CANDIDATES_AT_ONCE = 2**22
QUERIES_AT_ONCE = 8192
GATHERED_VALUES = 2**20

Finder = Callable[[np.ndarray], Hits]


def search(
    state: Snapshot,
    among: Selection,
    X: Any,
    k: int,
    rank: str | None,
    shortlist: int | None,
    recall: float | None,
    workers: Executor | None,
) -> Hits:
    k = min(check_integer("k", k, 1), among.n_allowed)
    if rank is None:
        rank = "exact" if state.keeps_vectors else best_code_rank(state.hasher)
    elif check_choice("rank", rank, RANKS) == "exact":
        state.need_vectors('rank="exact"')
    if shortlist is not None:
        check_integer("shortlist", shortlist, 1)
    if recall is not None:
        recall = check_number("recall", recall, 0, 1, above=True)

    n_candidates = k
    if rank != "exact":
        state.need_model(f"The rank {rank!r}")
        find = _by_codes(state, among, k, rank, recall, workers)
    elif shortlist is None:
        find = _by_vectors(state, among, k, DEFAULT_RECALL if recall is None else recall, workers)
    else:
        state.need_model("A shortlist")
        n_candidates = min(shortlist, among.n_allowed)
        find = _by_shortlist(state, among, k, n_candidates, recall, workers)

    rows = rows_for(state.model, X)
    if not k or not len(rows):
        shape = (len(rows), k)
        return np.empty(shape, np.int32 if rank == "hamming" else np.float32), state.ids_at(np.empty(shape, np.int64))
    size = min(QUERIES_AT_ONCE, max(1, CANDIDATES_AT_ONCE // n_candidates))
    distances, positions = _in_blocks(find, rows, state.metric, size)
    return distances, state.ids_at(positions)


def _in_blocks(find: Finder, rows: Rows, metric: Metric, size: int) -> Hits:
    def find_in(span: slice) -> Hits:
        check_finite(block := rows[span], range(span.start, span.stop), "queries")
        check_scale(block, range(span.start, span.stop), metric.name, "queries")
        return find(block)

    if len(rows) <= size:
        return find_in(slice(0, len(rows)))
    distances, positions = zip(*map_here(find_in, spans(len(rows), size), "Searching"), strict=True)
    return np.concatenate(distances), np.concatenate(positions)


def _by_vectors(state: Snapshot, among: Selection, k: int, recall: float, workers: Executor | None) -> Finder:
    if state.n_unindexed and recall < 1:
        note(
            f"{state.n_unindexed:,} rows of {state.folder} have no usable cell index, so they are searched exactly, "
            "which is slow. Compacting the collection builds the index."
        )
    if workers:
        return lambda block: vectors_on_workers(workers, state, among, block, k, recall)
    return lambda block: vector_search.nearest(among, block, k, state.metric, recall, state.n_threads)


def _by_codes(
    state: Snapshot, among: Selection, k: int, rank: str, recall: float | None, workers: Executor | None
) -> Finder:
    if recall is not None and (rank != "asymmetric" or codebook_of(state.hasher) is None):
        raise ArgumentError("", "recall", " is for a search on the stored vectors. Codes alone cannot promise it.")
    if rank != "asymmetric":
        warn_if_hamming_misleads(state.hasher, 'Use the rank "asymmetric".')

    def find(block: np.ndarray) -> Hits:
        queries = prepare_queries(state.hasher, block, rank)
        if isinstance(queries, CellQueries):
            queries = queries if recall is None else replace(queries, recall=recall)
            if workers:
                return cell_codes_on_workers(workers, state, among, queries, k)
        elif workers:
            return codes_on_workers(workers, state, among, queries, k)
        return lookup.nearest(among, queries, k, state.n_threads)

    return find


def _by_shortlist(
    state: Snapshot, among: Selection, k: int, length: int, recall: float | None, workers: Executor | None
) -> Finder:
    if recall is not None:
        raise ArgumentError("A shortlist decides what is found, so ", "recall", " cannot. Give one of the two.")
    if length < k:
        raise ValueError(f"A shortlist of {length} cannot give k = {k} rows. Raise the shortlist, or lower k.")
    shortlist = _by_codes(state, among, length, best_code_rank(state.hasher), None, workers)
    return lambda block: _rerank(state, block, shortlist(block)[1], k)


def _rerank(state: Snapshot, points: np.ndarray, candidates: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k candidates nearest to each point, ties by position."""
    metric, at_once = state.metric, max(1, GATHERED_VALUES // points.shape[1])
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
    hasher, radius = state.need_model("A search within a radius"), check_integer("radius", radius, 0)
    warn_if_hamming_misleads(hasher, "Search for the k nearest instead of within a radius.")
    query_codes = packed_codes(hasher, X, are_queries=True)
    hits = lookup.within(among, query_codes, radius, state.n_threads)
    if not hits:
        return []
    ids, end = state.ids_at(np.concatenate([positions for _, positions in hits])), 0
    return [(distances, ids[end : (end := end + len(distances))]) for distances, _ in hits]
