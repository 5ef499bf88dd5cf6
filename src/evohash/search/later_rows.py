"""Rows that came after a cell index was built, and are coded with its codebook. The index is their *founder*."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from evohash.runtime.threads import serial_blas, spans, thread_map
from evohash.search import exact
from evohash.search.cells.index import CellIndex, CellScan
from evohash.search.cells.slots import Records, Slots
from evohash.search.cells.space import block_rows
from evohash.search.segments import Index, Segment

_HEADER_BYTES = 8
_FEW_ROWS = 128  # for so few, holding BLAS to one thread takes about as long as coding them

_FOUNDERS_SAMPLE, _HIGH_BAR = 256, 0.98
_STRANGE, _MOST_STRANGE = 1.5, 0.25  # times that high error bar, and the share of rows that may have such
_CROWDED = 8  # times the founder's fullest cell
_FEW_QUERIES, _MANY_QUERIES, _K = 16, 384, 10
_TRIED_RECALL = 0.9  # a low one shows a loss in fewer queries
_HARMLESS_LOSS, _CHANCE = 0.02, 3.5  # of recall; in standard errors, were misses independent


class Later(NamedTuple):
    founder: int  # the checksum of its file
    table: np.ndarray  # a record for each row

    def to_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([self.founder], np.int64), self.table.view(np.uint8)

    def records(self, first: int) -> tuple[np.ndarray, Records]:
        """The cells and records of the rows from `first` on."""
        return self.table["cell"][first:], Records(*(self.table[name][first:] for name in Records._fields))


def _record(n_bytes: int) -> np.dtype:
    return np.dtype([("cell", "<u2"), ("bits", "u1", (n_bytes,)), *((name, "<f4") for name in Records._fields[1:])])


class LaterIndex(Index):
    """The writer decides which segments have one, and `runs.py` searches them with their founder."""

    name, title, source = "later", "indexes of later rows", "vectors"

    def open(self, data: np.ndarray, segment: Segment) -> Later:
        record = _record((len(data) - _HEADER_BYTES) // len(segment) - _record(0).itemsize)
        return Later(int(data[:_HEADER_BYTES].view("<i8")[0]), data[_HEADER_BYTES:].view(record))


def coded_by(founder: CellIndex, rows: np.ndarray, n_jobs: int) -> np.ndarray:
    book, table = founder.book, np.empty(len(rows), _record(founder.book.n_bits // 8))

    def code(span: slice) -> None:
        table["cell"][span] = cells = book.cells_of(rows[span], 1, lambda count: None)
        for name, values in zip(Records._fields, book.coded(rows[span], cells).records, strict=True):
            table[name][span] = values

    with serial_blas() if len(rows) > _FEW_ROWS else nullcontext():
        thread_map(code, spans(len(rows), block_rows(rows.shape[1])), n_jobs)
    return table


def have_drifted(founder: CellIndex, rows: np.ndarray, table: np.ndarray, n_new: int) -> bool:
    """Whether a search for the last `n_new` of these later rows would be slow, or would miss their neighbours."""
    slots, n_founders, new = founder.slots, len(founder.slots.rows), table[-n_new:]
    bars = np.sort(slots.factors(np.arange(_FOUNDERS_SAMPLE) * n_founders // _FOUNDERS_SAMPLE)[2])
    if np.mean(new["bars"] > _STRANGE * bars[int(_HIGH_BAR * len(bars))]) > _MOST_STRANGE:
        return True
    if np.bincount(new["cell"]).max() > _CROWDED * np.diff(slots.starts).max() * max(1, n_new / n_founders):
        return True
    parts = [(slots, 0), (Slots.of([Later(0, table).records(0)], slots), n_founders)]
    scan = CellScan(founder.book, parts, [*founder.stored, rows], *founder.measured)
    few = _FEW_QUERIES + min(n_new // 128, _MANY_QUERIES)
    return _loses(scan, n_new, few, 0.0) and _loses(scan, n_new, _MANY_QUERIES, _CHANCE)


def _loses(scan: CellScan, n_new: int, n_queries: int, chance: float) -> bool:
    """Some new rows search all the others. Whether they miss more of the later rows than the recall allows for."""
    (n_founders, n_later), rows = map(len, scan.stored), scan.stored[1]
    n_queries = min(n_queries, n_new // 2)
    numbers, allowed = n_later - 1 - np.arange(n_queries) * n_new // n_queries, np.ones(n_founders + n_later, bool)
    allowed[n_founders + numbers] = False
    distances, found = scan.nearest(rows[numbers], _K, _TRIED_RECALL, allowed, len(allowed) - n_queries, 1)
    true = exact.nearest(rows, rows[numbers], _K, scan.book.metric, allowed=allowed[n_founders:])[0]
    limits = np.sort(np.hstack([true, np.where(found < n_founders, distances, np.inf)]))[:, _K - 1 : _K]
    limits -= 1e-9 * np.abs(limits)  # a tie is no miss
    n_due, n_found = np.count_nonzero(true < limits), np.count_nonzero((distances < limits) & (found >= n_founders))
    n_usual = (1 - _TRIED_RECALL) * n_due
    return bool(n_due - n_found - n_usual > max(_HARMLESS_LOSS * _K * n_queries, chance * n_usual**0.5))
