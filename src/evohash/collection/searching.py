"""The searches of one snapshot: for the nearest rows, for those within a range, and for every row's neighbours."""

from functools import partial
from itertools import chain, pairwise
from math import isnan
from numbers import Real
from typing import Any

import numpy as np

from evohash.collection.best_recall import cell_recall, watch
from evohash.collection.distributing import search_on_workers
from evohash.collection.ranges import as_limit, near_pairs
from evohash.collection.storage.segment import Coder
from evohash.collection.storage.snapshot import LiveVectors, Snapshot
from evohash.runtime.executor import Executor, map_here
from evohash.runtime.parameters import ArgumentError, check_choice, check_integer, check_number
from evohash.runtime.threads import spans, thread_map
from evohash.runtime.wording import note
from evohash.search import lookup
from evohash.search.graph import nearest_others
from evohash.search.hits import Hits, nearest_first
from evohash.search.indexes import INDEXES
from evohash.search.segments import Index, Selection
from evohash.search.vector_search import shortcut
from evohash.vectors.rows import Rows, check_finite, check_scale

RANKS = ("hamming", "weighted", "asymmetric", "exact")
_LAYERS = "layers"  # what the rank "exact" comes to in a compressed collection
CANDIDATES_AT_ONCE = 2**22
QUERIES_AT_ONCE = 8192
GATHERED_VALUES = 2**20
_MOST_SHORTCUTS = 64
_MISSES_BETWEEN_CODES = 1.6  # times those of exact queries, where the queries are compressed rows too

# The last bytes of a float32 or a float64, which hold its sign and rough size: below 2 ** -47, and below 2 ** 49.
_TINY_AND_USUAL = {
    np.dtype(name): [bytes(sign + size for sign in (0, 128) for size in range(end)) for end in ends]
    for name, ends in {"<f4": (0x28, 0x58), "<f8": (0x3D, 0x43)}.items()
}


def _prepared(rank: str, recall: float | None, coder: Coder | None, X: np.ndarray) -> tuple[Index, Any]:
    """The index that searches by this rank, and the queries as it takes them."""
    if coder is None or rank == "exact":
        return INDEXES["layers" if rank == _LAYERS else "sketch" if recall == 1 else "cells"], X
    queries = coder.queries(X, rank)
    if recall is not None and not INDEXES[queries.index].takes_recall:
        raise ArgumentError("", "recall", " is for a search on the stored vectors. Codes alone cannot promise it.")
    return INDEXES[queries.index], queries


def search_one(state: Snapshot, among: Selection, X: Any, k: Any, recall: Any) -> Hits | None:
    """The usual call, one plain vector, with no needless step. None where only `search` can answer or refuse."""
    if type(X) is not np.ndarray or type(k) is not int or not 0 < k <= among.n_allowed or not state.is_all_indexed:
        return None
    if X.shape not in state.shapes_of_one or not _is_ordinary(X):
        return None
    if recall is not None and not (type(recall) is float and 0 < recall < 1):
        return None
    queries = X if X.ndim == 2 else X[None]
    if not (find := among.shortcuts.get((k, recall))):
        of_cells = cell_recall(state, k, recall) if state.layered else recall
        find = shortcut(among, k, of_cells)
        if len(among.shortcuts) < _MOST_SHORTCUTS:
            among.shortcuts[k, recall] = find
    distances, positions = (
        find(queries) if find else INDEXES["cells"].search(among, queries, k, of_cells, state.n_threads)
    )
    if state.layered:
        watch(state, among, queries, distances)
    return distances.astype(np.float32), state.ids_at(positions)


def _is_ordinary(vector: np.ndarray) -> bool:
    """Whether it is sure to pass the checks of `search`. NumPy would be slower, and give up the interpreter's lock."""
    if (sizes := _TINY_AND_USUAL.get(vector.dtype)) is None:
        return vector.dtype.kind in "iu"
    rough = vector.tobytes()[vector.itemsize - 1 :: vector.itemsize]
    return bool(rough.lstrip(sizes[0])) and not rough.translate(None, sizes[1])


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
    n_candidates = k = min(check_integer("k", k, 1), among.n_allowed)
    if rank == "exact":
        state.need_floats('rank="exact"')
    rank = ("exact" if state.keeps_vectors else "asymmetric") if rank is None else check_choice("rank", rank, RANKS)
    if shortlist is not None:
        check_integer("shortlist", shortlist, 1)
    if recall is not None:
        recall = check_number("recall", recall, 0, 1, above=True)
    is_reranked = rank == "exact" and shortlist is not None

    if rank != "exact":
        state.need_model(f"The rank {rank!r}")
    elif shortlist is not None:
        state.need_model("A shortlist")
        if recall is not None:
            raise ArgumentError("A shortlist decides what is found, so ", "recall", " cannot. Give one of the two.")
        if shortlist < k:
            raise ValueError(f"A shortlist of {shortlist} cannot give k = {k} rows. Raise the shortlist, or lower k.")
        rank, n_candidates = "asymmetric", min(shortlist, among.n_allowed)
    else:
        rank, recall = _LAYERS if state.layered else rank, _of_cells(state, k, recall)

    def find(span: slice) -> Hits:
        block = _checked(state, rows, span)
        index, queries = _prepared(rank, recall, state.coder, block)  # also for workers: it warns and refuses here
        if workers:
            prepare = partial(_prepared, rank, recall)
            found = search_on_workers(workers, state, among, prepare, block, n_candidates, recall)
        else:
            found = index.search(among, queries, n_candidates, recall, state.n_threads)
        if rank == _LAYERS:
            watch(state, among, block, found[0])
        return _rerank(state, block, found[1], k) if is_reranked else found

    rows, size = state.schema.rows(X), min(QUERIES_AT_ONCE, max(1, CANDIDATES_AT_ONCE // max(n_candidates, 1)))
    if not k or not len(rows):
        distances, positions = np.empty((2, len(rows), k), np.int64)
    elif len(rows) <= size:
        distances, positions = find(slice(0, len(rows)))
    else:
        distances, positions = map(
            np.concatenate, zip(*map_here(find, spans(len(rows), size), "Searching"), strict=True)
        )
    # Only now, so that rows whose distances differ in the last digits of a float64 stay in their true order.
    return distances.astype(np.int32 if rank == "hamming" else np.float32, copy=False), state.ids_at(positions)


def _rerank(state: Snapshot, points: np.ndarray, candidates: np.ndarray, k: int) -> Hits:
    """The k candidates nearest to each point, ties by position."""
    at_once = max(1, GATHERED_VALUES // points.shape[1])

    def rank(span: slice) -> Hits:
        ordered = np.sort(candidates[span], axis=1)
        parts = (state.vectors_at(ordered[:, part].ravel()) for part in spans(ordered.shape[1], at_once))
        measured = np.hstack([state.metric.distances(points[span], rows) for rows in parts])
        is_near = measured <= np.partition(measured, k - 1)[:, k - 1 : k]
        if np.count_nonzero(is_near) == k * len(measured):  # no tie for the last place, so the others need no sort
            measured, ordered = measured[is_near].reshape(-1, k), ordered[is_near].reshape(-1, k)
        return nearest_first(measured, ordered, k)

    found = thread_map(rank, spans(len(points), max(1, at_once // candidates.shape[1])), state.n_threads)
    return np.vstack([each[0] for each in found]), np.vstack([each[1] for each in found])


def range_search(
    state: Snapshot, among: Selection, X: Any, radius: Any = None, distance: Any = None, recall: Any = None
) -> list[Hits]:
    if (radius is None) == (distance is None):
        raise ValueError("Give either distance=, by the metric, or radius=, in bits of a model's codes.")
    if radius is None:
        return _within_distance(state, among, X, distance, recall)
    coder = state.need_coder("A radius in bits, unlike distance=,")
    radius = check_integer("radius, in bits (distance= goes by the metric),", radius, 0)
    if recall is not None:
        raise ArgumentError("A radius finds every row within it, so ", "recall", " does not go with it.")
    queries = coder.queries(state.schema.rows(X), "hamming", "Search for the k nearest instead of within a radius.")
    if not (hits := lookup.within(among, queries.codes, radius, state.n_threads)):
        return []
    ids, end = state.ids_at(np.concatenate([positions for _, positions in hits])), 0
    return [(distances, ids[end : (end := end + len(distances))]) for distances, _ in hits]


def _within_distance(state: Snapshot, among: Selection, X: Any, distance: Any, recall: Any) -> list[Hits]:
    state.need_vectors("A search within a distance")
    if isinstance(distance, bool) or not isinstance(distance, Real) or isnan(distance):
        raise ArgumentError("", "distance", f" must be a number, not {distance!r}.")
    if distance < 0 and not state.metric.is_inner_product:
        raise ArgumentError("", "distance", f" must be 0 or more under the metric {state.metric.name}, not {distance}.")
    rows, recall, limit = state.schema.rows(X), _of_cells(state, 10, recall), as_limit(float(distance))

    def find(span: slice) -> list[Hits]:
        block = _checked(state, rows, span)
        lines, distances, positions = near_pairs(state, among, block, limit, recall)
        distances, ids = distances.astype(np.float32), state.ids_at(positions)
        ends = np.searchsorted(lines, np.arange(len(block) + 1)).tolist()
        return [(distances[start:stop], ids[start:stop]) for start, stop in pairwise(ends)]

    return list(chain.from_iterable(map_here(find, spans(len(rows), QUERIES_AT_ONCE), "Searching")))


def neighbors(state: Snapshot, rows: Selection, k: int, recall: float | None) -> Hits:
    state.need_vectors("Finding every row's neighbours")
    k = min(check_integer("k", k, 1), max(rows.n_allowed - 1, 0))
    if state.layered and recall is not None:
        best = state.best_recall(max(k, 1))
        own_best = round(best**_MISSES_BETWEEN_CODES, 3)
        if check_number("recall", recall, 0, 1, above=True) > own_best:
            reach = f"{state.folder} is compressed, and can find about {own_best} of its own rows' {k} nearest."
            raise ArgumentError(f"{reach} Ask for no higher a ", "recall", ", or compress the vectors with more bits.")
        recall = min(recall * best / own_best, round(best, 3))
    recall = _of_cells(state, k, recall)
    if k:
        distances, positions = nearest_others(rows, LiveVectors(state, rows), k, recall, state.n_threads, np.float32)
    else:
        distances, positions = (np.empty((rows.n_allowed, 0), dtype) for dtype in (np.float32, np.int64))
    return distances, state.ids_at(positions)


def _of_cells(state: Snapshot, k: int, recall: Any) -> float | None:
    """What a search of the vectors asks of their cells."""
    if recall is not None:
        recall = check_number("recall", recall, 0, 1, above=True)
    if state.layered:
        return cell_recall(state, k, recall)
    if state.n_unindexed and recall != 1:
        note(
            f"{state.n_unindexed:,} rows of {state.folder} have no usable cell index, so they are searched exactly, "
            "which is slow. Compacting the collection builds the index."
        )
    return recall


def _checked(state: Snapshot, queries: Rows, span: slice) -> np.ndarray:
    check_finite(block := queries[span], range(span.start, span.stop), "queries")
    check_scale(block, range(span.start, span.stop), state.metric.name, "queries")
    return block
