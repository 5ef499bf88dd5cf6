"""Searching rows that lie in cells: how queries are batched, and by which rule they stop."""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import ceil, log
from typing import Any, NamedTuple

import numpy as np

from evohash.runtime.locks import cached
from evohash.runtime.threads import spans, thread_count, thread_map
from evohash.search.cells import kernel
from evohash.search.cells.codebook import CellCodebook
from evohash.search.cells.layout import MEASURED_KS, MEASURED_RECALLS, Sizes, has_old_rules, read_header
from evohash.search.cells.prepared import Batch, Index
from evohash.search.cells.slots import Slots
from evohash.search.cells.stopping import Rule
from evohash.search.hits import Hits
from evohash.search.segments import read_only
from evohash.simd.cell_rows import ROW_TYPES
from evohash.vectors.metric import Metric

HIGHEST_RECALL = MEASURED_RECALLS[-1]

_BATCH_QUERIES, _BATCH_BYTES = 1024, 2**26
_CACHED_BYTES, _CACHED_QUERIES = 2**22, 48  # a small index stays in the cache anyway, and so do few queries
_QUERIES_FOR_A_THREAD = 8
_FEWER_IN_A_RANGE = 16
_ROW_TYPES = {np.dtype(name): number for number, name in enumerate(ROW_TYPES)}

# Room for few queries is kept with the codebook. Of the larger, the process keeps the last that each thread has used.
_FEW_QUERIES, _USUAL_K = 8, 128
_LARGE_SPARES: list[Batch] = []
_WIDEST_REMOTENESS = 3.0
_EVERY_ROW, _NO_TRACE = read_only(np.empty(0, np.uint8)), np.empty((0, 2, 0))


class Limits(NamedTuple):
    """What spares a search of one segment among several. A search is free to ignore them."""

    beyond: np.ndarray = np.empty(0)  # for each query, if any: what is found at this distance or further means nothing
    may_defer: bool = False  # a query that is foreign to these rows may get infinite distances, to ask again later
    is_range: bool = False  # the rows below `beyond` are wanted, however few and near they are


NO_LIMITS = Limits()


class CellScan:
    """Rows in cells, and what a search measures the nearest on: `stored` vectors, or their bytes of a second layer.

    Rows are counted through all of `stored`. Each of the `parts` is the slots of some, and the number of its row 0.
    The `rules` were measured on `n_measured` rows.
    """

    def __init__(
        self,
        book: CellCodebook,
        parts: Sequence[tuple[Slots, int]],
        stored: Sequence[np.ndarray],
        rules: tuple[np.ndarray, np.ndarray],
        n_measured: int,
    ) -> None:
        self.book, self.parts, self.slots, self.stored, self.rules = book, parts, parts[0][0], stored, rules[0]
        self.measured = rules, n_measured
        # No method: a cycle through the cache would keep the files mapped.
        self.rule = lru_cache(64)(partial(_rule, *rules, n_measured, sum(len(slots.rows) for slots, _ in parts)))

    @cached
    def _index(self) -> Index:
        return Index.of(self.book.for_kernel, self.parts, self.stored)

    def measured_recall(self, recall: float, k: int = 10) -> float:
        """What the index's sample queries reach when `recall` is asked for."""
        return _between(self.rules[:, :, 2], k, recall)

    def nearest(
        self,
        queries: np.ndarray,
        k: int,
        recall: float,
        allowed: np.ndarray | None,
        n_allowed: int,
        n_jobs: int,
        limits: Limits = NO_LIMITS,
        are_alike: bool = False,
    ) -> Hits:
        """Distances and rows, nearest first, for finite queries. At least k rows are `allowed`."""
        rule = self.rule(k, recall, n_allowed)
        if limits.is_range:  # far fewer than k rows may be within it, and the rule for so few may be the wider one
            for_few = self.rule(max(k // _FEWER_IN_A_RANGE, 1), recall, n_allowed)
            rule = (*map(max, rule[:2], for_few[:2]), *rule[2:])
        if len(queries) != 1:
            return self.run(queries, k, rule, allowed, n_jobs, _NO_TRACE, limits, are_alike)[:2]
        return self.one(k, rule, allowed, limits, queries)

    def one(self, k: int, rule: tuple, allowed: np.ndarray | None, limits: Limits, query: np.ndarray) -> Hits:
        found = np.empty((1, k)), np.empty((1, k), np.int64)
        self._search(query, rule, limits, allowed, _NO_TRACE, found)
        return found

    def run(
        self,
        queries: np.ndarray,
        k: int,
        rule: tuple[float, ...],
        allowed: np.ndarray | None,
        n_jobs: int,
        trace: np.ndarray = _NO_TRACE,
        limits: Limits = NO_LIMITS,
        are_alike: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """`nearest` under a given rule, and the number of rows scanned."""
        count, distances, rows = len(queries), np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)

        def search(span: slice) -> int:
            own = limits._replace(beyond=limits.beyond[span])
            return self._search(queries[span], rule, own, allowed, trace[span], (distances[span], rows[span]))

        threads = max(1, thread_count(n_jobs, count // _QUERIES_FOR_A_THREAD))
        most = min(_BATCH_QUERIES, _BATCH_BYTES // Batch.bytes_for_a_query(self._index.shape, k) + 1)
        if are_alike or self.slots.blocks.nbytes < _CACHED_BYTES:  # queries that are alike read the same few cells
            most = min(most, _CACHED_QUERIES)
        n_batches = threads * ceil(count / (threads * most))
        return distances, rows, sum(thread_map(search, spans(count, ceil(count / n_batches)), threads))

    def _search(
        self, queries: np.ndarray, rule: tuple, limits: Limits, allowed: Any, trace: np.ndarray, found: Hits
    ) -> int:
        index, (distances, rows), (count, k) = self._index, found, found[1].shape
        if (row_type := _ROW_TYPES.get(queries.dtype)) is None:
            queries, row_type = queries.astype(np.float64), _ROW_TYPES[np.dtype(np.float64)]
        spares = index.book.spares if count <= _FEW_QUERIES else _LARGE_SPARES
        try:
            batch = spares.pop()
        except IndexError:
            batch = None
        if batch is None or batch.shape != index.shape or batch.most_queries < count or batch.most_k < k:
            del batch  # first, to free its memory
            batch = Batch.of(index, count, max(k, _USUAL_K))
        vectors = np.frombuffer(queries.tobytes(), np.uint8)  # a cast would give up the interpreter's lock
        mask = _EVERY_ROW if allowed is None else read_only(allowed.view(np.uint8))
        scanned = kernel.search(
            index.address, batch.address, vectors, row_type, rule, *limits, mask, trace, distances, rows
        )
        if k <= _USUAL_K:
            spares.append(batch)
        return scanned

    def lows(self, queries: np.ndarray, slots: np.ndarray, n_jobs: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """For each query's slots of the first part, the estimates, and those less one error."""
        trace = np.empty((len(slots), kernel.SLOTS + 1, slots.shape[1]))
        trace[:, kernel.CELLS], trace[:, kernel.SLOTS] = self.slots.cells_at(slots), slots
        self.run(queries, 1, (0.0,) * len(Rule._fields), None, n_jobs, trace)
        return trace[:, kernel.ESTIMATES], trace[:, kernel.LOWS]


class CellIndex(CellScan):
    """The bytes of a cell index, beside the vectors that it was made from."""

    def __init__(self, data: Any, vectors: np.ndarray, metric: Metric, sizes: Sizes | None = None) -> None:
        """`sizes` stands in for the header while the index is being built."""
        self.data, self.sizes = data, (sizes := sizes or read_header(data))
        if (*vectors.shape, metric.opcode) != (sizes.n_rows, sizes.n_dimensions, sizes.opcode):
            raise ValueError("The cell index was made from other vectors, or for another metric.")
        views, self.is_outdated = sizes.views(read_only(np.frombuffer(data, np.uint8))), has_old_rules(data)
        slots, remoteness = Slots(views["starts"], views["rows"], views["blocks"]), views["remoteness"]
        if self.is_outdated and not metric.is_inner_product:
            # Its sample may have been mostly copies, beside which every real query is to count as strange.
            remoteness = np.minimum(remoteness, remoteness[:, :1] + _WIDEST_REMOTENESS)
        super().__init__(
            CellCodebook(metric, views), [(slots, 0)], [vectors], (views["rules"], remoteness), len(vectors)
        )


def _rule(
    rules: np.ndarray, remoteness: np.ndarray, n_measured: int, n_rows: int, k: int, recall: float, n_allowed: int
) -> tuple:
    # In the same cells, the k nearest of twice the rows lie where the k / 2 nearest did.
    like, growth = k * n_measured / n_rows, n_rows / n_measured
    n_errors, log_effort = (_between(rules[:, :, part], like, recall) for part in (0, 1))
    log_effort += (log(max(growth, 1)) + log(max(1 / like, 1))) / 2
    # Neighbours lie further out for a k beyond those measured, and among only some of the rows.
    log_effort += log(max(like / MEASURED_KS[-1], 1) * n_rows / n_allowed)
    usual_and_rare = (*_remoteness_at(remoteness, like), *_remoteness_at(remoteness, like * n_rows / n_allowed))
    return n_errors, log_effort, *usual_and_rare, n_allowed / n_rows


def _remoteness_at(remoteness: np.ndarray, k: float) -> tuple[float, float]:
    places = np.log(MEASURED_KS)
    usual, rare = (float(np.interp(log(k), places, column)) for column in remoteness.T)
    slope = (remoteness[-1, 0] - remoteness[-2, 0]) / (places[-1] - places[-2])
    further = float(slope * max(0, log(k) - places[-1]))
    return usual + further, rare + further


def _between(table: np.ndarray, k: float, recall: float) -> float:
    places = -np.log1p(-np.array([min(recall, HIGHEST_RECALL), *MEASURED_RECALLS]))
    return float(np.interp(log(k), np.log(MEASURED_KS), [np.interp(places[0], places[1:], row) for row in table]))
