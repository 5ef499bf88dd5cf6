"""The k rows whose reconstructions are nearest to real queries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil
from typing import ClassVar, NamedTuple

import numpy as np

from evohash.runtime.threads import spans, thread_count, thread_map
from evohash.search.cell_codes.codebook import Codebook
from evohash.search.cell_codes.layout import MAX_ROWS, CellOrder, lay_out, sign_bits_of
from evohash.search.cell_codes.probing import measure_borders, probe
from evohash.search.cell_codes.scores import measure_sizes, score_all
from evohash.search.hits import NO_HIT, POSITION_MASK, Hits
from evohash.search.segments import Index, Segment, Selection
from evohash.search.vector_search import DEFAULT_RECALL

ORDERED_FROM_ROWS = 2**17  # fewer are put in order in memory, by their first search

_BATCH_VALUES = 2**20
_THREAD_QUERIES = 16


class Probing(NamedTuple):
    """What was measured: searches among `rows_per_hit` rows for each of k missed these shares at these factors."""

    rows_per_hit: float
    misses: np.ndarray  # ascending
    factors: np.ndarray

    def factor(self, recall: float, k: int, n_rows: int) -> float:
        """The factor of the floors. It is 0, for an exact search, wherever the measurement does not vouch for one."""
        if n_rows < k * self.rows_per_hit:
            return 0.0
        return float(np.interp((1 - recall) / 2, self.misses, self.factors, left=0))


@dataclass(frozen=True)
class CellQueries:
    """Queries in the space of a codebook. A row's distance is unit * √score, or on a sphere unit * (score - shift)."""

    book: Codebook
    probing: Probing
    points: np.ndarray
    units: np.ndarray
    shift: float = 0.0

    index: ClassVar[str] = "ordered"

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: slice) -> "CellQueries":
        return replace(self, points=self.points[rows], units=self.units[rows])


class CellCodeSearch(Index):
    """Its `recall` is the share to find of the exact ranking by score."""

    name, title, source = CellQueries.index, "codes in cell order", "codes"

    def wanted(self, segment: Segment, is_asked_for: bool) -> bool:
        return segment.codebook is not None and segment.vectors is None and len(segment) >= ORDERED_FROM_ROWS

    def build(self, segment: Segment, n_jobs: int) -> np.ndarray:
        return lay_out(segment.codebook, segment.codes, n_jobs)

    def open(self, data: np.ndarray, segment: Segment) -> list[CellOrder]:
        return [CellOrder(data, segment.codebook, len(segment))]

    def search(self, rows: Selection, queries: CellQueries, k: int, recall: float | None, n_jobs: int) -> Hits:
        distances, positions, _ = _nearest(rows, queries, k, recall, n_jobs)
        ascending = np.arange(len(distances))[:, None], np.lexsort((positions, distances))
        return distances[ascending], positions[ascending]

    def search_part(self, rows: Selection, queries: CellQueries, k: int, recall: float | None) -> tuple:
        distances, positions, keys = _nearest(rows, queries, k, recall, 1)
        return distances, positions, keys >> 32


def _nearest(rows: Selection, queries: CellQueries, k: int, recall: float | None, n_jobs: int) -> tuple:
    """Distances, positions and the keys of `probe`, in no order."""
    factor = queries.probing.factor(recall or DEFAULT_RECALL, min(k, rows.n_competing), rows.n_competing)
    keys, scores = find(rows, queries.book, queries.points, min(k, rows.n_allowed), factor, n_jobs)
    if (keys == NO_HIT).any():
        raise ValueError("The codes in cell order are damaged. No rows are lost, and compact rebuilds them.")
    with np.errstate(over="ignore"):
        lengths = scores.astype(np.float64) - queries.shift if queries.book.cells.radius else np.sqrt(scores)
        return (queries.units[:, None] * lengths).astype(np.float32), keys & POSITION_MASK, keys


def find(rows: Selection, book: Codebook, points: np.ndarray, k: int, factor: float, n_jobs: int = 1) -> tuple:
    """For each query, the keys of `probe` in no order, filled up with NO_HIT, and their scores."""
    keys, scores = np.full((len(points), k), NO_HIT), np.zeros((len(points), k), np.float32)
    if not keys.size:
        return keys, scores
    parts, fields = _parts(rows, book, n_jobs), tuple(book.cells)

    def search(span: slice) -> None:
        gaps, borders = distances_to_cells(book, points[span])
        borders, highs = np.ascontiguousarray(borders.T), keys[span].copy()
        for order, allowed, offset in parts:
            state = keys[span], scores[span], highs
            probe(fields, order.for_kernel, allowed, offset, points[span], gaps, borders, factor, *state)

    threads = min(thread_count(n_jobs), ceil(len(points) / _THREAD_QUERIES))
    n_batches = threads * ceil(len(points) / (threads * max(1, _BATCH_VALUES // max(book.n_cells, k))))
    thread_map(search, spans(len(points), ceil(len(points) / n_batches)), threads)
    return keys, scores


def distances_to_cells(book: Codebook, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Squared: to each centre, and to each cell's border."""
    gaps, borders = (np.empty((len(points), width), np.float32) for width in book.separations.shape[::-1])
    measure_borders(tuple(book.cells), book.separations, points, gaps, borders)
    return gaps, borders


def _parts(rows: Selection, book: Codebook, n_jobs: int) -> list[tuple[CellOrder, np.ndarray, int]]:
    """The largest first, since it gives the best bound. Rows with no such file are put in order once, in memory."""
    parts = []
    for segment, stretch in zip(rows.segments, rows.stretches, strict=True):
        if stretch.n_allowed:
            if (orders := segment.indexes.get(CellQueries.index)) is None:
                pieces = [segment.codes[span] for span in spans(len(segment), MAX_ROWS)]
                orders = [CellOrder(lay_out(book, codes, n_jobs), book, len(codes)) for codes in pieces]
                segment.indexes[CellQueries.index] = orders
            for start, order in zip(range(0, len(segment), MAX_ROWS), orders, strict=True):
                parts.append((order, stretch.for_kernel[1][start : start + MAX_ROWS], stretch.offset + start))
    return sorted(parts, key=lambda part: -part[0].n_rows)


def scorer(book: Codebook, codes: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The function from one query's point to the scores of all the codes, for measures of a whole ranking."""
    owners, fields = book.cells_of(codes), tuple(book.cells)
    order, ends = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=book.n_cells).cumsum()
    packed, sizes = np.empty((len(codes), (book.sign_bits + 7) // 8), np.uint8), np.empty(len(codes))
    for cell, (start, stop) in enumerate(zip([0, *ends], ends, strict=False)):
        bits = sign_bits_of(book, codes[order[start:stop]])
        packed[start:stop] = np.packbits(bits, axis=1)
        measure_sizes(fields, cell, bits, sizes[start:stop])
    places = np.argsort(order)

    def scores_of(point: np.ndarray) -> np.ndarray:
        scores = np.empty(len(codes), np.float32)
        score_all(fields, point, ends, packed, sizes, scores)
        return scores[places]

    return scores_of
