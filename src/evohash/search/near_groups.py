"""Groups of rows whose vectors lie within a distance of each other, by a search for each row's nearest.

A row whose every hit is near may have more, and asks again for more. Copies are searched for once, and the rows of a
large group look only outside it, so that no group costs the square of its size.
"""

from collections.abc import Iterator

import numpy as np

from evohash.runtime.progress import task
from evohash.runtime.threads import spans
from evohash.search import join_kernels
from evohash.search.duplicates import Confirm
from evohash.search.segments import Segment, Selection
from evohash.search.vector_search import DEFAULT_RECALL, CellSearch
from evohash.vectors.metric import Metric, copy_marks
from evohash.vectors.rows import Rows

_FIRST_HITS, _GROWTH, _LARGE_GROUP = 4, 8, 256
_VALUES_AT_ONCE = 2**21
_SEARCH = CellSearch()


def near_groups(
    rows: Selection, vectors: Rows, metric: Metric, limit: float, confirm: Confirm, n_jobs: int
) -> np.ndarray:
    """For each allowed row, the lowest number in its group. `vectors` and `confirm` go by the same numbers."""
    (count, width), positions, beyond = vectors.shape, rows.positions, float(np.nextafter(limit, np.inf))
    segments, parents = [_searched_by(metric, segment, n_jobs) for segment in rows.segments], np.arange(count)
    marks = np.hstack([copy_marks(vectors[span]) for span in spans(count, _VALUES_AT_ONCE // width)])
    _, firsts, owners = np.unique(marks, return_index=True, return_inverse=True)
    copies = np.flatnonzero(firsts[owners] != parents)
    copies = copies[confirm(copies, firsts[owners[copies]])]
    parents[copies] = firsts[owners[copies]]
    is_distinct = parents == np.arange(count)

    def link_nearest(numbers: np.ndarray, may_be_found: np.ndarray, k: int) -> Iterator[np.ndarray]:
        """Yields those of the `numbers` that may have more near rows."""
        mask = np.zeros(rows.n_rows, bool)
        mask[positions] = may_be_found
        among = Selection(segments, rows.n_bits, np.split(mask, np.cumsum(list(map(len, segments)))[:-1]))
        for span in spans(len(numbers) if among.n_allowed else 0, max(1, _VALUES_AT_ONCE // max(width, k))):
            own = numbers[span]
            distances, found = _SEARCH.search(among, vectors[own], k, DEFAULT_RECALL, n_jobs, beyond)
            lines, places = np.nonzero(distances <= limit)
            join_kernels.link(parents, np.column_stack([own[lines], np.searchsorted(positions, found[lines, places])]))
            yield own[(distances[:, -1] <= limit) & (among.n_allowed > k)]
            advance(len(own) if k == _FIRST_HITS else 0)

    waiting, k = np.flatnonzero(is_distinct), _FIRST_HITS
    with task("Comparing vectors", len(waiting)) as advance:
        while len(waiting):
            labels = join_kernels.roots(parents, np.arange(count))
            is_large = np.bincount(labels[is_distinct], minlength=count)[labels[waiting]] >= max(k, _LARGE_GROUP)
            unfinished = [waiting[:0], *link_nearest(waiting[~is_large], is_distinct, k)]
            for label in np.unique(labels[waiting[is_large]]):
                unfinished += link_nearest(waiting[labels[waiting] == label], is_distinct & (labels != label), k)
            waiting, k = np.concatenate(unfinished), k * _GROWTH
    return join_kernels.roots(parents, np.arange(count))


def _searched_by(metric: Metric, segment: Segment, n_jobs: int) -> Segment:
    """The segment, or its rows with an index in memory for another metric."""
    if segment.metric == metric:
        return segment
    other = Segment(segment.codes, segment.vectors)
    other.metric = metric
    if _SEARCH.wanted(other, False):
        other.indexes[_SEARCH.name] = _SEARCH.open(_SEARCH.build(other, n_jobs), other)
    return other
