"""The nearest stored vectors: exactly, or through the cell index of each segment that has one."""

import mmap
from collections.abc import Callable
from functools import partial

import numpy as np

from evohash.search import exact, hits
from evohash.search.cells.build import build_cells
from evohash.search.cells.index import HIGHEST_RECALL, NO_LIMITS, CellIndex, CellScan, Limits
from evohash.search.hits import Hits
from evohash.search.runs import Run
from evohash.search.segments import Index, Segment, Selection, Stretch
from evohash.vectors.metric import Metric
from evohash.vectors.rows import SCATTERED_BYTES

DEFAULT_RECALL = 0.99
CELLS_FROM_ROWS = 2**14  # fewer are searched exactly in about the same time

# Below these, measuring every allowed row is about as quick as looking for them in the cells.
_LEAST_ALLOWED, _LEAST_ALLOWED_SHARE, _LEAST_ALLOWED_PER_HIT = 2048, 1 / 256, 16
_SKETCHED_UP_TO_VALUES = 2**27
_QUERIES_WORTH_A_SKETCH = 4
_STREAMED_IN_A_QUERY = 2**23  # the bytes that a disk reads in order while it reads one query's scattered pages


class ExactSearch(Index):
    """It stores no file. A segment that is searched often gets a sketch in memory."""

    name, title, source = "sketch", "sketches", "vectors"

    def search(
        self,
        rows: Selection,
        queries: np.ndarray,
        k: int,
        recall: float | None,
        n_jobs: int,
        beyond: np.ndarray = NO_LIMITS.beyond,
    ) -> Hits:
        """What a query finds at its distance in `beyond`, or further, means nothing."""
        if len(parts := rows.with_rows) == 1 and not len(beyond) and not (only := parts[0])[1].offset:
            return self._nearest(*only, queries, k, recall or DEFAULT_RECALL, n_jobs, NO_LIMITS)

        def nearest(segment: Segment, stretch: Stretch, own: np.ndarray, limits: Limits) -> Hits:
            distances, places = self._nearest(segment, stretch, own, k, recall or DEFAULT_RECALL, n_jobs, limits)
            return distances, places + stretch.offset if stretch.offset else places

        limits = Limits(beyond, len(parts) > 1, len(beyond) > 0)
        found = [nearest(*part, queries, limits) for part in parts]
        for part, (distances, positions) in zip(parts, found, strict=True) if limits.may_defer else ():
            # With the other segments' hits to beat, a query that is foreign to this one soon stops.
            if len(deferred := (distances[:, 0] == np.inf).nonzero()[0]):
                others = hits.merged([(each[0][deferred], each[1][deferred]) for each in found], k)[0][:, -1]
                to_beat = np.minimum(np.nextafter(others, np.inf), beyond[deferred] if limits.is_range else np.inf)
                again = Limits(to_beat, False, limits.is_range)
                distances[deferred], positions[deferred] = nearest(*part, queries[deferred], again)
        return hits.merged(found, k)

    def _nearest(
        self, segment: Segment, rows: Stretch, queries: np.ndarray, k: int, recall: float, jobs: int, limits: Limits
    ) -> Hits:
        if isinstance(segment, Run):
            if (copy := segment.copied(len(queries))) is None:
                return ExactSearch().search(rows.members, queries, k, recall, jobs)
            segment = copy
        vectors, metric = segment.vectors, segment.metric
        assert vectors is not None
        if not exact.gains_from_a_sketch(rows.n_allowed, len(segment)):
            vectors = segment.scattered if rows.n_allowed * SCATTERED_BYTES < vectors.nbytes else vectors
            return exact.nearest(vectors, queries, k, metric, numbers=rows.allowed_rows, n_jobs=jobs)
        if "sketch" not in segment.indexes and vectors.size <= _SKETCHED_UP_TO_VALUES:
            segment.rows_measured += len(queries) * rows.n_allowed
            if segment.rows_measured > _QUERIES_WORTH_A_SKETCH * len(segment):
                segment.indexes["sketch"] = exact.sketch_of(vectors, metric)
        sketch = segment.indexes.get("sketch")
        return exact.nearest(vectors, queries, k, metric, allowed=rows.mask, sketch=sketch, n_jobs=jobs)


def _scan_for(segment: Segment, n_allowed: int, k: int, recall: float) -> CellScan | None:
    are_few = n_allowed < max(_LEAST_ALLOWED, _LEAST_ALLOWED_SHARE * len(segment), _LEAST_ALLOWED_PER_HIT * k)
    return None if segment.has_floats and (are_few or recall > HIGHEST_RECALL) else segment.scan


def shortcut(rows: Selection, k: int, recall: float | None) -> Callable[[np.ndarray], Hits] | None:
    """`CellSearch.search` of one query with all else decided, if that is one call of the kernel."""
    (segment, own), recall = rows.with_rows[0], recall or DEFAULT_RECALL
    if len(rows.with_rows) > 1 or own.offset or not (scan := _scan_for(segment, own.n_allowed, k, recall)):
        return None
    return partial(scan.one, k, scan.rule(k, recall, own.n_allowed), own.mask, NO_LIMITS)


class CellSearch(ExactSearch):
    name, title = "cells", "cell indexes"

    def __init__(self, *, by_cell: bool = False) -> None:
        """Queries that come sorted `by_cell` get the same answers sooner."""
        self._by_cell = by_cell

    def wanted(self, segment: Segment, is_asked_for: bool) -> bool:
        return isinstance(segment.vectors, np.ndarray) and len(segment) >= CELLS_FROM_ROWS

    def build(self, segment: Segment, n_jobs: int) -> np.ndarray:
        assert segment.vectors is not None
        return build_cells(segment.vectors, segment.metric, n_jobs)

    def open(self, data: np.ndarray, segment: Segment) -> CellIndex:
        assert segment.vectors is not None
        return CellIndex(data, segment.scattered, segment.metric)

    def _nearest(
        self, segment: Segment, rows: Stretch, queries: np.ndarray, k: int, recall: float, jobs: int, limits: Limits
    ) -> Hits:
        if not (scan := _scan_for(segment, n_allowed := rows.n_allowed, k, recall)):
            return super()._nearest(segment, rows, queries, k, recall, jobs, limits)
        streamed = [file for file in segment.searched_files if len(file) < (len(queries) - 1) * _STREAMED_IN_A_QUERY]
        try:
            for file in streamed:
                file.madvise(mmap.MADV_NORMAL)
            return scan.nearest(queries, min(k, n_allowed), recall, rows.mask, n_allowed, jobs, limits, self._by_cell)
        finally:
            for file in streamed:
                file.madvise(mmap.MADV_RANDOM)


def in_memory(vectors: np.ndarray, metric: Metric, n_jobs: int, index: np.ndarray | None = None) -> Segment:
    """A segment that no folder holds. It gets a cell index if it wants one: a new one, or the bytes of its last."""
    segment, search = Segment(np.empty((len(vectors), 0), np.uint8), vectors), CellSearch()
    segment.metric = metric
    if index is not None or search.wanted(segment, False):
        segment.indexes[search.name] = search.open(search.build(segment, n_jobs) if index is None else index, segment)
    return segment
