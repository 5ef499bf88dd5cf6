"""Searches in which the rows themselves are the queries: each row's nearest, and groups of rows that lie close.

`vectors` are those of the allowed `rows`, and *numbers* count through both. Copies are searched for once.
"""

from collections.abc import Iterator

import numpy as np

from evohash.runtime.progress import task
from evohash.runtime.threads import spans
from evohash.search import join_kernels
from evohash.search.graph_kernel import offer_back
from evohash.search.hits import Hits
from evohash.search.segments import Selection
from evohash.search.vector_search import CellSearch
from evohash.search.within import pairs_within
from evohash.vectors.metric import copy_marks
from evohash.vectors.rows import Rows, taken

_VALUES_AT_ONCE = 2**21
_FIRST_LINKS, _LARGE_GROUP = 4, 256


def nearest_others(rows: Selection, vectors: Rows, k: int, recall: float | None, n_jobs: int, dtype: type) -> Hits:
    """For each of more than k rows, the distances and positions of the k nearest others."""
    firsts, own_positions = _first_copies(vectors), rows.positions
    distances: np.ndarray = np.empty((len(vectors), k), dtype)
    positions = np.empty((len(vectors), k), np.int64)
    distinct = _by_cell(rows, np.flatnonzero(firsts == np.arange(len(firsts))))
    places = np.empty(len(firsts), np.int64)
    places[distinct] = np.arange(len(distinct))
    order = (places := places[firsts]).argsort(kind="stable")
    places = places[order]
    with task("Searching", len(vectors)) as advance:
        for span in _blocks(len(distinct), max(vectors.shape[1], k)):
            found = CellSearch(by_cell=True).search(rows, taken(vectors, distinct[span]), k + 1, recall, n_jobs)
            served = slice(*np.searchsorted(places, [span.start, span.stop]))
            numbers, lines = order[served], places[served] - span.start
            # Earlier copies, or larger inner products, may have crowded the row itself out. Then the last one goes.
            is_other = found[1][lines] != own_positions[numbers, None]
            is_other[is_other.all(axis=1), -1] = False
            distances[numbers], positions[numbers] = (each[lines][is_other].reshape(-1, k) for each in found)
            advance(len(numbers))
    if all(segment.has_floats for segment in rows.segments):  # estimates are not the same both ways
        numbers = np.empty(rows.n_rows, np.int64)
        numbers[own_positions] = np.arange(len(own_positions))
        offer_back(distances, positions, own_positions, numbers)
    return distances, positions


def near_groups(rows: Selection, vectors: Rows, limits: np.ndarray, n_jobs: int) -> np.ndarray:
    """For each row, the lowest number in its group. A row is linked with all within its limit, and with its copies.

    A few links show which groups are large. Their rows look only outside, so no group costs the square of its size.
    """
    parents, positions, every = _first_copies(vectors), rows.positions, np.arange(len(vectors))
    is_distinct = parents == every

    def link(numbers: np.ndarray, may_be_found: np.ndarray, most: int) -> Iterator[np.ndarray]:
        """Yields those of the `numbers` that may have more near rows."""
        among = rows.narrowed(positions[may_be_found])
        for span in _blocks(len(numbers), max(vectors.shape[1], most)):
            own = numbers[span]
            lines, _, found = pairs_within(among, taken(vectors, own), limits[own], None, n_jobs, most)
            join_kernels.link(parents, np.column_stack([own[lines], np.searchsorted(positions, found)]))
            yield own[np.bincount(lines, minlength=len(own)) == most]
            advance(len(own) * (most == _FIRST_LINKS))

    with task("Comparing vectors", int(is_distinct.sum())) as advance:
        unfinished = list(link(_by_cell(rows, every[is_distinct]), is_distinct, _FIRST_LINKS))
        while len(waiting := np.concatenate(unfinished)):
            labels = join_kernels.roots(parents, every)
            is_large = np.bincount(labels[is_distinct])[labels[waiting]] >= _LARGE_GROUP
            unfinished = [waiting[:0], *link(waiting[~is_large], is_distinct, _LARGE_GROUP)]
            for label in np.unique(labels[waiting[is_large]]):
                unfinished += link(waiting[labels[waiting] == label], is_distinct & (labels != label), _LARGE_GROUP)
    return join_kernels.roots(parents, every)


def _blocks(count: int, width: int) -> list[slice]:
    return spans(count, max(1, _VALUES_AT_ONCE // width))


def _first_copies(vectors: Rows) -> np.ndarray:
    """For each row, the number of the first that equals it."""
    marks = np.hstack([copy_marks(vectors[span]) for span in _blocks(*vectors.shape)])
    _, firsts, owners = np.unique(marks, return_index=True, return_inverse=True)
    later = np.flatnonzero((firsts := firsts[owners]) != np.arange(len(marks)))
    for span in _blocks(len(later), vectors.shape[1]):
        own = later[span]
        differ = own[(taken(vectors, own) != taken(vectors, firsts[own])).any(axis=1)]
        firsts[differ] = differ
    return firsts


def _by_cell(rows: Selection, numbers: np.ndarray) -> np.ndarray:
    """Sorted so that queries which follow each other read the same rows, which the processor's cache then holds."""
    cells = np.zeros(rows.n_rows, np.int64)
    for run, stretch in rows.with_rows:
        for slots, first in run.scan.parts if run.scan else ():
            own = stretch.offset + np.repeat(np.arange(len(slots.starts) - 1), np.diff(slots.starts))
            cells[stretch.offset + first :].put(slots.rows, own, mode="clip")  # a damaged file may name any row
    return numbers[cells[rows.positions[numbers]].argsort(kind="stable")]
