"""Searching rows that lie in cells: how queries are batched, and by which rule they stop."""

from functools import lru_cache, partial
from math import ceil, log
from typing import Any, NamedTuple

import numpy as np

from evohash.runtime.locks import cached
from evohash.runtime.threads import spans, thread_count, thread_map
from evohash.search.cells import kernel
from evohash.search.cells.codebook import CellCodebook
from evohash.search.cells.estimates import Cells
from evohash.search.cells.layout import MEASURED_KS, MEASURED_RECALLS, Sizes, has_old_rules, read_header
from evohash.search.cells.slots import Slots
from evohash.search.cells.space import StoredRows
from evohash.search.hits import Hits
from evohash.search.segments import read_only
from evohash.vectors.metric import Metric

HIGHEST_RECALL = MEASURED_RECALLS[-1]

_BATCH_QUERIES, _BATCH_BYTES = 512, 2**26
_QUERIES_FOR_A_THREAD = 8
_LEAST_CAPACITY = 2048
_WIDEST_REMOTENESS = 3.0
_EVERY_ROW, _NO_TRACE = read_only(np.empty(0, np.uint8)), np.empty((0, 2, 0))


class Limits(NamedTuple):
    """What spares a search of one segment among several. A search is free to ignore both."""

    beyond: np.ndarray = np.empty(0)  # for each query, if any: what is found at this distance or further means nothing
    may_defer: bool = False  # a query that is foreign to these rows may get infinite distances, to ask again later


NO_LIMITS = Limits()


class CellScan:
    """Rows in cells, and what a search measures the nearest on: `stored` vectors, or their bytes of a `second` layer.

    The `rules` were measured on `n_measured` rows.
    """

    def __init__(
        self,
        book: CellCodebook,
        slots: Slots,
        stored: np.ndarray,
        rules: tuple[np.ndarray, np.ndarray],
        n_measured: int,
    ) -> None:
        self.book, self.slots, self.rules, self._stored = book, slots, rules[0], tuple(StoredRows.of(stored))
        self._capacity = max(_LEAST_CAPACITY, int(np.diff(slots.starts).max()))
        # No method: a cycle through the cache would keep the files mapped.
        self.rule = lru_cache(64)(partial(_rule, *rules, n_measured, len(stored)))

    @cached
    def cells(self) -> Cells:
        return Cells(*self.book.for_kernel, *(read_only(each).reshape(each.shape) for each in self.slots))

    @property
    def second(self) -> tuple | None:
        return None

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
    ) -> Hits:
        """Distances and rows, nearest first, for finite queries. At least k rows are `allowed`."""
        return self.run(queries, k, self.rule(k, recall, n_allowed), allowed, n_jobs, limits=limits)[:2]

    def run(
        self,
        queries: np.ndarray,
        k: int,
        rule: tuple[float, ...],
        allowed: np.ndarray | None,
        n_jobs: int,
        trace: np.ndarray = _NO_TRACE,
        limits: Limits = NO_LIMITS,
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """`nearest` under a given rule, and the number of rows scanned."""
        queries = np.array(queries, np.float64, order="C")
        distances, rows = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        mask = _EVERY_ROW if allowed is None else read_only(allowed.view(np.uint8))

        index = (
            tuple(self.cells),
            self._stored,
            self.second,
        )  # Numba takes a plain tuple several times as fast as a named one

        def search(span: slice) -> int:
            return kernel.search(
                *index,
                queries[span],
                rule,
                limits.beyond[span],
                limits.may_defer,
                mask,
                self._capacity,
                trace[span],
                distances[span],
                rows[span],
            )

        if len(queries) == 1:
            return distances, rows, search(slice(1))
        threads = max(1, min(thread_count(n_jobs), len(queries) // _QUERIES_FOR_A_THREAD))
        most = min(_BATCH_QUERIES, _BATCH_BYTES // (8 * (self._capacity + k) + 24 * len(self.slots.starts)) + 1)
        n_batches = threads * ceil(len(queries) / (threads * most))
        return distances, rows, sum(thread_map(search, spans(len(queries), ceil(len(queries) / n_batches)), threads))


class CellIndex(CellScan):
    """The bytes of a cell index, beside the vectors that it was made from."""

    def __init__(self, data: Any, vectors: np.ndarray, metric: Metric, sizes: Sizes | None = None) -> None:
        """`sizes` stands in for the header while the index is being built."""
        self.sizes = sizes = sizes or read_header(data)
        if (*vectors.shape, metric.opcode) != (sizes.n_rows, sizes.n_dimensions, sizes.opcode):
            raise ValueError("The cell index was made from other vectors, or for another metric.")
        views, self.is_outdated = sizes.views(read_only(np.frombuffer(data, np.uint8))), has_old_rules(data)
        slots, remoteness = Slots(views["starts"], views["rows"], views["blocks"]), views["remoteness"]
        if self.is_outdated and not metric.is_inner_product:
            # Its sample may have been mostly copies, beside which every real query is to count as strange.
            remoteness = np.minimum(remoteness, remoteness[:, :1] + _WIDEST_REMOTENESS)
        super().__init__(CellCodebook(metric, views), slots, vectors, (views["rules"], remoteness), len(vectors))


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
